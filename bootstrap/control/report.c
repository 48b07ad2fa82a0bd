#include "bootstrap/control/report.h"

#include <errno.h>

#include "bootstrap/socket/socket.h"
#include "lib/base.h"
#include "lib/fd.h"

static void redial(struct query *query, struct hello hello)
{
    fd_close(&query->fd);
    query->received = 0;
    query->connect_tries++;
    connector_start(query->listen_address, &hello, &query->connector);
    query->connector.is_prompt = true;
}

void query_start(const struct listen_address *listen_address, struct hello hello,
                 uint64_t patience_ns, struct query *query)
{
    *query = (struct query){.is_pending = true,
                            .listen_address = listen_address,
                            .deadline_ns = deadline_after(patience_ns),
                            .fd = -1};
    redial(query, hello);
}

void query_cancel(struct query *query)
{
    if (!query->is_pending)
        return;
    connector_cancel(&query->connector);
    fd_close(&query->fd);
    query->is_pending = false;
}

/* Returns 0 once the report is whole, EINPROGRESS, or why it has failed. */
static int hear(struct query *query)
{
    enum connect_state state =
        query->fd < 0 ? connector_advance(&query->connector, &query->fd) : CONNECT_DONE;
    if (state != CONNECT_DONE)
        return state == CONNECT_PENDING ? EINPROGRESS : query->connector.error;
    ssize_t got = recv(query->fd, (char *)&query->report + query->received,
                       sizeof query->report - query->received, 0);
    if (got <= 0)
        return got && socket_would_block() ? EINPROGRESS : ECONNRESET;
    query->received += (size_t)got;
    return query->received == sizeof query->report ? 0 : EINPROGRESS;
}

bool query_advance(struct query *query)
{
    int error;
    while (connect_is_worth_retrying(error = hear(query), query->connect_tries))
        redial(query, query->connector.hello);
    if (error == EINPROGRESS && clock_ns() < query->deadline_ns)
        return false;
    query->error = error == EINPROGRESS ? ETIMEDOUT : error;
    query->report.refusal[REFUSAL_BYTES - 1] = '\0';
    query_cancel(query);
    return true;
}

size_t query_fill_polls(const struct query *query, struct pollfd polls[MAX_ENDPOINTS])
{
    size_t count = 0;
    if (query->fd >= 0)
        polls[count++] = (struct pollfd){.fd = query->fd, .events = POLLIN};
    for (size_t i = 0; query->fd < 0 && i < MAX_ENDPOINTS; i++)
        if (query->connector.attempts[i].fd >= 0)
            polls[count++] = query->connector.attempts[i];
    return count;
}

bool query_await(struct query *query, uint64_t deadline_ns)
{
    while (!query_advance(query)) {
        if (clock_ns() >= deadline_ns)
            return false;
        struct pollfd polls[MAX_ENDPOINTS];
        socket_poll(polls, query_fill_polls(query, polls),
                    min_u64(deadline_ns, deadline_after(CLOCK_TICK_NS)));
    }
    return true;
}
