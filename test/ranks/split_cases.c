#include "test/ranks/cases.h"

const struct test_case split_cases[] = {
    {0},
};
