# build/test/faults, and the target soak: make soak SOAK_SECONDS=600 SOAK_SEED=7 SOAK_GPU=1

SOAK_SECONDS ?= 60
SOAK_SEED ?= 0

FAULT_SOURCES := $(filter-out $(if $(NVCC),,test/faults/gpu_%),$(wildcard test/faults/*.c))
NEEDS_CUDA += test/faults/gpu_%

$(BUILD)/test/faults: $(call objects,$(FAULT_SOURCES)) $(HARNESS) | $(BUILD)/lib/libchorale.so
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ $(filter-out -lchorale_mpi,$(CHORALE_LIBS)) $(CUDART_LIBS) -lm -o $@

rank-test-programs: $(BUILD)/test/faults

soak: $(BUILD)/test/faults
	$< --soak $(SOAK_SECONDS) --seed $(SOAK_SEED) $(if $(filter-out 0,$(SOAK_GPU)),--gpu)

.PHONY: soak
