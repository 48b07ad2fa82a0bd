/* A peer sends any pieces to a relay. They touch only the channel's memory, or fail the job. */
#include <stdlib.h>

#include "lib/device/open.h"
#include "test/fuzz/fixture.h"
#include "transports/channel/relay.h"

#define MEMORY_BYTES 1000

void fuzz(void)
{
    struct job job;
    struct device device;
    fake_job_open(&job);
    require(device_open(CHORALE_DEVICE_HOST, 0, &device) == CHORALE_OK);
    size_t box_bytes = relay_needs().box_bytes;
    char *boxes, *target = allocate(MEMORY_BYTES);
    require(host_map(2 * box_bytes, (void **)&boxes) == CHORALE_OK);
    struct relay relay, peer;
    relay_init(&job, &device, 1, &relay);
    relay_init(&job, &device, 0, &peer);
    relay_link(&relay, &(struct chorale_link){boxes, boxes + box_bytes, 1, false, NULL});
    relay_link(&peer, &(struct chorale_link){boxes + box_bytes, boxes, 0, false, NULL});
    chorale_channel channel = {.relay = &relay,
                               .handle = {.memory = allocate(MEMORY_BYTES), .bytes = MEMORY_BYTES}};
    STAILQ_INIT(&channel.ops);
    LIST_INSERT_HEAD(&relay.channels, &channel, in_relay);
    struct channel_op get = {CHORALE_COMMAND_GET, .buffer = target, .bytes = MEMORY_BYTES,
                             .channel = &channel};
    require(op_queue_add(&channel.ops, get) == CHORALE_OK && relay_send_op(&channel));

    while (input_left() && fault_status(&job.fault) == CHORALE_OK) {
        require(chorale_lane_ready(&peer.out));
        *(struct relay_header *)chorale_lane_slot(&peer.out) =
            (struct relay_header){take_byte() % 8, take_byte() / 200, take_number(MEMORY_BYTES),
                                  take_number(MEMORY_BYTES), take_byte()};
        struct chorale_notice notice = chorale_lane_advance(&peer.out, 0);
        chorale_semaphore_set(notice.semaphore, notice.value);
        relay_serve(&relay);
    }
    require(fault_status(&job.fault) == CHORALE_OK || fault_status(&job.fault) == CHORALE_ERR_PEER);
    op_queue_clear(&relay.gets);
    op_queue_clear(&relay.replies);
    free(channel.handle.memory);
    free(target);
    host_unmap(boxes, 2 * box_bytes);
    free(job.ranks);
}
