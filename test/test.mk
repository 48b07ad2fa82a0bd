# The test programs, and the targets that docs/testing.md lists.

REFERENCE := $(wildcard test/support/reference*.c)
SUPPORT_OBJECTS := $(call objects,$(wildcard test/support/*.c))
UNIT_OBJECTS := $(call objects,$(wildcard test/unit/*.c))
RANKS_SOURCES := $(filter-out $(if $(NVCC),,test/ranks/gpu_%),$(wildcard test/ranks/*.c))
RANKS_OBJECTS := $(call objects,$(RANKS_SOURCES) $(if $(NVCC),$(wildcard test/ranks/*.cu)))
GPU_TESTS := $(if $(NVCC),$(patsubst %.cu,$(BUILD)/%,$(wildcard test/gpu/*.cu)))

include test/harness/harness.mk

WRAPPED := malloc calloc reallocarray free mmap munmap pthread_create getifaddrs freeifaddrs send
$(BUILD)/test/unit: $(call objects,$(addprefix collectives/frontends/nccl/,handles.c registrations.c results.c))
$(BUILD)/test/unit: $(UNIT_OBJECTS) $(SUPPORT_OBJECTS) $(TRAFFIC_OBJECTS) $(LIBRARY_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) -lcriterion -lm $(WRAPPED:%=-Wl,--wrap=%) -o $@

$(call objects,$(RANKS_SOURCES)): COMPILER = $(MPICC)

$(BUILD)/test/ranks: $(RANKS_OBJECTS) $(HARNESS) | $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) $(CUDART_LIBS) $(if $(NVCC),-lstdc++) -lm -o $@

CONFORMANCE_OBJECTS := $(call objects,$(wildcard test/conformance/*.c))
$(CONFORMANCE_OBJECTS): COMPILER = $(MPICC)

$(BUILD)/test/conformance: $(CONFORMANCE_OBJECTS) $(LIBRARY_OBJECTS) \
		$(call objects,collectives/frontends/mpi/carrier.c) $(HARNESS)
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(LIBRARY_LIBS) -lm -o $@

$(BUILD)/test/gpu/%: test/gpu/%.cu $(NVCC_CHOICES)
	@mkdir -p $(@D) $(BUILD)/obj/test/gpu
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) -MMD -MP -MT $@ -MF $(BUILD)/obj/test/gpu/$*.d $< -o $@

# The library finds the mock driver already loaded, under the driver's name.
MOCK := $(BUILD)/test/mock/libcuda.so.1
MOCK_OBJECTS := $(call objects,$(wildcard test/driver/mock_*.c))
$(MOCK_OBJECTS): WARNINGS += -Wno-unused-parameter

$(MOCK): $(MOCK_OBJECTS)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F) $^ -o $@

MOCK_NVML := $(BUILD)/test/mock/libnvidia-ml.so.1
$(call objects,test/driver/nvml_mock.c): WARNINGS += -Wno-unused-parameter

$(MOCK_NVML): $(call objects,test/driver/nvml_mock.c)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared $^ -o $@

$(BUILD)/test/driver: | $(MOCK_NVML)
$(BUILD)/test/driver: $(call objects,$(addprefix test/driver/,gpus_test.c channels_test.c machines_test.c \
		host_ranks_test.c)) $(HARNESS) $(MOCK) | $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/mock'

$(call objects,test/shim/perf_faults.c): COMPILER = $(MPICC)
SHIMS := $(BUILD)/test/perf_faults.so $(if $(NVCC),$(BUILD)/test/nvtx_tool.so)

$(SHIMS): $(BUILD)/test/%.so: $(BUILD)/obj/test/shim/%.o
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared $^ -ldl -o $@

SHUFFLED_FABRIC := $(if $(WITH_OFI),$(BUILD)/test/shuffled/libfabric.so.1)
$(call objects,test/shim/shuffled_fabric.c) tidy/test/shim/shuffled_fabric.c: \
	ALL_CPPFLAGS += -DREAL_LIBFABRIC='"$(abspath $(shell $(CC) -print-file-name=libfabric.so.1))"'

$(BUILD)/test/shuffled/libfabric.so.1: $(call objects,test/shim/shuffled_fabric.c lib/clock.c)
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) -shared -Wl,-Bsymbolic $^ -ldl -o $@

include test/fuzz/fuzz.mk

# All that test/run needs.
rank-test-programs: all $(BUILD)/bin/chorale-perf $(BUILD)/test/ranks $(BUILD)/test/conformance
rank-test-programs: $(SHUFFLED_FABRIC)
rdma-test-programs: rank-test-programs
gpu-test-programs: rank-test-programs $(GPU_TESTS) examples
test-programs: gpu-test-programs $(BUILD)/test/unit $(if $(NVCC),$(BUILD)/test/driver)
test-programs: $(SHIMS) cluster-programs $(BUILD)/perf/preload-cost

# With no goal beside these, what only the tests need is left out.
BUILDING_GOALS := run all bench examples install wheel
deps:
	MPICC='$(MPICC)' test/install-deps $(if $(filter $(BUILDING_GOALS),$(MAKECMDGOALS)),\
		$(if $(filter-out deps $(BUILDING_GOALS),$(MAKECMDGOALS)),,--to-build))

# A second make does the building, because `deps` may install MPI after this one has looked for it.
# It must not run beside this one's building.
test test-gpu test-rdma test-install lint: | $(filter deps all,$(MAKECMDGOALS))
TEST_RUN = MPIRUN='$(MPIRUN)' test/run
INSTRUMENTED = NVCC= $(if $(MPICC),MPICC='$(MPICC)') CFLAGS='-O1 -g1'

# Each sanitizer has a build folder of its own, with only the programs that test/run runs from it.
instrumented-programs:
	$(Q)$(MAKE) $(ALL_CORES) sanitized-programs BUILD=$(BUILD)/sanitized SANITIZE=address,undefined \
		$(INSTRUMENTED)
	$(Q)$(MAKE) $(ALL_CORES) $(BUILD)/threads/test/ranks $(BUILD)/threads/test/faults \
		BUILD=$(BUILD)/threads SANITIZE=thread $(INSTRUMENTED)
	$(Q)$(MAKE) $(ALL_CORES) fuzz-programs

sanitized-programs: examples $(addprefix $(BUILD)/,test/unit test/ranks test/conformance bin/chorale-info)

test:
	$(Q)$(MAKE) $(ALL_CORES) test-programs
	$(Q)$(MAKE) instrumented-programs
	$(TEST_RUN) models $(BUILD) cpu $(BUILD) fuzz $(BUILD) sanitized $(BUILD)/sanitized \
		threads $(BUILD)/threads gpu-if-any $(BUILD)

test-gpu:
	$(Q)$(MAKE) $(ALL_CORES) gpu-test-programs
	$(TEST_RUN) gpu $(BUILD)

test-rdma:
	$(Q)$(MAKE) $(ALL_CORES) rdma-test-programs
	$(TEST_RUN) rdma $(BUILD)

test-slow:
	$(Q)$(MAKE) $(ALL_CORES) test-programs
	$(TEST_RUN) slow $(BUILD)

test-ofi:
	$(Q)$(MAKE) $(ALL_CORES) rank-test-programs cluster-programs
	$(TEST_RUN) ofi $(BUILD)

test-torch: $(BUILD)/lib/libchorale.so
	PYTHON='$(PYTHON)' $(TEST_RUN) torch $(BUILD)

test-install:
	$(TEST_RUN) install $(BUILD)

# Run it for each release, so that later checks cover what the release adds.
abi-record: $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	test/abi/check --record $(BUILD)

SOURCE_FOLDERS = include lib bootstrap transports collectives perf test docs
ALL_SOURCES = $(shell find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cu' -o -name '*.cuh')
SCRIPTS = $(shell grep -rlE '^.!.*\b(ba)?sh$$' .ci $(SOURCE_FOLDERS))

# clang-tidy takes the flags of the build, so it leaves out the files that the build does.
NEEDS_CUDA += $(GPU_SOURCES) perf/sweep/gpu.c test/ranks/gpu_% test/driver/% test/shim/nvtx_%
UNBUILT = $(if $(NVCC),,$(NEEDS_CUDA)) $(if $(WITH_SIMULATION),,perf/simulation/%)
TIDY_SOURCES = $(filter-out $(UNBUILT),$(filter %.c,$(ALL_SOURCES)))

PYTHON_TOOLS := $(BUILD)/python/bin
$(PYTHON_TOOLS)/ruff:
	python3 -m venv $(BUILD)/python
	$(PYTHON_TOOLS)/pip install --quiet ruff==0.17.8 mypy==2.5.0

lint:
	$(Q)$(MAKE) $(ALL_CORES) --keep-going lint-sources lint-library $(TIDY_SOURCES:%=tidy/%)

lint-sources: $(PYTHON_TOOLS)/ruff
	$(PYTHON_TOOLS)/ruff format --check $(SOURCE_FOLDERS)
	$(PYTHON_TOOLS)/ruff check $(SOURCE_FOLDERS)
	$(PYTHON_TOOLS)/mypy --strict --ignore-missing-imports --allow-subclassing-any \
		--cache-dir $(BUILD)/mypy perf/*.py perf/*/*.py docs/examples/*.py lib/package/*.py \
		collectives/frontends/python/chorale
	clang-format --dry-run --Werror $(ALL_SOURCES)
	shellcheck $(SCRIPTS)
	test/lint/sources .
	test/lint/api docs/api.md include/*.h include/chorale/front.h

lint-library: $(BUILD)/lib/libchorale.so
	test/lint/library $<
	@test/lint/calls $(BUILD)/obj $(LIBRARY_OBJECTS)

# How far the analyser follows a function's paths. Its default of 225000 would take minutes.
TIDY_NODES = 30000
tidy/test/% tidy/perf/% tidy/docs/%: TIDY_NODES = 8000
tidy/%:
	@echo clang-tidy $*
	@report=$$(clang-tidy --quiet $* -- -std=c11 $(ALL_CPPFLAGS) $(MPI_CPPFLAGS) \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) 2>&1) || \
		{ echo "$$report"; exit 1; }

format: $(PYTHON_TOOLS)/ruff
	@$(PYTHON_TOOLS)/ruff format --quiet $(SOURCE_FOLDERS)
	@clang-format -i $(ALL_SOURCES)

.PHONY: rdma-test-programs
.PHONY: deps test test-gpu test-rdma test-ofi test-slow test-programs rank-test-programs gpu-test-programs lint format
.PHONY: instrumented-programs sanitized-programs test-install test-torch abi-record lint-sources lint-library

include test/faults/faults.mk
include test/nccl/nccl.mk
include test/pmpi/pmpi.mk
include test/kernels/kernels.mk
include test/nic/nic.mk
include test/nvls/nvls.mk
include test/engines/engines.mk
include test/links/links.mk
