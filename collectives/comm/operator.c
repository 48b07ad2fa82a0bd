#include "collectives/comm/operator.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/comm/checks.h"
#include "lib/names.h"

/* Those below are kept for built-in operators. */
#define FIRST_CREATED_OP 256

struct premul {
    chorale_op op;
    chorale_type type;
    struct scale scale;
    struct premul *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct premul *premuls;

/* Numbers go round before one is used again, so a destroyed operator is refused. */
static int next_op = FIRST_CREATED_OP;

static struct premul **find(chorale_op op)
{
    struct premul **link = &premuls;
    while (*link && (*link)->op != op)
        link = &(*link)->next;
    return link;
}

static chorale_status refuse_op(const char *function, chorale_op op)
{
    return fail(CHORALE_ERR_ARGUMENT, "%s: op is %d, which is %s", function, (int)op,
                chorale_op_name(op) ? "built in" : "not a chorale_op, or has been destroyed");
}

chorale_status chorale_op_create_premul_sum(const void *scalar, chorale_type type,
                                            chorale_scalar where, chorale_op *op)
{
    if (!op)
        return refuse_null(__func__, "op");
    *op = CHORALE_OP_NONE;
    if (!scalar)
        return refuse_null(__func__, "scalar");
    chorale_status status = check_type(__func__, type);
    if (status != CHORALE_OK)
        return status;
    if ((unsigned)where > CHORALE_SCALAR_DEVICE)
        return fail(CHORALE_ERR_ARGUMENT, "%s: where is %d, which is not a chorale_scalar",
                    __func__, (int)where);
    if (where == CHORALE_SCALAR_HOST && !host_can_read(scalar))
        return fail(CHORALE_ERR_ARGUMENT,
                    "%s: scalar is %p, which the host cannot read; is it CHORALE_SCALAR_DEVICE?",
                    __func__, scalar);
    struct premul *premul = malloc(sizeof *premul);
    if (!premul)
        return fail_memory("an operator");
    *premul = (struct premul){.type = type};
    if (where == CHORALE_SCALAR_HOST)
        memcpy(&premul->scale.bits, scalar, chorale_type_bytes(type));
    else
        premul->scale.address = scalar;
    pthread_mutex_lock(&lock);
    struct premul **end;
    do {
        *op = premul->op = (chorale_op)next_op;
        next_op = next_op + 1 == CHORALE_OP_NONE ? FIRST_CREATED_OP : next_op + 1;
        end = find(premul->op);
    } while (*end);
    *end = premul;
    pthread_mutex_unlock(&lock);
    return CHORALE_OK;
}

chorale_status chorale_op_destroy(chorale_op op)
{
    pthread_mutex_lock(&lock);
    struct premul **link = find(op), *premul = *link;
    if (premul)
        *link = premul->next;
    pthread_mutex_unlock(&lock);
    chorale_status status = premul ? CHORALE_OK : refuse_op(__func__, op);
    free(premul);
    return status;
}

chorale_status operator_resolve(const char *function, struct call *call)
{
    if (op_is_bitwise(call->op) && !type_is_integer(call->type))
        return fail(CHORALE_ERR_ARGUMENT, "%s: op is %s, which is for integers, but type is %s",
                    function, chorale_op_name(call->op), chorale_type_name(call->type));
    if (chorale_op_name(call->op))
        return CHORALE_OK;
    pthread_mutex_lock(&lock);
    const struct premul *found = *find(call->op);
    struct premul premul = found ? *found : (struct premul){.op = CHORALE_SUM};
    pthread_mutex_unlock(&lock);
    if (premul.op == CHORALE_SUM)
        return refuse_op(function, call->op);
    if (premul.type != call->type)
        return fail(CHORALE_ERR_ARGUMENT, "%s: op was created for %s, but type is %s", function,
                    chorale_type_name(premul.type), chorale_type_name(call->type));
    call->op = OP_PREMUL_SUM;
    call->scale = premul.scale;
    return CHORALE_OK;
}
