#include "collectives/gpu/operands.h"

#include "lib/names.h"

struct operands operands_of(const struct call *call, uint32_t ranks)
{
    uint8_t element_bytes = (uint8_t)chorale_type_bytes(call->type);
    bool is_bitwise = op_is_bitwise(call->op);
    chorale_type bits_type = element_bytes == 1 ? CHORALE_UINT8 : CHORALE_UINT32;
    return (struct operands){.signature = signature_of_call(call),
                             .type = is_bitwise ? bits_type : call->type,
                             .op = call->op,
                             .vector_type = is_bitwise ? CHORALE_UINT32 : call->type,
                             .element_bytes = element_bytes,
                             .divisor = call->op == CHORALE_AVG ? ranks : 0,
                             .scale = call->scale};
}
