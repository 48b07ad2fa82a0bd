#include "perf/simulation/arguments.h"

#include <err.h>

#include "lib/base.h"
#include "lib/parse.h"

enum collective argument_collective(const char *text)
{
    static const enum collective known[] = {ALLREDUCE, ALLGATHER, REDUCE_SCATTER, ALLTOALL};
    for (size_t i = 0; i < LENGTH(known); i++)
        if (parse_is_word(text, collective_traits[known[i]].name))
            return known[i];
    errx(2, "\"%s\" is not allreduce, allgather, reduce_scatter or alltoall", text);
}

uint64_t argument_bytes(const char *text)
{
    uint64_t bytes;
    if (!parse_bytes(text, &bytes) || bytes < sizeof(float) || bytes > 1024 * GIB)
        errx(2, "\"%s\" is not a size from 4 to 1024G", text);
    return bytes;
}

uint32_t argument_count(const char *text, uint32_t least, uint32_t most)
{
    uint64_t count;
    if (!parse_count(text, &count) || count < least || count > most)
        errx(2, "\"%s\" is not a count from %u to %u", text, least, most);
    return (uint32_t)count;
}
