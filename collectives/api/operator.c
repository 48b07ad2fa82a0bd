#include "collectives/api/operator.h"

#include <stdlib.h>
#include <string.h>

#include "collectives/api/checks.h"
#include "lib/hash_table.h"
#include "lib/names.h"

/* Those below are kept for built-in operators. */
#define FIRST_CREATED_OP 256

struct premul {
    chorale_type type;
    struct scale scale;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hash_table premuls; /* by operator */

/* Numbers go round before one is used again, so a destroyed operator is refused. */
static int next_op = FIRST_CREATED_OP;

static void lock_premuls(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_premuls(void)
{
    pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_premuls, unlock_premuls, unlock_premuls);
}

/* Takes over `premul`. */
static chorale_status list(struct premul *premul, chorale_op *op)
{
    int number;
    lock_premuls();
    do {
        number = next_op;
        next_op = next_op + 1 == CHORALE_OP_NONE ? FIRST_CREATED_OP : next_op + 1;
    } while (hash_table_find(&premuls, (uint64_t)number));
    bool is_listed = hash_table_insert(&premuls, (uint64_t)number, premul);
    unlock_premuls();
    if (!is_listed) {
        free(premul);
        return fail_memory("an operator");
    }
    *op = (chorale_op)number;
    return CHORALE_OK;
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
    return list(premul, op);
}

chorale_status chorale_op_destroy(chorale_op op)
{
    lock_premuls();
    struct premul *premul = hash_table_remove(&premuls, (uint64_t)op);
    unlock_premuls();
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
    lock_premuls();
    const struct premul *found = hash_table_find(&premuls, (uint64_t)call->op);
    struct premul premul = found ? *found : (struct premul){0};
    unlock_premuls();
    if (!found)
        return refuse_op(function, call->op);
    if (premul.type != call->type)
        return fail(CHORALE_ERR_ARGUMENT, "%s: op was created for %s, but type is %s", function,
                    chorale_type_name(premul.type), chorale_type_name(call->type));
    call->op = OP_PREMUL_SUM;
    call->scale = premul.scale;
    return CHORALE_OK;
}
