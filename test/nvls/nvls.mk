# For nvls: build/test/nvls, which runs on the mock driver with a switch, and the looped build
# of the library, which runs on any GPU.

NEEDS_CUDA += test/nvls/%
ifneq ($(NVCC),)

LOOPED := $(BUILD)/test/looped/libchorale.so
LOOPED_FOLDER := $(BUILD)/obj/test/nvls

LOOPED_FATBINS := $(patsubst %,$(LOOPED_FOLDER)/%.fatbin,multicast packets pipeline)

# Their PTX stays uncompressed for instructions_test.sh.
$(LOOPED_FATBINS): NVCC_FLAGS += --no-compress
$(LOOPED_FATBINS): $(LOOPED_FOLDER)/%.fatbin: collectives/gpu/kernel/%.cu $(NVCC_CHOICES)
	@mkdir -p $(@D)
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) -include test/nvls/looped.cuh -MMD -MP \
		-MF $@.d -fatbin $< -o $@

$(LOOPED_FOLDER)/table.o: collectives/gpu/kernel/table.c $(FATBINS) $(LOOPED_FATBINS)
	$(call brief,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -DFATBIN_FOLDER='"$(BUILD)/obj/collectives/gpu/kernel"' \
		-DMULTICAST_FOLDER='"$(@D)"' -MMD -MP -c $< -o $@

$(LOOPED): $(filter-out %/kernel/table.o $(BUILD)/obj/transports/nvls/%,$(LIBRARY_OBJECTS)) \
		$(LOOPED_FOLDER)/table.o $(LOOPED_FOLDER)/looped.o
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(SHARED) $^ $(LIBRARY_LIBS) -o $@
	$(Q)ln -sf $(@F) $(@D)/$(SONAME)

$(call objects,test/nvls/kernels_test.c): WARNINGS += -Wno-missing-field-initializers

$(BUILD)/test/looped_kernels: $(call objects,test/nvls/kernels_test.c test/kernels/scenarios.c \
		$(KERNEL_FIXTURE) $(REFERENCE)) $(EMULATED) $(BUILD)/test/switch/libmock.so $(LOOPED)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/looped:$$ORIGIN/emulated:$$ORIGIN/switch'

# The switch takes the driver's name, and passes what it does not serve to the mock driver.
SWITCH := $(BUILD)/test/switch/libcuda.so.1
SWITCH_OBJECTS := $(call objects,$(wildcard test/driver/switch_*.c))
$(SWITCH_OBJECTS): WARNINGS += -Wno-unused-parameter

$(BUILD)/test/switch/libmock.so: $(MOCK_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F),-Bsymbolic-functions $^ -o $@

$(SWITCH): $(SWITCH_OBJECTS) $(EMULATOR) $(call host_kernels,multicast) \
		$(BUILD)/test/switch/libmock.so
	$(call brief,LD)$(CXX) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F),-z,now,-rpath,'$$ORIGIN' $^ -ldl -o $@

$(BUILD)/test/nvls: $(call objects,$(wildcard test/driver/nvls_*.c) test/driver/fixture.c $(REFERENCE)) \
		$(SWITCH) $(BUILD)/test/switch/libmock.so | $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/switch'

$(BUILD)/test/driver: $(call objects,test/driver/old_driver_test.c test/driver/fixture.c)

gpu-test-programs: $(LOOPED)
test-programs: $(BUILD)/test/nvls $(BUILD)/test/looped_kernels
endif
