#include "test/ranks/cases.h"

const struct test_case gpu_thread_cases[] = {
    {0},
};
