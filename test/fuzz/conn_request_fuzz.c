/* A peer requests any channel. It is refused, is relayed, or lies within what was mapped. */
#include <stdlib.h>
#include <string.h>

#include "lib/device/open.h"
#include "test/fuzz/fixture.h"
#include "transports/channel/connect.c" // NOLINT(bugprone-suspicious-include): for handle_request

#define FILE_BYTES (64 * KIB)

extern const struct transport shm_transport;

static struct message *make_message(int fd)
{
    struct conn_request request = {.mem_handle.kind = take_byte() % 3};
    request.mem_handle.fd_count = take_number(1);
    request.mem_handle.base = take_number(UINT64_MAX);
    request.address = request.mem_handle.base + take_number(FILE_BYTES);
    request.bytes = take_number(FILE_BYTES);
    request.mem_handle.segment_bytes[0] = take_number(FILE_BYTES) % (FILE_BYTES + 1);
    size_t bytes = take_byte() < 240 ? sizeof request : take_byte();
    struct message *message = allocate(sizeof *message + bytes);
    message->header = (struct message_header){.bytes = bytes, .fd_count = take_byte() % 3};
    static int fds[MAX_PASSED_FDS];
    message->fds = fds;
    memcpy(message->data, &request, bytes);
    for (size_t i = 0; i < MAX_PASSED_FDS; i++)
        message->fds[i] = i < message->header.fd_count ? fd : -1;
    return message;
}

void fuzz(void)
{
    static int fd = -1;
    require(fd >= 0 || host_create_shared(FILE_BYTES, &fd) == CHORALE_OK);
    struct job job;
    struct device device;
    fake_job_open(&job);
    require(device_open(CHORALE_DEVICE_HOST, 0, &device) == CHORALE_OK);
    struct relay relay = {&job, &device, .peer = 1, .is_linked = true};
    chorale_channel channel = {.relay = &relay};
    struct message *message = make_message(fd);

    chorale_status status = handle_request(&shm_transport, NULL, message, &channel);
    require(status == CHORALE_OK || (status == CHORALE_ERR_PEER && !channel.has_request));
    if (channel.has_request && channel.is_mapped && channel.handle.peer_bytes) {
        uint64_t before = (uintptr_t)channel.peer_memory - (uintptr_t)channel.mapping.address;
        require(before < channel.mapping.bytes);
        require(channel.handle.peer_bytes <= channel.mapping.bytes - before);
    }
    shm_ops.release(&device, &channel.mapping);
    free(message);
    free(job.ranks);
}
