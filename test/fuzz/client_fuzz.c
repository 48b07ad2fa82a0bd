/* A server answers anything. A rank succeeds just when it has had a whole, good answer. */
#include <stdlib.h>
#include <string.h>

#include "test/fuzz/fixture.h"

void fuzz(void)
{
    struct rendezvous rendezvous = {.size = 1 + take_byte() % 4, .timeout_ns = NEVER};

    char mine[UINT8_MAX] = "";
    uint32_t bytes = take_byte();
    bool is_last = !bytes;
    struct {
        struct round_header round_header;
        char data[2 * MESSAGE_BYTES];
    } answer;
    size_t sent = min_u64(take_number(MESSAGE_BYTES + sizeof answer.round_header), sizeof answer);
    memset(&answer, take_byte(), sizeof answer);
    take_bytes(&answer, min_u64(input_left(), sizeof answer));

    int server = open_pair(&rendezvous.fd);
    feed(server, &answer, sent);
    shutdown(server, SHUT_WR);
    size_t all_bytes = (size_t)bytes * rendezvous.size;
    char *all = allocate(all_bytes);
    chorale_status status = is_last ? rendezvous_finish(&rendezvous)
                                    : rendezvous_allgather(&rendezvous, mine, bytes, all);
    if (answer.round_header.status == CHORALE_OK && sent >= sizeof answer.round_header + all_bytes)
        require(status == CHORALE_OK && memcmp(all, answer.data, all_bytes) == 0);
    else if (answer.round_header.status !=
             CHORALE_IN_PROGRESS) /* after which anything may follow */
        require(status != CHORALE_OK && rendezvous.fd < 0);
    require(status < CHORALE_IN_PROGRESS);
    free(all);
    fd_close(&rendezvous.fd);
    fd_close(&server);
}
