# build/test/faults, and the target soak: make soak SOAK_SECONDS=600 SOAK_SEED=7 SOAK_GPU=1

SOAK_SECONDS ?= 60
SOAK_SEED ?= 0

FAULT_SOURCES := $(filter-out $(if $(NVCC),,test/faults/gpu_%),$(wildcard test/faults/*.c))
NEEDS_CUDA += test/faults/gpu_%

# These come from test/ranks, whose headers name MPI's types. The linker drops the functions that
# call MPI, so the program runs without it.
BORROWED := $(BUILD)/obj/test/faults/borrowed
BORROWED_OBJECTS := $(patsubst %,$(BORROWED)/%.o,cpu_device options wait $(if $(NVCC),gpu_device))
$(call objects,$(FAULT_SOURCES)): COMPILER = $(MPICC)

$(BORROWED)/%.o: test/ranks/%.c $(BUILD)/obj/NVCC $(BUILD)/obj/MPICC
	@mkdir -p $(@D)
	$(call brief,CC)$(MPICC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -ffunction-sections -MMD -MP -c $< -o $@

$(BUILD)/test/faults: $(call objects,$(FAULT_SOURCES) test/support/process.c) $(BORROWED_OBJECTS) \
		| $(BUILD)/lib/libchorale.so
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -Wl,--gc-sections $^ $(filter-out -lchorale_mpi,$(CHORALE_LIBS)) \
		$(CUDART_LIBS) -lm -o $@

rank-test-programs: $(BUILD)/test/faults

soak: $(BUILD)/test/faults
	$< --soak $(SOAK_SECONDS) --seed $(SOAK_SEED) $(if $(filter-out 0,$(SOAK_GPU)),--gpu)

.PHONY: soak
