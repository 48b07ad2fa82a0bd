#include "bootstrap/rendezvous/children.h"

#include <stdlib.h>
#include <string.h>

#include "lib/fault.h"
#include "lib/fd.h"

#define OWN_POLLS 2

static bool grow(struct children *children)
{
    uint32_t capacity = (uint32_t)max_u64(2 * (size_t)children->capacity, 8);
    struct child *entries = reallocarray(children->entries, capacity, sizeof *entries);
    children->entries = entries ? entries : children->entries;
    struct pollfd *polls = reallocarray(children->polls, OWN_POLLS + capacity, sizeof *polls);
    children->polls = polls ? polls : children->polls;
    children->capacity = entries && polls ? capacity : children->capacity;
    return entries && polls;
}

chorale_status children_add(struct children *children, int fd, uint32_t rank, enum child_role role)
{
    uint32_t index = 0;
    while (index < children->count && children->entries[index].fd >= 0)
        index++;
    if (index == children->capacity && !grow(children)) {
        fd_close(&fd);
        return fail_memory("a rendezvous connection");
    }
    children->entries[index] = (struct child){fd, rank, .role = role};
    children->count += index == children->count;
    return CHORALE_OK;
}

void children_close(struct children *children)
{
    for (uint32_t i = 0; i < children->count; i++)
        fd_close(&children->entries[i].fd);
    free(children->entries);
    free(children->polls);
    *children = (struct children){0};
}

static bool has_role(const struct child *child, unsigned roles)
{
    return child->fd >= 0 && child->role & roles;
}

uint32_t children_count(const struct children *children, unsigned roles)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < children->count; i++)
        count += has_role(&children->entries[i], roles);
    return count;
}

bool children_poll(struct children *children, struct pollfd own[OWN_POLLS], uint64_t deadline_ns)
{
    if (!children->count)
        return socket_poll(own, OWN_POLLS, deadline_ns);
    struct pollfd *polls = children->polls;
    memcpy(polls + children->count, own, OWN_POLLS * sizeof *own);
    for (uint32_t i = 0; i < children->count; i++)
        polls[i] = (struct pollfd){.fd = children->entries[i].fd, .events = POLLIN};
    bool any = socket_poll(polls, children->count + OWN_POLLS, deadline_ns);
    memcpy(own, polls + children->count, OWN_POLLS * sizeof *own);
    for (uint32_t i = 0; i < children->count; i++)
        children->entries[i].is_readable = polls[i].revents;
    return any;
}

void child_receive(struct child *child, struct round_message *message)
{
    struct round_header *header = &message->header;
    uint64_t deadline_ns = deadline_after(ROUND_TRANSFER_NS);
    uint32_t rank = child->rank;
    bool is_whole = socket_receive(child->fd, header, sizeof *header, deadline_ns);
    if (is_whole && header->status == ROUND_RELAYED && child->role == CHILD_RELAY) {
        rank = header->size;
        is_whole = socket_receive(child->fd, header, sizeof *header, deadline_ns);
    }
    if (!is_whole || header->bytes > MAX_ROUND_BYTES ||
        !socket_receive(child->fd, message->data, header->bytes, deadline_ns)) {
        rank = child->rank;
        *header = (struct round_header){.status = ROUND_HANG_UP};
        fd_close(&child->fd);
    }
    message->relayed = (struct round_header){.status = ROUND_RELAYED, .size = rank};
}

chorale_status round_describe_failure(const struct round_message *message)
{
    const struct round_header *header = &message->header;
    chorale_status status = fault_status_for_peers((chorale_status)header->status);
    return header->is_last ? fail(status, "%.*s", (int)header->bytes, message->data)
                           : fail(status, "rank %u could not start: %.*s", message->relayed.size,
                                  (int)header->bytes, message->data);
}

static const unsigned sending_order[] = {ALL_CHILDREN & ~CHILD_LOCAL, CHILD_LOCAL};

void children_send(const struct children *children, unsigned roles,
                   const struct round_header *header, const void *data, size_t bytes)
{
    for (size_t turn = 0; turn < LENGTH(sending_order); turn++) {
        for (uint32_t i = 0; i < children->count; i++) {
            const struct child *child = &children->entries[i];
            uint64_t deadline_ns = deadline_after(ROUND_TRANSFER_NS);
            if (has_role(child, roles & sending_order[turn]) &&
                !(socket_send(child->fd, header, sizeof *header, deadline_ns) &&
                  socket_send(child->fd, data, bytes, deadline_ns)))
                shutdown(child->fd, SHUT_RDWR);
        }
    }
}

void child_send_failure(int fd, chorale_status status, uint32_t size, const char *reason)
{
    struct round_header header = {.status = status, .bytes = strlen(reason), .size = size};
    if (socket_send(fd, &header, sizeof header, 0))
        socket_send(fd, reason, header.bytes, 0);
}

void children_send_failure(const struct children *children, chorale_status status, uint32_t size,
                           const char *reason)
{
    for (size_t turn = 0; turn < LENGTH(sending_order); turn++)
        for (uint32_t i = 0; i < children->count; i++)
            if (has_role(&children->entries[i], sending_order[turn]))
                child_send_failure(children->entries[i].fd, status, size, reason);
}
