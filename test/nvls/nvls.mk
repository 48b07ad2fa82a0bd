# For nvls: build/test/nvls, which runs on the mock driver with a switch, and the looped build
# of the library, which runs on any GPU.

NEEDS_CUDA += test/nvls/%
ifneq ($(NVCC),)

LOOPED := $(BUILD)/test/looped/libchorale.so
LOOPED_FOLDER := $(BUILD)/obj/test/nvls

$(LOOPED_FOLDER)/multicast.fatbin: collectives/gpu/kernel/multicast.cu $(NVCC_CHOICES)
	@mkdir -p $(@D)
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) --no-compress -include test/nvls/looped.cuh -MMD -MP \
		-MF $@.d -fatbin $< -o $@

$(LOOPED_FOLDER)/table.o: collectives/gpu/kernel/table.c $(FATBINS) $(LOOPED_FOLDER)/multicast.fatbin
	$(call brief,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -DFATBIN_FOLDER='"$(BUILD)/obj/collectives/gpu/kernel"' \
		-DMULTICAST_FOLDER='"$(@D)"' -MMD -MP -c $< -o $@

$(LOOPED): $(filter-out %/kernel/table.o $(BUILD)/obj/transports/nvls/%,$(LIBRARY_OBJECTS)) \
		$(LOOPED_FOLDER)/table.o $(LOOPED_FOLDER)/looped.o
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(SHARED) $^ $(LIBRARY_LIBS) -o $@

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
test-programs: $(BUILD)/test/nvls
endif
