/* Making a communicator from an id or an address. */
#include <string.h>

#include "bootstrap/rendezvous/by_address.h"
#include "collectives/comm/comm.h"
#include "lib/parse.h"

_Static_assert(sizeof(struct unique_id) <= sizeof(chorale_id), "an id holds an invitation");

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
    struct unique_id unique_id;
    chorale_status status = load_settings(&settings);
    if (status == CHORALE_OK)
        status = rendezvous_server_start(&settings, &unique_id);
    if (status == CHORALE_OK)
        memcpy(id->bytes, &unique_id, sizeof unique_id);
    return status;
}

chorale_status chorale_id_from_address(const char *address, const char *source, chorale_id *id)
{
    if (!address || !id)
        return refuse_null(__func__, id ? "address" : "id");
    memset(id, 0, sizeof *id);
    struct settings settings;
    struct unique_id unique_id;
    chorale_status status = load_settings(&settings);
    if (status == CHORALE_OK)
        status = address_read(source ? source : "address", address, &unique_id);
    if (status == CHORALE_OK && endpoint_is_loopback(unique_id.root.endpoints))
        status = address_add_interfaces(&settings, &unique_id.root);
    if (status == CHORALE_OK)
        memcpy(id->bytes, &unique_id, sizeof unique_id);
    return status;
}

static bool is_address(const struct unique_id *unique_id)
{
    return unique_id->magic == ADDRESS_MAGIC && unique_id->root.endpoint_count <= MAX_ENDPOINTS;
}

static chorale_status read_id(const char *function, const chorale_id *id,
                              struct unique_id *unique_id)
{
    if (!id)
        return refuse_null(function, "id");
    memcpy(unique_id, id->bytes, sizeof *unique_id);
    if (!unique_id_is_valid(unique_id) && !is_address(unique_id))
        return fail(CHORALE_ERR_ARGUMENT, "%s: id does not come from chorale_id_create", function);
    return CHORALE_OK;
}

/* A meeting of one, which is over at once. */
chorale_status chorale_id_discard(const chorale_id *id)
{
    struct unique_id unique_id;
    struct settings settings;
    settings_load(&settings);
    chorale_status status = read_id(__func__, id, &unique_id);
    if (status != CHORALE_OK || is_address(&unique_id))
        return status;
    struct rendezvous rendezvous = {
        .size = 1, .timeout_ns = settings.network_timeout_ns, .cancel_fds = {-1, -1}};
    status = rendezvous_join(&unique_id, 0, &rendezvous);
    if (status == CHORALE_OK)
        status = rendezvous_finish(&rendezvous);
    return status == CHORALE_OK ? status : rendezvous_quit(&rendezvous, status);
}

int chorale_config_names_transport(const chorale_config *config, const char *name)
{
    struct comm_options comm_options;
    return name && comm_options_read(config, NULL, &comm_options) == CHORALE_OK &&
           parse_filter_names(comm_options.settings.transports, name);
}

static chorale_status copy_carrier(const chorale_carrier *carrier, int rank,
                                   struct carrier_ref *carrier_ref)
{
    _Static_assert(sizeof *carrier == offsetof(chorale_carrier, cancel) + sizeof carrier->cancel,
                   "once it grows, accept the carriers that end here");
    if (carrier->size < sizeof *carrier)
        return fail(CHORALE_ERR_ARGUMENT, "carrier.size is %zu, not the struct's", carrier->size);
    if (carrier->obstacle)
        text_append(carrier_ref->obstacle, sizeof carrier_ref->obstacle, "%s", carrier->obstacle);
    else if (!carrier->send || !carrier->receive || !carrier->test || !carrier->cancel)
        return fail(CHORALE_ERR_ARGUMENT, "the carrier lacks a function");
    else
        *carrier_ref = (struct carrier_ref){.carrier = *carrier, .address = rank};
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

static chorale_status meet_at_address(struct init_task *init_task)
{
    const struct settings *settings = &init_task->comm_options.settings;
    struct seat *seat = &init_task->seat;
    chorale_status status = CHORALE_ERR_ARGUMENT;
    if (secret_is_none(&seat->unique_id.secret))
        seat->unique_id.secret = secret_from_digest(settings->secret.digest);
    /* With a malformed secret, it cannot tell the others. */
    if (!settings->secret.length || settings->secret.length >= LEAST_SECRET_BYTES)
        status =
            address_meet(settings, seat->rank, seat->size, init_task->cancel_fd, &seat->unique_id);
    return status == CHORALE_OK || init_task->status == CHORALE_OK
               ? status
               : fail(init_task->status, "%s", init_task->message);
}

static chorale_status start(struct init_task *plan, const chorale_config *config,
                            const chorale_carrier *carrier, chorale_comm **comm)
{
    /* A rank with a bad setting still shows up, so that the others do not wait for it. */
    plan->status = comm_options_read(config, NULL, &plan->comm_options);
    if (plan->status == CHORALE_OK)
        plan->status = interfaces_check(&plan->comm_options.settings);
    if (plan->status == CHORALE_OK && carrier)
        plan->status = copy_carrier(carrier, (int)plan->seat.rank, &plan->comm_options.carrier_ref);
    if (plan->status != CHORALE_OK)
        text_append(plan->message, sizeof plan->message, "%s", chorale_last_error());
    if (is_address(&plan->seat.unique_id))
        plan->find_seat = meet_at_address;
    return init_task_start(plan, comm);
}

chorale_status comm_init(const char *function, const chorale_id *id, int rank, int size,
                         const chorale_config *config, const chorale_carrier *carrier,
                         chorale_comm **comm)
{
    struct init_task plan = {0};
    chorale_status status = take_seat(function, rank, size, comm, &plan.seat);
    if (status == CHORALE_OK)
        status = read_id(function, id, &plan.seat.unique_id);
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
    struct init_task plan = {0};
    chorale_status status = take_seat(__func__, rank, size, comm, &plan.seat);
    if (status != CHORALE_OK)
        return status;
    if (!address)
        return refuse_null(__func__, "address");
    struct secret_setting given = {0};
    status = secret ? settings_read_secret("secret", secret, &given) : CHORALE_OK;
    if (status == CHORALE_OK)
        status = address_read("address", address, &plan.seat.unique_id);
    plan.seat.unique_id.secret = secret_from_digest(given.digest);
    return status == CHORALE_OK ? start(&plan, config, NULL, comm)
                                : fail(status, "%s: %s", __func__, chorale_last_error());
}
