#include "bootstrap/rendezvous/by_address.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "bootstrap/socket/connect.h"
#include "lib/host.h"
#include "lib/log.h"
#include "lib/parse.h"
#include "lib/status.h"

#define REDIAL_NS (50 * MILLISECOND)
#define NOTICE_NS (300 * MILLISECOND)

static chorale_status split_address(const char *name, const char *text, char host[NI_MAXHOST],
                                    uint16_t *port)
{
    size_t length = parse_trim(&text);
    const char *colon = strrchr(text, ':');
    size_t host_length = colon ? (size_t)(colon - text) : 0;
    bool has_brackets = host_length > 2 && *text == '[' && colon[-1] == ']';
    uint64_t number = 0;
    if (!host_length || host_length >= NI_MAXHOST || !parse_count(colon + 1, &number) || !number ||
        number > UINT16_MAX || (!has_brackets && memchr(text, ':', host_length)))
        return fail(CHORALE_ERR_ARGUMENT,
                    "%s is \"%.*s\", but must be a host and a port from 1 to 65535, as in "
                    "node1:29500 or [fd00::1]:29500",
                    name, (int)min_u64(length, 200), text);
    *host = '\0';
    text_append(host, NI_MAXHOST, "%.*s", (int)host_length - 2 * has_brackets, text + has_brackets);
    *port = htons((uint16_t)number);
    return CHORALE_OK;
}

chorale_status address_read(const char *name, const char *address, struct invitation *invitation)
{
    *invitation = (struct invitation){.magic = ADDRESS_MAGIC, .root.host = host_identity()};
    char host[NI_MAXHOST];
    uint16_t port = 0;
    chorale_status status = split_address(name, address, host, &port);
    if (status != CHORALE_OK)
        return status;
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return fail(CHORALE_ERR_ARGUMENT, "%s names the host \"%.200s\": %s", name, host,
                    gai_strerror(error));
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        contact_add(&invitation->root, endpoint_of(each->ai_addr, port));
    freeaddrinfo(found);
    invitation->root.unix_name = 2U * ntohs(port);
    return CHORALE_OK;
}

static bool is_local(struct endpoint endpoint)
{
    endpoint.port = 0;
    struct address address = endpoint_address(&endpoint);
    int fd = socket_open(address.any.sa_family);
    bool binds = fd >= 0 && bind(fd, &address.any, address.length) == 0;
    fd_close(&fd);
    return binds;
}

chorale_status address_add_interfaces(const struct settings *settings, struct contact *contact)
{
    struct contact usual;
    chorale_status status = contact_from_interfaces(settings->ifname, &usual);
    for (size_t i = 0; status == CHORALE_OK && i < usual.endpoint_count; i++) {
        usual.endpoints[i].port = htons((uint16_t)(contact->unix_name / 2));
        contact_add(contact, usual.endpoints[i]);
    }
    return status;
}

static struct contact local_part(const struct contact *named)
{
    struct contact local = {.host = host_identity(), .unix_name = named->unix_name};
    for (size_t i = 0; i < named->endpoint_count; i++)
        if ((named->host == local.host || !endpoint_is_loopback(&named->endpoints[i])) &&
            is_local(named->endpoints[i]))
            contact_add(&local, named->endpoints[i]);
    return local;
}

static chorale_status open_root(const struct settings *settings, struct invitation *invitation)
{
    invitation->root = local_part(&invitation->root);
    chorale_status status = address_add_interfaces(settings, &invitation->root);
    if (status != CHORALE_OK)
        return status;
    status = root_start_at(settings, invitation);
    return status == CHORALE_OK ? status
                                : fail(status, "rank 0 cannot open port %u: %s",
                                       invitation->root.unix_name / 2, chorale_last_error());
}

/* It calls on rank 0 first, which then warns its own user. */
static chorale_status ask_for_secret(const struct contact *root, uint32_t rank, int cancel_fd)
{
    const struct secret any = {{1}};
    struct hello hello = {any, rank, HELLO_TO_ROOT, PURPOSE_JOIN, 0};
    int fd = rank ? dial_and_wait(root, &hello, deadline_after(NOTICE_NS), cancel_fd) : -1;
    fd_close(&fd);
    char where[256];
    contact_describe(root, where, sizeof where);
    return fail(CHORALE_ERR_ARGUMENT,
                "rank %u is not on the host of %s, and so needs a secret; " ADVICE_ON_SECRET, rank,
                where);
}

static bool is_early(int error)
{
    return error == ECONNREFUSED || error == EHOSTUNREACH || error == ETIMEDOUT;
}

static chorale_status describe_dial(uint32_t rank, const char *where, bool has_secret, int error)
{
    errno = error;
    if (error == ECANCELED)
        return meeting_give_up();
    if (is_early(error))
        return fail(CHORALE_ERR_TIMEOUT,
                    "rank %u has not found rank 0 at %s: %m; CHORALE_TIMEOUT sets the limit", rank,
                    where);
    bool is_turned_away = error == ECONNRESET || error == EPIPE || error == EPROTO;
    if (!has_secret && (is_turned_away || error == EACCES))
        return fail(CHORALE_ERR_ARGUMENT,
                    "rank %u has no secret, and rank 0 at %s %s; " ADVICE_ON_SECRET, rank, where,
                    is_turned_away ? "wants one" : "is not known to be the same user");
    if (is_turned_away)
        return fail(
            CHORALE_ERR_PEER,
            "rank %u was turned away at %s; its secret (CHORALE_SECRET, unless the "
            "program gives one) differs from that of rank 0, or another program has that port",
            rank, where);
    return fail_errno("opening a socket to %s", where);
}

static chorale_status await_root(const struct settings *settings,
                                 const struct invitation *invitation, uint32_t rank,
                                 struct meeting *meeting)
{
    struct hello hello = {invitation->secret, rank, HELLO_TO_ROOT, PURPOSE_JOIN, 0};
    meeting->secret = invitation->secret;
    uint64_t deadline_ns = deadline_after(settings->timeout_ns);
    uint64_t late_ns = deadline_after(settings->warn_after_ns);
    char where[256];
    contact_describe(&invitation->root, where, sizeof where);
    struct contact root = invitation->root;
    bool has_secret = !secret_is_none(&invitation->secret);
    if (!has_secret)
        root.endpoint_count = 0; /* which leaves the Unix socket */
    for (struct pollfd cancel = {.fd = *meeting->cancel_fds, .events = POLLIN};;) {
        meeting->fd = dial_and_wait(&root, &hello, deadline_ns, cancel.fd);
        int error = errno;
        if (meeting->fd >= 0)
            return CHORALE_OK;
        if (!is_early(error) || clock_ns() >= deadline_ns)
            return describe_dial(rank, where, has_secret, error);
        if (socket_poll(&cancel, 1, deadline_after(REDIAL_NS)))
            return meeting_give_up();
        if (clock_ns() >= late_ns) {
            log_line(LOG_WARN, "rank %u is still waiting for rank 0 at %s", rank, where);
            late_ns = NEVER;
        }
    }
}

chorale_status address_meet(const struct settings *settings, uint32_t rank, uint32_t size,
                            int cancel_fd, struct invitation *invitation)
{
    struct meeting meeting = {
        .fd = -1, .size = size, .timeout_ns = settings->timeout_ns, .cancel_fds = {cancel_fd, -1}};
    bool has_secret = !secret_is_none(&invitation->secret);
    if (!has_secret && !local_part(&invitation->root).endpoint_count)
        return ask_for_secret(&invitation->root, rank, cancel_fd);
    chorale_status status = rank ? CHORALE_OK : open_root(settings, invitation);
    if (status == CHORALE_OK)
        status = await_root(settings, invitation, rank, &meeting);
    if (status == CHORALE_OK) /* so that no root is started for ranks that never come */
        status = meeting_gather(&meeting, NULL, 0, NULL);
    if (status == CHORALE_OK)
        status = meeting_hand_over(&meeting, settings, rank == 0, 0, invitation);
    if (status == CHORALE_ERR_TIMEOUT && !has_secret)
        status =
            fail(status, "%s; for ranks on other hosts, " ADVICE_ON_SECRET, chorale_last_error());
    return status == CHORALE_OK ? status : meeting_quit(&meeting, status);
}
