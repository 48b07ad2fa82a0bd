#include "perf/simulation/work_requests.h"

#include "transports/ib/conn.h"

static bool has_boxes_in_gpu_memory(const struct cluster *cluster, const struct net_conn *conn)
{
    return cluster->shape.on_gpu && cluster->job.settings.ib_gpu_direct != GPU_DIRECT_OFF &&
           !cluster->layout.net.boxes[net_conn_kind(conn)].stays_in_host_memory;
}

uint32_t work_requests_to_send(const struct cluster *cluster, const struct net_conn *conn)
{
    uint32_t max_inline_bytes = has_boxes_in_gpu_memory(cluster, conn) ? 0 : SMALL_PIECE_BYTES;
    uint32_t writes = 0, sends = 0;
    uint64_t room = 0; /* in the latest send */
    for (uint64_t i = 0; conn->taken + i < conn->due; i++) {
        uint32_t bytes = net_conn_peek(conn, i)->bytes;
        bool is_inline = bytes <= max_inline_bytes;
        uint64_t record_bytes = sizeof(struct frame) + (is_inline ? round_up(bytes, 8) : 0);
        if (bytes > SMALL_PIECE_BYTES || record_bytes > room) {
            sends++;
            room = MAX_MESSAGE_BYTES;
        }
        room -= record_bytes;
        writes += !is_inline;
    }
    return writes + sends;
}

uint32_t work_requests_to_receive(const struct cluster *cluster, const struct net_conn *conn)
{
    return has_boxes_in_gpu_memory(cluster, conn);
}
