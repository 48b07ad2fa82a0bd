/* The operators that users have created. */
#ifndef COLLECTIVES_API_OPERATOR_H
#define COLLECTIVES_API_OPERATOR_H

#include "collectives/plan/call.h"

/* Checks the call's operator against its type. A created one becomes OP_PREMUL_SUM and a scale. */
chorale_status operator_resolve(const char *function, struct call *call);

#endif
