# docs/installing.md lists the targets and variables, and docs/testing.md those for tests.

BUILD ?= build
MPIRUN ?= mpirun
CFLAGS ?= -O2 -g

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

# A recipe prints one short line, or with V=1 its commands.
Q := $(if $(filter-out 0,$(V)),,@)
SILENT := $(findstring s,$(firstword -$(MAKEFLAGS)))
MAKEFLAGS += --no-builtin-rules --no-print-directory
brief = $(if $(Q),@$(if $(SILENT),,printf '  %-5s %s\n' $(1) $(if $(filter %.c %.cu,$<),$<,$@); ))

# $(call choose,VARIABLE,DEFAULT): a build folder remembers the value in a file of that name, on
# which its objects depend. So `sudo make install` builds nothing anew, and another value does.
define choose
$(1)_CHOICE := $(strip $(if $(filter undefined,$(origin $(1))), \
	$(or $(file <$(BUILD)/obj/$(1)),$(2)),$(or $($(1)),none)))
override $(1) := $$(filter-out none,$$($(1)_CHOICE))
ifneq ($$($(1)_CHOICE),$(file <$(BUILD)/obj/$(1)))
.PHONY: $(BUILD)/obj/$(1)
endif
$(BUILD)/obj/$(1):
	@mkdir -p $$(@D) && echo '$$($(1)_CHOICE)' >$$@
endef

$(eval $(call choose,MPICC,$(shell command -v mpicc)))
$(eval $(call choose,NVCC,$(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))))

version_part = $(shell sed -n 's/^.define CHORALE_VERSION_$(1) //p' include/chorale.h)
VERSION := $(call version_part,MAJOR).$(call version_part,MINOR).$(call version_part,PATCH)

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla $(WERROR)
SANITIZER := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all)
ALL_CPPFLAGS = -D_GNU_SOURCE -I. -Iinclude $(CUDA_CPPFLAGS) $(CPPFLAGS)
# Contraction into fused multiply-adds would break the arithmetic contract.
ALL_CFLAGS = -std=c11 -fPIC -fno-semantic-interposition -pthread -ffp-contract=off -fno-math-errno $(WARNINGS) \
	$(SANITIZER) $(CFLAGS)
ALL_LDFLAGS = -pthread $(SANITIZER) $(LDFLAGS)

ifneq ($(NVCC),)
CUDA_HOME ?= $(abspath $(dir $(realpath $(shell command -v $(NVCC))))..)
CUDA_CPPFLAGS := -DCHORALE_WITH_CUDA -isystem $(CUDA_HOME)/include
# For the tools and tests, which use the CUDA runtime as an application does. The library does not.
CUDART_LIBS := -L$(CUDA_HOME)/lib64 -lcudart_static -ldl -lrt
endif

# How a program in $(BUILD)/<folder> links to the shared libraries.
CHORALE_LIBS = -L$(BUILD)/lib -Wl,-rpath,'$$ORIGIN/../lib:$$ORIGIN/../lib64' -lchorale_mpi -lchorale

# For a recipe that starts a second make.
ALL_CORES = $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc))

objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(1)))

# Open MPI's wrapper answers to the first flag, and MPICH's to the second.
MPI_CPPFLAGS = $(patsubst -I%,-isystem %,$(filter -I%,\
	$(shell $(MPICC) --showme:compile 2>/dev/null || $(MPICC) -compile-info)))

# Targets whose sources include mpi.h set COMPILER to $(MPICC).
COMPILER = $(CC)
NO_MPI = $(error $< needs MPI: run `make deps`, or set MPICC)
$(BUILD)/obj/%.o: %.c $(BUILD)/obj/NVCC $(BUILD)/obj/MPICC
	@mkdir -p $(@D)
	$(call brief,CC)$(or $(COMPILER),$(NO_MPI)) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c $< -o $@

include lib/package/library.mk
include perf/perf.mk
include docs/examples/examples.mk
include lib/package/package.mk
include lib/package/wheel.mk
include test/test.mk

clean:
	rm -rf $(BUILD)

.PHONY: all clean

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
