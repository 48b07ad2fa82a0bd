# The model of an mlx5 NIC, and the programs that run on it.

NEEDS_CUDA += test/nic/%
ifneq ($(and $(NVCC),$(WITH_MLX5)),)

NIC_MODEL := $(BUILD)/test/nic/libibverbs.so.1
NIC_MODEL_OBJECTS := $(call objects,$(addprefix test/nic/,device.c engine.c memory.c objects.c wire.c))
$(NIC_MODEL_OBJECTS): WARNINGS += -Wno-unused-parameter

$(NIC_MODEL): $(NIC_MODEL_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F),-Bsymbolic-functions $^ -ldl -o $@
	$(Q)ln -sf $(@F) $(@D)/libmlx5.so.1

NIC_TESTS := $(call objects,$(wildcard test/nic/*_test.c))
$(NIC_TESTS): WARNINGS += -Wno-missing-field-initializers

$(BUILD)/test/kernels_over_ibgda: $(NIC_TESTS) $(call objects,$(KERNEL_FIXTURE) test/kernels/scenarios.c $(REFERENCE)) \
		$(NIC_MODEL) $(EMULATED) $(BUILD)/test/switch/libmock.so | $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/emulated:$$ORIGIN/switch:$$ORIGIN/nic'

$(BUILD)/test/ibgda_on_gpu: $(BUILD)/obj/test/nic/on_gpu.o | $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) $(CUDART_LIBS) -lstdc++ -o $@

gpu-test-programs: $(NIC_MODEL) $(BUILD)/test/ibgda_on_gpu
test-programs: $(BUILD)/test/kernels_over_ibgda
endif
