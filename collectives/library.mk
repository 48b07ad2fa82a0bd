# libchorale.so and libchorale_mpi.so.

GPU_SOURCES := lib/driver.c lib/vmm.c transports/staged.c \
	$(wildcard lib/gpu*.c transports/cuda_*.c collectives/kernel/*.c)
CPU_SOURCES := $(filter-out $(GPU_SOURCES),$(wildcard lib/*.c bootstrap/*.c transports/*.c \
	$(foreach folder,plan exec cpu comm,collectives/$(folder)/*.c)))
LIBRARY_OBJECTS := $(call objects,$(CPU_SOURCES))
LIBRARY_LIBS := -ldl

ifneq ($(NVCC),)
# The GPUs that are here, or else Hopper. The last one also gets PTX, for GPUs newer than it.
ifeq ($(origin CUDA_ARCHS),undefined)
CUDA_ARCHS := $(or $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
	tr -d . | grep -E '^[0-9]+$$' | sort -nu),90)
endif
NVCC_ARCHS := $(foreach arch,$(CUDA_ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(CUDA_ARCHS)),code=compute_$(lastword $(CUDA_ARCHS))
NVCC_FLAGS := -std=c++17 -O3 -fmad=false -I. -Iinclude $(if $(WERROR),-Werror all-warnings) \
	$(NVCCFLAGS)

KERNELS := $(basename $(notdir $(wildcard collectives/kernel/*.cu)))
FATBINS := $(KERNELS:%=$(BUILD)/obj/collectives/kernel/%.fatbin)
LIBRARY_OBJECTS += $(call objects,$(GPU_SOURCES))

$(BUILD)/obj/%.fatbin: %.cu
	@mkdir -p $(@D)
	$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) -MMD -MP -MF $@.d -fatbin $< -o $@

$(call objects,collectives/kernel/modules.c): $(FATBINS)
$(call objects,collectives/kernel/modules.c): \
	ALL_CPPFLAGS += -DFATBIN_FOLDER='"$(BUILD)/obj/collectives/kernel"'
endif

SHARED = -shared -Wl,-soname,$(@F),--version-script=collectives/exports.map,-z,nodelete \
	$(if $(SANITIZE),,-Wl,--no-undefined) $(ALL_LDFLAGS)

$(BUILD)/lib/libchorale.so: $(LIBRARY_OBJECTS) collectives/exports.map
	@mkdir -p $(@D)
	$(CC) $(SHARED) $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $@
	$(if $(NVCC),,@echo "Built without nvcc: this library serves CPU ranks only.")

$(call objects,collectives/mpi/init.c): COMPILER = $(MPICC)
$(BUILD)/lib/libchorale_mpi.so: $(call objects,collectives/mpi/init.c) $(BUILD)/lib/libchorale.so
	$(MPICC) $(SHARED) $< -L$(@D) -Wl,-rpath,'$$ORIGIN' -lchorale -o $@

all: $(BUILD)/lib/libchorale.so $(if $(HAVE_MPI),$(BUILD)/lib/libchorale_mpi.so)
