# For copy_engine: build/test/engines, which runs on the mock driver with streams.

NEEDS_CUDA += test/engines/%
ifneq ($(NVCC),)

STREAMS := $(BUILD)/test/streams/libcuda.so.1
STREAMS_OBJECTS := $(call objects,$(wildcard test/driver/engines_*))
$(STREAMS_OBJECTS): WARNINGS += -Wno-unused-parameter

$(BUILD)/obj/test/driver/engines_kernels.o: test/driver/engines_kernels.cu
	@mkdir -p $(@D)
	$(call brief,CXX)$(CXX) -x c++ -std=c++17 -O1 -fPIC -ffp-contract=off -fno-strict-aliasing -Wall \
		-Wno-unknown-pragmas -Wno-unused-function $(WERROR) $(ALL_CPPFLAGS) -MMD -MP -c $< -o $@

$(STREAMS): $(STREAMS_OBJECTS) $(BUILD)/test/switch/libmock.so
	@mkdir -p $(@D)
	$(call brief,LD)$(CXX) $(ALL_LDFLAGS) -shared -Wl,-soname,$(@F),-z,now,-rpath,'$$ORIGIN/../switch' $^ -ldl -o $@

$(BUILD)/test/engines: $(call objects,$(wildcard test/engines/*.c) test/driver/fixture.c \
		$(REFERENCE)) $(STREAMS) $(BUILD)/test/switch/libmock.so \
		| $(BUILD)/lib/libchorale.so
	$(call brief,LD)$(CC) $(ALL_LDFLAGS) $^ -L$(BUILD)/lib -lchorale -lcriterion -lm -o $@ \
		-Wl,--disable-new-dtags,-rpath,'$$ORIGIN/../lib:$$ORIGIN/streams:$$ORIGIN/switch'

test-programs: $(BUILD)/test/engines
endif
