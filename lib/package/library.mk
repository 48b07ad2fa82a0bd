# libchorale, and its fronts libchorale_mpi, libchorale_pmpi and nccl/libnccl.so.2.

sources = $(wildcard $(1:%=%/*.c))
GPU_SOURCES := transports/channel/gpu_queues.c \
	$(wildcard $(addprefix lib/device/,driver.c vmm.c deferred_free.c module.c store_trial.c gpu*.c)) \
	$(call sources,$(addprefix transports/,cuda_ipc staged copy_engine nvls)) \
	$(call sources,$(addprefix collectives/,gpu gpu/kernel gpu/copy_engine))
CPU_SOURCES := $(filter-out $(GPU_SOURCES),$(call sources,lib lib/topology lib/device bootstrap/* \
	$(addprefix transports/,core shm tcp mpi registration setup channel) \
	$(addprefix collectives/,plan algorithms exec cpu comm api)))

# These libraries are opened at run time, but their transports need their headers to be built.
declares = $(shell echo 'void *found = (void *)$(2);' | \
	$(CC) $(CPPFLAGS) -include $(1) -fsyntax-only -xc - 2>/dev/null && echo yes)
WITH_IB := $(call declares,infiniband/verbs.h,ibv_is_fork_initialized)
WITH_UCX := $(call declares,ucp/api/ucp.h,ucp_am_send_nbx)
WITH_MLX5 := $(if $(WITH_IB),$(call declares,infiniband/mlx5dv.h,mlx5dv_is_supported))
WITH_OFI := $(call declares,rdma/fi_domain.h,FI_HMEM_ZE)
WITH_HWLOC := $(call declares,hwloc.h,hwloc_distrib)
CPU_SOURCES += $(call sources,$(if $(WITH_IB),transports/ib) $(if $(WITH_UCX),transports/ucx) \
	$(if $(WITH_OFI),transports/ofi))
GPU_SOURCES += $(call sources,$(if $(WITH_MLX5),transports/ibgda))
ALL_CPPFLAGS += $(if $(WITH_IB),-DCHORALE_WITH_IB) $(if $(WITH_UCX),-DCHORALE_WITH_UCX) \
	$(if $(WITH_MLX5),-DCHORALE_WITH_MLX5) $(if $(WITH_OFI),-DCHORALE_WITH_OFI) $(if $(WITH_HWLOC),-DCHORALE_WITH_HWLOC)

# This stamp's name says which headers were found, so that installing one rebuilds what tests for it.
FOUND := $(BUILD)/obj/found-ib$(WITH_IB)-mlx5$(WITH_MLX5)-ucx$(WITH_UCX)-ofi$(WITH_OFI)-hwloc$(WITH_HWLOC)
$(call objects,transports/setup/table.c lib/topology/locality.c): $(FOUND)
$(FOUND):
	@mkdir -p $(@D) && rm -f $(@D)/found-* && touch $@

LIBRARY_OBJECTS := $(call objects,$(CPU_SOURCES))
LIBRARY_LIBS := -ldl

ifneq ($(NVCC),)
# By default, build for the GPUs that are present, or else those of Ampere, Hopper and Blackwell that the toolkit knows.
PRESENT_ARCHS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | \
	grep -E '^([89]|[1-9][0-9])\.[0-9]$$' | sort -u)
USUAL_ARCHS = $(filter sm_80 sm_90 sm_100 sm_120,$(shell $(NVCC) --list-gpu-code))
$(eval $(call choose,CUDA_ARCHS,$(or $(PRESENT_ARCHS),$(USUAL_ARCHS))))

# "80 90", "8.0;9.0" and "sm_90,sm_80" are alike. The newest also gets PTX, for GPUs newer than it.
ARCHS := $(shell echo '$(CUDA_ARCHS)' | tr -d . | grep -oE '[0-9]+' | sort -nu)
ifneq ($(if $(ARCHS),$(filter-out 8% 9% 1%,$(ARCHS)),none),)
$(error CUDA_ARCHS is "$(CUDA_ARCHS)", but must list compute capabilities from 80 up, as in "80 90")
endif
NVCC_ARCHS := $(foreach arch,$(ARCHS),-gencode arch=compute_$(arch),code=sm_$(arch)) \
	-gencode arch=compute_$(lastword $(ARCHS)),code=compute_$(lastword $(ARCHS))
NVCC_CHOICES := $(BUILD)/obj/NVCC $(BUILD)/obj/CUDA_ARCHS
NVCC_FLAGS := -std=c++17 -O3 -fmad=false -I. -Iinclude $(if $(WERROR),-Werror all-warnings) \
	$(NVCCFLAGS)

fatbins = $(patsubst %.cu,$(BUILD)/obj/%.fatbin,$(wildcard $(1)/*.cu))
FATBINS := $(call fatbins,collectives/gpu/kernel)
LIBRARY_OBJECTS += $(call objects,$(GPU_SOURCES))

$(BUILD)/obj/%.fatbin: %.cu $(NVCC_CHOICES)
	@mkdir -p $(@D)
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) -MMD -MP -MF $@.d -fatbin $< -o $@

# For the examples and tests.
$(BUILD)/obj/%.o: %.cu $(NVCC_CHOICES) $(BUILD)/obj/MPICC
	@mkdir -p $(@D)
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) $(MPI_CPPFLAGS) -DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX \
		-MMD -MP -c $< -o $@

# This kernel's PTX stays uncompressed, so that a test can find the instructions without a disassembler.
$(BUILD)/obj/collectives/gpu/kernel/multicast.fatbin: NVCC_FLAGS += --no-compress

# Each of these sources embeds the kernels of its own folder.
$(call objects,collectives/gpu/launcher.c): $(call fatbins,collectives/gpu)
$(call objects,collectives/gpu/kernel/table.c): $(FATBINS)
$(call objects,collectives/gpu/copy_engine/executor.c): $(call fatbins,collectives/gpu/copy_engine)
$(call objects,lib/device/store_trial.c): $(call fatbins,lib/device)
$(call objects,transports/ibgda/trial.c): $(call fatbins,transports/ibgda)
$(foreach folder,collectives/gpu lib/device transports/ibgda,$(BUILD)/obj/$(folder)/%.o tidy/$(folder)/%): \
	ALL_CPPFLAGS += -DFATBIN_FOLDER='"$(@D)"'
endif

# The soname's version. It changes only when the ABI breaks, whatever the release's version.
ABI_VERSION := 0
SONAME = $(@F).$(ABI_VERSION)
EXPORTS = lib/package/exports.map
SHARED = -shared -Wl,-soname,$(SONAME),--version-script=$(EXPORTS),-z,nodelete \
	$(if $(SANITIZE),,-Wl,--no-undefined) $(ALL_LDFLAGS)

$(BUILD)/lib/libchorale.so: $(LIBRARY_OBJECTS) lib/package/exports.map
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(SHARED) $(LIBRARY_OBJECTS) $(LIBRARY_LIBS) -o $@
	$(Q)ln -sf $(@F) $(@D)/$(SONAME)
	$(if $(NVCC),,@echo "Built without nvcc: this library serves CPU ranks only.")

MPI_OBJECTS := $(call objects,$(wildcard collectives/frontends/mpi/*.c))
$(MPI_OBJECTS): COMPILER = $(MPICC)
$(BUILD)/lib/libchorale_mpi.so: $(MPI_OBJECTS) $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(MPICC) $(SHARED) $(MPI_OBJECTS) -L$(@D) -Wl,-rpath,'$$ORIGIN' -lchorale -o $@
	$(Q)ln -sf $(@F) $(@D)/$(SONAME)

PMPI_OBJECTS := $(call objects,$(wildcard collectives/frontends/pmpi/*.c))
$(PMPI_OBJECTS): COMPILER = $(MPICC)
# It is loaded with the program, so its thread-local variables and its callees need no call to find.
$(PMPI_OBJECTS): ALL_CFLAGS += -ftls-model=initial-exec -fno-plt
$(BUILD)/lib/libchorale_pmpi.so: private EXPORTS = collectives/frontends/pmpi/exports.map
$(BUILD)/lib/libchorale_pmpi.so: $(PMPI_OBJECTS) $(BUILD)/lib/libchorale.so collectives/frontends/pmpi/exports.map
	$(call brief,LD)$(MPICC) $(SHARED) $(PMPI_OBJECTS) -L$(@D) -Wl,-rpath,'$$ORIGIN' -lchorale -ldl -o $@
	$(Q)ln -sf $(@F) $(@D)/$(SONAME)

# An archive holds one object with only the public names global, so no other can clash with a program's.
OBJCOPY ?= $(shell $(CC) -print-prog-name=objcopy)
$(BUILD)/lib/libchorale.a: $(LIBRARY_OBJECTS)
$(BUILD)/lib/libchorale_mpi.a: $(MPI_OBJECTS)
$(BUILD)/lib/%.a:
	@mkdir -p $(@D)
	$(call brief,AR)$(CC) -r -nostdlib $^ -o $(BUILD)/obj/$*.o
	$(Q)$(OBJCOPY) --wildcard --keep-global-symbol='chorale_*' $(BUILD)/obj/$*.o
	$(Q)rm -f $@ && $(AR) rcs $@ $(BUILD)/obj/$*.o

# Each function is also exported with a p in front, for profilers.
NCCL_FRONT := $(BUILD)/lib/nccl/libnccl.so.2
NCCL_OBJECTS := $(call objects,$(wildcard collectives/frontends/nccl/*.c))
$(NCCL_FRONT): private SONAME = $(@F)
$(NCCL_FRONT): private EXPORTS = collectives/frontends/nccl/exports.map
$(NCCL_FRONT): $(NCCL_OBJECTS) $(BUILD)/lib/libchorale.so collectives/frontends/nccl/exports.map
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(SHARED) $(NCCL_OBJECTS) -Wl,-Bsymbolic-functions -L$(BUILD)/lib \
		-Wl,-rpath,'$$ORIGIN/..' -lchorale -ldl -o $@ \
		$$(nm $(NCCL_OBJECTS) | sed -n '/Internal/d; s/.* T \(nccl.*\)/-Wl,--defsym=p\1=\1/p')
	$(Q)ln -sf $(@F) $(@D)/libnccl.so

all: $(if $(MPICC),$(BUILD)/lib/libchorale_pmpi.so)
all: $(NCCL_FRONT) $(foreach name,chorale $(if $(MPICC),chorale_mpi),\
	$(BUILD)/lib/lib$(name).so $(BUILD)/lib/lib$(name).a)
