#include "bootstrap/address.h"

#include <ctype.h>
#include <errno.h>
#include <netdb.h>
#include <string.h>

#include "bootstrap/dial.h"
#include "lib/host.h"
#include "lib/log.h"
#include "lib/parse.h"
#include "lib/status.h"

#define LEAST_SECRET_BYTES 16
#define REDIAL_NS (50 * MILLISECOND)

/* Moves *text past blanks, and returns its length without those at the end. */
static size_t trim(const char **text)
{
    while (isspace((unsigned char)**text))
        ++*text;
    size_t length = strlen(*text);
    while (length && isspace((unsigned char)(*text)[length - 1]))
        length--;
    return length;
}

static chorale_status read_secret(const char *text, struct secret *secret)
{
    size_t length = trim(&text);
    if (length < LEAST_SECRET_BYTES)
        return fail(CHORALE_ERR_ARGUMENT, "secret has %zu characters, and needs at least %d",
                    length, LEAST_SECRET_BYTES);
    *secret = secret_from_text(text, length);
    return CHORALE_OK;
}

static chorale_status split_address(const char *text, char host[NI_MAXHOST], uint16_t *port)
{
    size_t length = trim(&text);
    const char *colon = strrchr(text, ':');
    size_t host_length = colon ? (size_t)(colon - text) : 0;
    bool has_brackets = host_length > 2 && *text == '[' && colon[-1] == ']';
    uint64_t number = 0;
    if (!host_length || host_length >= NI_MAXHOST || !parse_count(colon + 1, &number) || !number ||
        number > UINT16_MAX || (!has_brackets && memchr(text, ':', host_length)))
        return fail(CHORALE_ERR_ARGUMENT,
                    "address is \"%.*s\", but must be a host and a port from 1 to 65535, as in "
                    "node1:29500 or [fd00::1]:29500",
                    (int)min_u64(length, 200), text);
    *host = '\0';
    text_append(host, NI_MAXHOST, "%.*s", (int)host_length - 2 * has_brackets, text + has_brackets);
    *port = htons((uint16_t)number);
    return CHORALE_OK;
}

chorale_status address_read(const char *address, const char *secret, struct invitation *invitation)
{
    *invitation = (struct invitation){.magic = INVITATION_MAGIC, .root.host = host_identity()};
    char host[NI_MAXHOST];
    uint16_t port = 0;
    chorale_status status = read_secret(secret, &invitation->secret);
    if (status == CHORALE_OK)
        status = split_address(address, host, &port);
    if (status != CHORALE_OK)
        return status;
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return fail(CHORALE_ERR_ARGUMENT, "address names the host \"%.200s\": %s", host,
                    gai_strerror(error));
    for (const struct addrinfo *each = found; each; each = each->ai_next)
        contact_add(&invitation->root, endpoint_of(each->ai_addr, port));
    freeaddrinfo(found);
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

/* It listens on its usual interfaces too: on its own host, a name often stands for loopback. */
static chorale_status open_root(const struct settings *settings, struct invitation *invitation)
{
    struct contact named = invitation->root, usual;
    chorale_status status = contact_from_interfaces(settings->ifname, &usual);
    if (status != CHORALE_OK)
        return status;
    invitation->root.endpoint_count = 0;
    for (size_t i = 0; i < named.endpoint_count; i++)
        if (is_local(named.endpoints[i]))
            contact_add(&invitation->root, named.endpoints[i]);
    for (size_t i = 0; i < usual.endpoint_count; i++) {
        usual.endpoints[i].port = named.endpoints->port;
        contact_add(&invitation->root, usual.endpoints[i]);
    }
    status = root_start_at(settings, invitation);
    return status == CHORALE_OK ? status
                                : fail(status, "rank 0 cannot open port %u: %s",
                                       ntohs(named.endpoints->port), chorale_last_error());
}

static bool is_early(int error)
{
    return error == ECONNREFUSED || error == EHOSTUNREACH || error == ETIMEDOUT;
}

static chorale_status describe_dial(uint32_t rank, const char *where, int error)
{
    errno = error;
    if (error == ECANCELED)
        return meeting_give_up();
    if (is_early(error))
        return fail(CHORALE_ERR_TIMEOUT,
                    "rank %u has not found rank 0 at %s: %m; CHORALE_TIMEOUT sets the limit", rank,
                    where);
    if (error == ECONNRESET || error == EPIPE || error == EPROTO)
        return fail(CHORALE_ERR_PEER,
                    "rank %u was turned away at %s; its secret differs from that of rank 0, or "
                    "another program has that port",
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
    for (struct pollfd cancel = {.fd = *meeting->cancel_fds, .events = POLLIN};;) {
        meeting->fd = dial_and_wait(&invitation->root, &hello, deadline_ns, cancel.fd);
        int error = errno;
        if (meeting->fd >= 0)
            return CHORALE_OK;
        if (!is_early(error) || clock_ns() >= deadline_ns)
            return describe_dial(rank, where, error);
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
    chorale_status status = rank ? CHORALE_OK : open_root(settings, invitation);
    if (status == CHORALE_OK)
        status = await_root(settings, invitation, rank, &meeting);
    if (status == CHORALE_OK) /* so that no root is started for ranks that never come */
        status = meeting_gather(&meeting, NULL, 0, NULL);
    if (status == CHORALE_OK)
        status = meeting_hand_over(&meeting, settings, rank == 0, 0, invitation);
    return status == CHORALE_OK ? status : meeting_quit(&meeting, status);
}
