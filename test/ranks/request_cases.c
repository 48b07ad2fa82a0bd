#include "test/ranks/cases.h"

const struct test_case request_cases[] = {
    {0},
};
