/* The library's descriptors, beside the standard ones, across a fork and when they run out. */
#ifndef LIB_FD_H
#define LIB_FD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Fills any of descriptors 0 to 2 that is closed with one that can be neither read nor written. The
 * program's output would otherwise land in whatever the library, or one that it uses, opens next.
 * So it comes before each entry into code that makes descriptors. */
void fd_fill_standard(void);

/* Has a forked child close it at once. A socket that stayed open there would hide this process's
 * end from its peers. Returns `fd`, which may be negative. */
int fd_keep_from_children(int fd);

/* These close what is not negative, and make it -1. */
void fd_close(int *fd);
void fds_close(int *fds, size_t count);

/* One descriptor is kept in reserve, so that a rank which has run out can still say so. Spending it
 * returns whether there was one. */
bool fd_spend_reserve(void);
void fd_restock_reserve(void);

/* Differs in a forked child, where the library's threads do not exist. */
extern uint32_t fork_generation;

#endif
