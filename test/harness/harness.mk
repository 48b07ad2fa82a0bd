# The harness, as an archive from which each test program takes its driver, and the harness's own test.

NEEDS_CUDA += test/harness/gpu_%
HARNESS := $(BUILD)/obj/test/harness/harness.a
HARNESS_SOURCES := $(filter-out %/self_test.c $(if $(NVCC),,test/harness/gpu_%),$(wildcard test/harness/*.c))
$(call objects,test/harness/mpi_driver.c test/harness/self_test.c): COMPILER = $(MPICC)

$(HARNESS): $(call objects,$(HARNESS_SOURCES) $(REFERENCE) test/support/process.c test/support/ml_calls.c)
	$(call brief,AR)rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/test/harness: $(call objects,test/harness/self_test.c) $(HARNESS) \
		| $(BUILD)/lib/libchorale.so $(BUILD)/lib/libchorale_mpi.so
	@mkdir -p $(@D)
	$(call brief,LD)$(MPICC) $(ALL_LDFLAGS) $^ $(CHORALE_LIBS) -lm -o $@

test-programs: $(BUILD)/test/harness
