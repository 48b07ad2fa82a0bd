#include "transports/ofi/post.h"

static bool is_for_peer(const struct ofi_op *op)
{
    return op->kind == OFI_WRITE || op->kind == OFI_SEND;
}

static fi_addr_t destination_of(const struct ofi *ofi, const struct ofi_op *op)
{
    return is_for_peer(op) ? ofi->peers[op->conn->link.peer].addresses[op->rail]
                           : ofi->rails[op->rail].self;
}

static ssize_t post_message(const struct ofi *ofi, struct ofi_op *op)
{
    bool sends = op->kind == OFI_SEND;
    void *descriptor = op->regions->descriptor;
    struct fi_msg message = {.msg_iov =
                                 &(struct iovec){op->buffer, sends ? op->bytes : OFI_MESSAGE_BYTES},
                             .desc = &descriptor,
                             .iov_count = 1,
                             .addr = sends ? destination_of(ofi, op) : FI_ADDR_UNSPEC,
                             .context = op};
    struct fid_ep *endpoint = ofi->rails->endpoint;
    return sends ? fi_sendmsg(endpoint, &message, FI_COMPLETION | FI_TRANSMIT_COMPLETE)
                 : fi_recvmsg(endpoint, &message, FI_COMPLETION);
}

static ssize_t post_rma(const struct ofi *ofi, struct ofi_op *op, struct iovec local,
                        void *descriptor, struct ofi_target target, uint64_t offset)
{
    struct fi_msg_rma request = {
        .msg_iov = &local,
        .desc = &descriptor,
        .iov_count = 1,
        .addr = destination_of(ofi, op),
        .rma_iov = &(struct fi_rma_iov){target.start + offset, local.iov_len, target.key},
        .rma_iov_count = 1,
        .context = op};
    struct fid_ep *endpoint = ofi->rails[op->rail].endpoint;
    if (op->kind == OFI_FLUSH)
        return fi_readmsg(endpoint, &request, FI_COMPLETION);
    if (op->semaphore == OFI_NO_SEMAPHORE)
        return fi_writemsg(endpoint, &request, FI_COMPLETION | FI_DELIVERY_COMPLETE);
    request.data = op->frame.from << OFI_SEMAPHORE_BITS | op->semaphore; /* O2 */
    return fi_writemsg(endpoint, &request,
                       FI_COMPLETION | FI_TRANSMIT_COMPLETE | FI_REMOTE_CQ_DATA);
}

static ssize_t post_write(const struct ofi *ofi, struct ofi_op *op) /* O1 */
{
    const struct ofi_conn *state = op->conn->state;
    char *outbox = op->conn->link.outbox, *start = frame_data(&op->frame, outbox) + op->bytes;
    size_t bytes =
        min_u64(op->frame.bytes - op->bytes, ofi->rails[op->rail].info->ep_attr->max_msg_size);
    ssize_t result =
        post_rma(ofi, op, (struct iovec){start, bytes}, state->regions[op->rail].descriptor,
                 state->targets[op->rail], (uint64_t)(start - outbox));
    op->bytes += result ? 0 : (uint32_t)bytes;
    return result;
}

static ssize_t post_to_inbox(const struct ofi *ofi, struct ofi_op *op) /* O4 and O5 */
{
    const struct ofi_conn *state = op->conn->state;
    return post_rma(ofi, op, (struct iovec){op->buffer, sizeof op->frame.value},
                    op->regions[op->rail].descriptor, state->regions[op->rail].target,
                    op->frame.offset);
}

bool post_op(struct ofi *ofi, struct ofi_op *op)
{
    if (is_for_peer(op) && op->conn->fails_at_ns)
        return false;
    ssize_t result = op->kind == OFI_WRITE                             ? post_write(ofi, op)
                     : op->kind == OFI_SEND || op->kind == OFI_RECEIVE ? post_message(ofi, op)
                                                                       : post_to_inbox(ofi, op);
    if (result == -FI_EAGAIN) {
        STAILQ_INSERT_TAIL(&ofi->deferred, op, link);
    } else if (result) {
        post_fail(ofi, op, (int)-result, libfabric.fi_strerror((int)-result));
    } else if (is_for_peer(op)) {
        ((struct ofi_conn *)op->conn->state)->unposted -= op->kind == OFI_SEND;
        op->conn->partly_sent -= op->data_frames;
        ofi_conn_count_in_flight(op->conn);
    }
    return !result || result == -FI_EAGAIN;
}

void post_list(struct ofi *ofi, struct ofi_op_list *list)
{
    struct ofi_op *op = STAILQ_FIRST(list);
    STAILQ_INIT(list);
    for (struct ofi_op *next; op; op = next) {
        next = STAILQ_NEXT(op, link);
        post_op(ofi, op);
    }
}

void post_fail(struct ofi *ofi, struct ofi_op *op, int error, const char *cause)
{
    static const char *const actions[] = {[OFI_WRITE] = "writing",
                                          [OFI_SEND] = "sending",
                                          [OFI_RECEIVE] = "receiving",
                                          [OFI_FLUSH] = "flushing GPU memory",
                                          [OFI_SIGNAL] = "signalling the GPU"};
    status_describe("%s on %s: %s", actions[op->kind], ofi->rails[op->rail].info->domain_attr->name,
                    cause);
    bool is_local = error == FI_EINVAL || error == FI_ENOMEM || error == FI_ENOSYS ||
                    error == FI_EOPNOTSUPP || error == FI_EBADFLAGS;
    if (is_for_peer(op))
        net_conn_break(ofi->ctx, op->conn, is_local ? CHORALE_ERR_SYSTEM : CHORALE_ERR_PEER);
    else
        net_break_all(ofi->ctx, CHORALE_ERR_SYSTEM);
}
