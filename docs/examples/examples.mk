# The target examples. A program is one file here, but for the solver's kernels.

CPU_EXAMPLES := $(addprefix $(BUILD)/examples/,first_allreduce conjugate_gradient recovery)
GPU_EXAMPLES := $(if $(NVCC),$(addprefix $(BUILD)/examples/,jacobi fused_norm))

$(CPU_EXAMPLES:$(BUILD)/%=$(BUILD)/obj/docs/%.o): COMPILER = $(MPICC)
$(BUILD)/examples/conjugate_gradient: \
	$(if $(NVCC),$(call objects,docs/examples/conjugate_gradient_gpu.cu))

$(CPU_EXAMPLES) $(GPU_EXAMPLES): $(BUILD)/%: $(BUILD)/obj/docs/%.o | $(BUILD)/lib/libchorale_mpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) $(CUDART_LIBS) $(if $(NVCC),-lstdc++) -lm -o $@

examples: $(CPU_EXAMPLES) $(GPU_EXAMPLES)

.PHONY: examples
