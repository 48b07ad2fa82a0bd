#include "test/ranks/cases.h"

const struct test_case memory_cases[] = {
    {0},
};
