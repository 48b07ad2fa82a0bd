/* A neighbour sends any bulletins. A failure is one that a peer can cause, and is passed on. */
#include <string.h>

#include "bootstrap/control/failure_ring.h"
#include "test/fuzz/rig.h"

void fuzz(void)
{
    struct job job;
    struct ring ring;
    lonely_job_open(&job);
    ring_init(&job, &ring);
    int fd, next = open_pair(&fd);
    ring_add_next(&ring, fd);
    int previous = open_pair(&fd);
    ring_add_previous(&ring, job.size - 1, fd);

    /* The greeting shows how long a bulletin is. */
    char bulletin[4 * MESSAGE_BYTES];
    ssize_t whole = recv(previous, bulletin, sizeof bulletin, 0);
    require(whole > 0);
    for (int count = 0; count < 8 && input_left(); count++) {
        uint32_t head[4];
        for (size_t i = 0; i < LENGTH(head); i++)
            head[i] = (uint32_t)take_number(0);
        memset(bulletin, take_byte(), sizeof bulletin);
        memcpy(bulletin, head, sizeof head);
        size_t missing = take_byte();
        feed(previous, bulletin, (size_t)whole - missing);
        if (missing) /* or the ring would wait for the rest */
            shutdown(previous, SHUT_WR);
        ring_serve(&ring, false);
    }

    chorale_status status = fault_status(&job.fault);
    if (status != CHORALE_OK) {
        require(status == CHORALE_ERR_PEER || status == CHORALE_ERR_MISMATCH ||
                status == CHORALE_ERR_TIMEOUT);
        require(memchr(job.fault.message, 0, sizeof job.fault.message));
        bool is_passed_on = false;
        while (!is_passed_on && socket_receive(next, bulletin, (size_t)whole, 0))
            is_passed_on =
                memmem(bulletin, (size_t)whole, job.fault.message, strlen(job.fault.message));
        require(is_passed_on);
    }
    fd_close(&next);
    fd_close(&previous);
    ring_leave(&ring);
    job_close(&job);
}
