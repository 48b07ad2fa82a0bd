/* Making a communicator from an id or an address. */
#include <string.h>

#include "bootstrap/rendezvous/by_address.h"
#include "collectives/comm/comm.h"
#include "lib/parse.h"

_Static_assert(sizeof(struct invitation) <= sizeof(chorale_id), "an id holds an invitation");

static chorale_status load_settings(struct settings *settings)
{
    chorale_status status = settings_load(settings);
    return status == CHORALE_OK ? interfaces_check(settings) : status;
}

chorale_status chorale_id_create(chorale_id *id)
{
    if (!id)
        return refuse_null(__func__, "id");
    memset(id, 0, sizeof *id);
    struct settings settings;
    struct invitation invitation;
    chorale_status status = load_settings(&settings);
    if (status == CHORALE_OK)
        status = root_start(&settings, &invitation);
    if (status == CHORALE_OK)
        memcpy(id->bytes, &invitation, sizeof invitation);
    return status;
}

chorale_status chorale_id_from_address(const char *address, const char *source, chorale_id *id)
{
    if (!address || !id)
        return refuse_null(__func__, id ? "address" : "id");
    memset(id, 0, sizeof *id);
    struct settings settings;
    struct invitation invitation;
    chorale_status status = load_settings(&settings);
    if (status == CHORALE_OK)
        status = address_read(source ? source : "address", address, &invitation);
    if (status == CHORALE_OK && endpoint_is_loopback(invitation.root.endpoints))
        status = address_add_interfaces(&settings, &invitation.root);
    if (status == CHORALE_OK)
        memcpy(id->bytes, &invitation, sizeof invitation);
    return status;
}

static bool is_address(const struct invitation *invitation)
{
    return invitation->magic == ADDRESS_MAGIC && invitation->root.endpoint_count <= MAX_ENDPOINTS;
}

static chorale_status read_id(const char *function, const chorale_id *id,
                              struct invitation *invitation)
{
    if (!id)
        return refuse_null(function, "id");
    memcpy(invitation, id->bytes, sizeof *invitation);
    if (!invitation_is_valid(invitation) && !is_address(invitation))
        return fail(CHORALE_ERR_ARGUMENT, "%s: id does not come from chorale_id_create", function);
    return CHORALE_OK;
}

/* A meeting of one, which is over at once. */
chorale_status chorale_id_discard(const chorale_id *id)
{
    struct invitation invitation;
    struct settings settings;
    settings_load(&settings);
    chorale_status status = read_id(__func__, id, &invitation);
    if (status != CHORALE_OK || is_address(&invitation))
        return status;
    struct meeting meeting = {
        .size = 1, .timeout_ns = settings.network_timeout_ns, .cancel_fds = {-1, -1}};
    status = meeting_join(&invitation, 0, &meeting);
    if (status == CHORALE_OK)
        status = meeting_finish(&meeting);
    return status == CHORALE_OK ? status : meeting_quit(&meeting, status);
}

int chorale_config_names_transport(const chorale_config *config, const char *name)
{
    struct wishes wishes;
    return name && wishes_read(config, NULL, &wishes) == CHORALE_OK &&
           parse_filter_names(wishes.settings.transports, name);
}

static chorale_status copy_carrier(const chorale_carrier *carrier, int rank,
                                   struct carriage *carriage)
{
    _Static_assert(sizeof *carrier == offsetof(chorale_carrier, cancel) + sizeof carrier->cancel,
                   "once it grows, accept the carriers that end here");
    if (carrier->size < sizeof *carrier)
        return fail(CHORALE_ERR_ARGUMENT, "carrier.size is %zu, not the struct's", carrier->size);
    if (carrier->obstacle)
        text_append(carriage->obstacle, sizeof carriage->obstacle, "%s", carrier->obstacle);
    else if (!carrier->send || !carrier->receive || !carrier->test || !carrier->cancel)
        return fail(CHORALE_ERR_ARGUMENT, "the carrier lacks a function");
    else
        *carriage = (struct carriage){.carrier = *carrier, .address = rank};
    return CHORALE_OK;
}

/* The first step of each way to make one. */
static chorale_status take_seat(const char *function, int rank, int size, chorale_comm **comm,
                                struct seat *seat)
{
    if (!comm)
        return refuse_null(function, "comm");
    *comm = NULL;
    if (size < 1 || size > CHORALE_MAX_RANKS)
        return fail(CHORALE_ERR_ARGUMENT, "%s: size is %d, but must be from 1 to %d", function,
                    size, CHORALE_MAX_RANKS);
    if (rank < 0 || rank >= size)
        return fail(CHORALE_ERR_ARGUMENT, "%s: rank is %d, but must be from 0 to %d", function,
                    rank, size - 1);
    *seat = (struct seat){.rank = (uint32_t)rank, .size = (uint32_t)size};
    return CHORALE_OK;
}

static chorale_status meet_at_address(struct creation *creation)
{
    const struct settings *settings = &creation->wishes.settings;
    struct seat *seat = &creation->seat;
    chorale_status status = CHORALE_ERR_ARGUMENT;
    if (secret_is_none(&seat->invitation.secret))
        seat->invitation.secret = secret_from_digest(settings->secret.digest);
    /* With a malformed secret, it cannot tell the others. */
    if (!settings->secret.length || settings->secret.length >= LEAST_SECRET_BYTES)
        status =
            address_meet(settings, seat->rank, seat->size, creation->cancel_fd, &seat->invitation);
    return status == CHORALE_OK || creation->status == CHORALE_OK
               ? status
               : fail(creation->status, "%s", creation->message);
}

static chorale_status start(struct creation *plan, const chorale_config *config,
                            const chorale_carrier *carrier, chorale_comm **comm)
{
    /* A rank with a bad setting still shows up, so that the others do not wait for it. */
    plan->status = wishes_read(config, NULL, &plan->wishes);
    if (plan->status == CHORALE_OK)
        plan->status = interfaces_check(&plan->wishes.settings);
    if (plan->status == CHORALE_OK && carrier)
        plan->status = copy_carrier(carrier, (int)plan->seat.rank, &plan->wishes.carriage);
    if (plan->status != CHORALE_OK)
        text_append(plan->message, sizeof plan->message, "%s", chorale_last_error());
    if (is_address(&plan->seat.invitation))
        plan->find_seat = meet_at_address;
    return creation_start(plan, comm);
}

chorale_status comm_init(const char *function, const chorale_id *id, int rank, int size,
                         const chorale_config *config, const chorale_carrier *carrier,
                         chorale_comm **comm)
{
    struct creation plan = {0};
    chorale_status status = take_seat(function, rank, size, comm, &plan.seat);
    if (status == CHORALE_OK)
        status = read_id(function, id, &plan.seat.invitation);
    return status == CHORALE_OK ? start(&plan, config, carrier, comm) : status;
}

chorale_status chorale_comm_init_id(const chorale_id *id, int rank, int size,
                                    const chorale_config *config, chorale_comm **comm)
{
    return comm_init(__func__, id, rank, size, config, NULL, comm);
}

chorale_status chorale_comm_init_carried(const chorale_id *id, int rank, int size,
                                         const chorale_config *config,
                                         const chorale_carrier *carrier, chorale_comm **comm)
{
    return comm_init(__func__, id, rank, size, config, carrier, comm);
}

chorale_status chorale_comm_init_address(const char *address, const char *secret, int rank,
                                         int size, const chorale_config *config,
                                         chorale_comm **comm)
{
    struct creation plan = {0};
    chorale_status status = take_seat(__func__, rank, size, comm, &plan.seat);
    if (status != CHORALE_OK)
        return status;
    if (!address)
        return refuse_null(__func__, "address");
    struct secret_setting given = {0};
    status = secret ? settings_read_secret("secret", secret, &given) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = address_read("address", address, &plan.seat.invitation);
    plan.seat.invitation.secret = secret_from_digest(given.digest);
    return status == CHORALE_OK ? start(&plan, config, NULL, comm)
                                : fail(status, "%s: %s", __func__, chorale_last_error());
}
