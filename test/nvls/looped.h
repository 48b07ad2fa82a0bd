/* The looped build stands in for a switch, so that the multicast kernels run on any GPU. Each rank
 * maps all ranks' copies, and a loop over them replaces each `multimem` instruction.
 *
 * Its multicast address holds an offset, and above that the address of a table. The top bit is set,
 * so any ordinary access to it faults. */
#ifndef TEST_NVLS_LOOPED_H
#define TEST_NVLS_LOOPED_H

#include <chorale/device/detail/window.h>

#define LOOPED_PAGE_BYTES ((uint64_t)2 << 20)
#define LOOPED_PAGES 1024
#define LOOPED_BYTES (LOOPED_PAGES * LOOPED_PAGE_BYTES)
#define LOOPED_MARK ((uint64_t)1 << 63)

/* The table starts a page. It has a row for each rank, and then one of zeros. */
struct looped_row {
    uint64_t pages[LOOPED_PAGES]; /* where the table's owner sees them */
};

/* The address of one rank's copy of a multicast address. NULL past the last rank. */
CHORALE_INLINE char *looped_copy(const char *all, uint32_t rank)
{
    uint64_t bits = (uintptr_t)all - LOOPED_MARK, offset = bits % LOOPED_BYTES;
    const struct looped_row *table =
        (const struct looped_row *)chorale_address(bits / LOOPED_BYTES * LOOPED_PAGE_BYTES);
    uint64_t page = chorale_semaphore_peek(&table[rank].pages[offset / LOOPED_PAGE_BYTES]);
    return chorale_address(page ? page + offset % LOOPED_PAGE_BYTES : 0);
}

#endif
