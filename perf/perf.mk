# The tools, chorale-info and chorale-perf, the programs of docs/clusters.md, preload-cost, and the
# targets `run` and `bench`.

PERF_SOURCES := $(filter-out perf/sweep/$(if $(NVCC),no_gpu,gpu).c,$(call sources,perf/sweep perf/sweep/*))
PERF_OBJECTS := $(call objects,$(PERF_SOURCES))

all: $(BUILD)/bin/chorale-info

$(BUILD)/bin/chorale-info: $(call objects,$(call sources,perf/info)) $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) -o $@

all: $(if $(MPICC),$(BUILD)/bin/chorale-perf)

$(PERF_OBJECTS): COMPILER = $(MPICC)

$(BUILD)/bin/chorale-perf: $(PERF_OBJECTS) $(call objects,lib/parse.c) \
		| $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) $(CUDART_LIBS) -ldl -lm -o $@

PRELOAD_COST_OBJECTS := $(call objects,perf/preload_cost.c perf/sweep/timing.c)
$(PRELOAD_COST_OBJECTS): COMPILER = $(MPICC)

$(BUILD)/perf/preload-cost: $(PRELOAD_COST_OBJECTS) \
		| $(BUILD)/lib/libchorale_mpi.so $(BUILD)/lib/libchorale_pmpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) -o $@

# The simulation takes the sizes of messages from ib.
WITH_SIMULATION := $(and $(WITH_IB),$(call declares,simgrid/engine.h,simgrid_run))
simulation_objects = $(call objects,$(1:%=perf/simulation/%.c))
TRAFFIC_OBJECTS := $(call simulation_objects,cluster joint_move traffic)
CLUSTER_PROGRAMS := $(addprefix $(BUILD)/perf/,delay-line gpu-pieces $(if $(WITH_SIMULATION),simulate))

$(BUILD)/perf/delay-line: $(call objects,perf/long-link/delay_line.c lib/parse.c)
$(BUILD)/perf/gpu-pieces: $(call simulation_objects,gpu_pieces arguments) $(TRAFFIC_OBJECTS) \
	$(LIBRARY_OBJECTS)
$(BUILD)/perf/simulate: $(LIBRARY_OBJECTS) $(call simulation_objects,simulate arguments cluster \
	joint_move machine engine fabric work_requests kernel)
$(BUILD)/perf/simulate: SIMGRID_LIBS = -lsimgrid

$(CLUSTER_PROGRAMS):
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) $(SIMGRID_LIBS) -lm -o $@

cluster-programs: all $(BUILD)/bin/chorale-perf $(CLUSTER_PROGRAMS)

# A second make does the building, because `deps` may install MPI after this one has looked for it.
run: | $(filter deps all,$(MAKECMDGOALS))
	$(Q)$(MAKE) $(ALL_CORES) all $(BUILD)/bin/chorale-perf
	$(if $(NVCC),,CUDA_VISIBLE_DEVICES= )BUILD='$(BUILD)' MPIRUN='$(MPIRUN)' perf/compare quick

bench: all $(BUILD)/bin/chorale-perf
	BUILD='$(BUILD)' MPIRUN='$(MPIRUN)' python3 -B perf/bench/bench.py $(BUILD)/bench $(BENCH_FLAGS)

.PHONY: run bench cluster-programs
