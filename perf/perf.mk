# The tools, chorale-info and chorale-perf, and the targets `run` and `bench`.

PERF_SOURCES := $(filter-out perf/sweep/$(if $(NVCC),no_gpu,gpu).c,$(call sources,perf/sweep perf/sweep/*))
PERF_OBJECTS := $(call objects,$(PERF_SOURCES))

all: $(BUILD)/bin/chorale-info

$(BUILD)/bin/chorale-info: $(call objects,perf/info.c) $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) -o $@

all: $(if $(MPICC),$(BUILD)/bin/chorale-perf)

$(PERF_OBJECTS): COMPILER = $(MPICC)

$(BUILD)/bin/chorale-perf: $(PERF_OBJECTS) $(call objects,lib/parse.c) \
		| $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) $(CUDART_LIBS) -ldl -lm -o $@

# A second make does the building, because `deps` may install MPI after this one has looked for it.
run: | $(filter deps all,$(MAKECMDGOALS))
	$(Q)$(MAKE) $(ALL_CORES) all $(BUILD)/bin/chorale-perf
	$(if $(NVCC),,CUDA_VISIBLE_DEVICES= )BUILD='$(BUILD)' MPIRUN='$(MPIRUN)' perf/compare quick

bench: all $(BUILD)/bin/chorale-perf
	BUILD='$(BUILD)' MPIRUN='$(MPIRUN)' python3 -B perf/bench/bench.py $(BUILD)/bench $(BENCH_FLAGS)

.PHONY: run bench
