/* Facts about the public enums. */
#ifndef LIB_NAMES_H
#define LIB_NAMES_H

#include <chorale.h>
#include <stdbool.h>

#define TYPE_COUNT (CHORALE_FLOAT8_E5M2 + 1)

/* fp8, fp16 and bf16, which accumulate in fp32. */
bool type_is_narrow(chorale_type type);

#endif
