# build/test/kernels, which runs the kernel executor's kernels on an emulator. The tests of nvls
# and copy_engine use that emulator too.

NEEDS_CUDA += test/kernels/%
ifneq ($(NVCC),)

EMULATOR := $(call objects,test/kernels/emulator.c)
host_kernels = $(1:%=$(BUILD)/obj/test/kernels/modules/%.o)

# A kernel's only static variables are the __shared__ ones, which the emulator finds by the name of
# their section. GCC ignores a section attribute in a template, so the section is renamed instead.
$(BUILD)/obj/test/kernels/modules/%.o: test/kernels/modules/%.cu
	@mkdir -p $(@D)
	$(call brief,CXX)$(CXX) -x c++ -std=c++17 -O1 -g1 -fPIC -fvisibility-inlines-hidden -fno-exceptions \
		-ffp-contract=off -fno-strict-aliasing -Wall -Wno-unknown-pragmas -Wno-unused-function \
		-Wno-sign-compare $(WERROR) $(ALL_CPPFLAGS) -MMD -MP -c $< -o $@
	$(Q)$(OBJCOPY) --rename-section .bss=shared_memory $@

# It takes the driver's name, and passes what it does not serve to the mock driver below it.
EMULATED := $(BUILD)/test/emulated/libcuda.so.1
$(call objects,test/driver/launches.c): WARNINGS += -Wno-unused-parameter

$(EMULATED): $(call objects,test/driver/launches.c) $(EMULATOR) \
		$(call host_kernels,packets fused stepwise intranode pipeline wide_pipeline transfers stored gate skip \
			float32_pipeline wide_float32_pipeline row_pipeline wide_row_pipeline \
			stages norm one_sided looped_multicast nic_trial channel_user) \
		$(BUILD)/test/switch/libmock.so
	@mkdir -p $(@D)
	$(call brief,LD)$(CXX) $(ALL_LDFLAGS) -shared -Wl,-Bsymbolic-functions \
		-Wl,-soname,$(@F),-z,now,-rpath,'$$ORIGIN/../switch' $^ -ldl -o $@

KERNEL_TESTS := $(wildcard test/kernels/*_test.c) test/kernels/scenarios.c test/kernels/norm_launch.c
KERNEL_FIXTURE := test/kernels/ranks.c test/kernels/calls.c test/support/ml_calls.c test/driver/splits.c
KERNEL_PROGRAMS := $(BUILD)/test/kernels $(BUILD)/test/kernels_over_ib
$(call objects,$(wildcard test/kernels/*.c) $(KERNEL_FIXTURE)): WARNINGS += -Wno-missing-field-initializers

$(BUILD)/test/kernels: $(call objects,$(KERNEL_TESTS))
$(BUILD)/test/kernels_over_ib: $(call objects,test/kernels/over_ib.c test/support/process.c)
$(KERNEL_PROGRAMS): $(call objects,$(KERNEL_FIXTURE) $(REFERENCE)) $(EMULATED) \
		$(BUILD)/test/switch/libmock.so | $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/emulated:$$ORIGIN/switch'

test-programs: $(KERNEL_PROGRAMS)
rdma-test-programs: $(BUILD)/test/kernels_over_ib
endif
