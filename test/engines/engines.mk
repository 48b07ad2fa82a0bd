# For copy_engine: build/test/engines, which runs on the mock driver with streams.

NEEDS_CUDA += test/engines/%
ifneq ($(NVCC),)

STREAMS := $(BUILD)/test/streams/libcuda.so.1
STREAMS_OBJECTS := $(call objects,$(wildcard test/driver/engines_*.c))
$(STREAMS_OBJECTS): WARNINGS += -Wno-unused-parameter

$(STREAMS): $(STREAMS_OBJECTS) $(EMULATOR) $(call host_kernels,copy_engine stored) \
		$(BUILD)/test/switch/libmock.so
	@mkdir -p $(@D)
	$(call brief,LD)$(CXX) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F),-z,now,-rpath,'$$ORIGIN/../switch' $^ -ldl -o $@

$(BUILD)/test/engines: $(call objects,$(wildcard test/engines/*.c) test/driver/fixture.c \
		test/driver/splits.c $(REFERENCE)) $(STREAMS) $(BUILD)/test/switch/libmock.so \
		| $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/streams:$$ORIGIN/switch'

test-programs: $(BUILD)/test/engines
endif
