# The build of the library with emulated links between the ranks of one GPU; see state.h.

NEEDS_CUDA += test/links/%
ifneq ($(NVCC),)

LINKED := $(BUILD)/test/links/libchorale.so
LINKED_FOLDER := $(BUILD)/obj/test/links
HOOKED_FATBINS := $(addprefix $(LINKED_FOLDER)/,$(notdir $(FATBINS)))
LINKED_WRAPS := vmm_import arena_create arena_map_peer module_find_kernel launcher_launch

$(HOOKED_FATBINS): $(LINKED_FOLDER)/%.fatbin: collectives/gpu/kernel/%.cu $(NVCC_CHOICES)
	@mkdir -p $(@D)
	$(call brief,NVCC)$(NVCC) $(NVCC_FLAGS) $(NVCC_ARCHS) -include test/links/hooks.cuh -MMD -MP \
		-MF $@.d -fatbin $< -o $@

$(LINKED_FOLDER)/table.o: collectives/gpu/kernel/table.c $(HOOKED_FATBINS)
	$(call brief,CC)$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -DFATBIN_FOLDER='"$(@D)"' -MMD -MP -c $< -o $@

$(LINKED_FOLDER)/links.o: $(LINKED_FOLDER)/release.fatbin
$(LINKED_FOLDER)/links.o tidy/test/links/%: ALL_CPPFLAGS += -DFATBIN_FOLDER='"$(@D)"'

$(LINKED): $(filter-out %/kernel/table.o,$(LIBRARY_OBJECTS)) $(LINKED_FOLDER)/table.o \
		$(LINKED_FOLDER)/links.o
	@mkdir -p $(@D)
	$(call brief,LD)$(CC) $(SHARED) $^ $(LIBRARY_LIBS) $(LINKED_WRAPS:%=-Wl,--wrap=%) -o $@

# The kernels take minutes to compile, so `make test` without a GPU builds only the hooks.
gpu-test-programs: $(if $(PRESENT_ARCHS)$(filter gpu-test-programs,$(MAKECMDGOALS)),$(LINKED),$(LINKED_FOLDER)/links.o)
endif
