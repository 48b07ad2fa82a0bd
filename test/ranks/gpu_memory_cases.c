#include "test/ranks/cases.h"

const struct test_case gpu_memory_cases[] = {
    {0},
};
