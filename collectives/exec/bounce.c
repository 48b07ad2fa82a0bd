#include "collectives/exec/bounce.h"

#include <stdlib.h>
#include <string.h>

#include "lib/status.h"

chorale_status bounce_add(struct bounce **bounce, const void *user, const chorale_block *block,
                          enum bounce_kind kind, bool is_output, bool continues)
{
    struct bounce *list = *bounce;
    if (!list || list->count == list->capacity) {
        uint32_t capacity = list ? 2 * list->capacity : 2;
        if (!(list = reallocarray(list, 1, sizeof *list + capacity * sizeof *list->copies)))
            return fail_memory("a bounce buffer");
        if (!*bounce)
            *list = (struct bounce){0};
        list->capacity = capacity;
        *bounce = list;
    }
    uint64_t offset = round_up(list->bytes[kind], continues ? 1 : CHORALE_LINE_BYTES);
    list->bytes[kind] = offset + block_bytes(block);
    list->copies[list->count++] =
        (struct bounce_copy){is_output ? block_copy_between((void *)user, block, NULL, NULL)
                                       : block_copy_between(NULL, NULL, user, block),
                             offset, kind, .is_output = is_output};
    return CHORALE_OK;
}

chorale_status bounce_add_field(struct bounce **bounce, const void *user, uint64_t bytes,
                                bool is_written, size_t field)
{
    const chorale_block block = block_of_bytes(bytes);
    for (int is_output = 0; is_output <= is_written; is_output++) {
        if (is_output) /* it takes the place of the first */
            (*bounce)->bytes[BOUNCE_UNREACHABLE] -= bytes;
        chorale_status status =
            bounce_add(bounce, user, &block, BOUNCE_UNREACHABLE, is_output, false);
        if (status != CHORALE_OK)
            return status;
        (*bounce)->copies[(*bounce)->count - 1].field = (uint16_t)field;
    }
    return CHORALE_OK;
}

static char *attach(struct bounce_copy *each, char *const memory[BOUNCE_KINDS])
{
    struct block_end *end = each->is_output ? &each->copy.from : &each->copy.to;
    return end->address = memory[each->kind] + each->offset;
}

/* Backwards, so that each buffer ends up at its first part. */
void bounce_attach_call(char *const memory[BOUNCE_KINDS], struct call *call)
{
    for (uint32_t i = call->bounce->count; i--;) {
        struct bounce_copy *each = &call->bounce->copies[i];
        char *address = attach(each, memory);
        if (call->compound)
            memcpy((char *)call->compound + each->field, &address, sizeof address);
        else if (each->is_output)
            call->output = address;
        else
            call->input = address;
    }
}

void bounce_attach_transfers(struct bounce *bounce, char *const memory[BOUNCE_KINDS],
                             struct transfer *transfers, uint32_t count)
{
    for (struct transfer *each = transfers; each < transfers + count; each++) {
        if (each->key == BOUNCE_KEY) {
            each->buffer = attach(&bounce->copies[(uintptr_t)each->buffer], memory);
            each->key = CHORALE_NO_KEY;
        }
    }
}
