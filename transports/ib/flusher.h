/* On some GPUs a kernel that sees a NIC's later write may yet miss an earlier one. So the peers do
 * not write the semaphores of frames with bytes there:
 *
 *   F1 The sender follows the bytes with the frame, as a message to host memory.
 *   F2 The receiver reads from its inbox through the same port, which pushes the writes ahead.
 *   F3 Fenced behind that, it writes the semaphore, again through the port.
 *
 * None of it takes a CUDA call. */
#ifndef TRANSPORTS_IB_FLUSHER_H
#define TRANSPORTS_IB_FLUSHER_H

#include "transports/ib/rail.h"

/* Comes before the rail has any queue pair. Whatever it returns, the flusher may be closed. */
chorale_status flusher_open(struct rail *rail);

/* Comes after the wires' queue pairs are gone. */
void flusher_close(struct rail *rail);

/* The key under which a wire's boxes are registered on the rail. */
typedef uint32_t key_finder(const struct fabric *fabric, const struct wire *wire,
                            const struct rail *rail);

/* F2 and F3 for the frames that have landed. Returns whether anything moved. */
bool flusher_serve(const struct fabric *fabric, struct rail *rail, key_finder *find_key);

#endif
