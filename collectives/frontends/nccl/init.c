/* The calls that make unique ids and communicators. */
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "collectives/frontends/nccl/defaults.h"
#include "collectives/frontends/nccl/group.h"
#include "collectives/frontends/nccl/handles.h"
#include "collectives/frontends/nccl/newer_abi.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(chorale_id), "an ncclUniqueId holds a chorale_id");

/* The last id that this thread has made. Initialising a communicator clears it. */
static _Thread_local ncclUniqueId fresh_id;

/* If all ranks are in this process, NCCL_COMM_ID is only checked, so that its port stays free. */
static chorale_status make_id(const struct defaults *defaults, bool is_for_others, chorale_id *id)
{
    const struct variable *address = defaults->comm_id;
    chorale_status status =
        address ? chorale_id_from_address(address->value, address->label, id) : CHORALE_OK;
    return status != CHORALE_OK || (address && is_for_others) ? status : chorale_id_create(id);
}

static ncclResult_t get_id(bool is_for_others, ncclUniqueId *id)
{
    struct defaults defaults;
    defaults_begin(NULL, &defaults);
    chorale_status status = make_id(&defaults, is_for_others, (chorale_id *)id);
    if (status == CHORALE_OK && !(defaults.comm_id && is_for_others))
        fresh_id = *id;
    defaults_end(&defaults);
    return result_of(status);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
    return get_id(true, id);
}

/* Fields that the caller's struct lacks are left unset. */
static ncclResult_t read_config(const char *function, const ncclConfig_t *given,
                                ncclConfig_t *config)
{
    const int unset = NCCL_CONFIG_UNDEF_INT;
    *config = (ncclConfig_t){.blocking = unset,
                             .cgaClusterSize = unset,
                             .minCTAs = unset,
                             .maxCTAs = unset,
                             .splitShare = unset,
                             .trafficClass = unset};
    if (!given)
        return ncclSuccess;
    if (given->size < offsetof(ncclConfig_t, blocking) || given->magic != CONFIG_MAGIC)
        return result_fail(ncclInvalidArgument, "%s: start config from NCCL_CONFIG_INITIALIZER",
                           function);
    /* An older struct's size may include padding where there is a field now. */
    size_t bytes = given->version < 21700   ? offsetof(ncclConfig_t, cgaClusterSize)
                   : given->version < 22600 ? offsetof(ncclConfig_t, trafficClass)
                                            : sizeof *config;
    memcpy(config, given, given->size < bytes ? given->size : bytes);
    if (config->blocking != unset && (unsigned)config->blocking > 1)
        return result_fail(ncclInvalidArgument, "%s: config.blocking is %d, but must be 0 or 1",
                           function, config->blocking);
    if (config->maxCTAs != unset && config->maxCTAs < 1)
        return result_fail(ncclInvalidArgument, "%s: config.maxCTAs is %d, but must be positive",
                           function, config->maxCTAs);
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (config->netName && !defaults_name_sockets(config->netName) &&
        !atomic_flag_test_and_set(&has_warned))
        chorale_log(CHORALE_LOG_WARNING, "config.netName is ignored; see CHORALE_TRANSPORT");
    return ncclSuccess;
}

/* With NCCL's names for the fields, which scripts look for in its log. */
static void log_config(const ncclConfig_t *config, const struct defaults *defaults)
{
    const struct {
        const char *name;
        int value;
        bool is_ignored;
    } fields[] = {{"Max CTAs", config->maxCTAs, defaults->caps_blocks},
                  {"Min CTAs", config->minCTAs, true},
                  {"CGA cluster size", config->cgaClusterSize, true},
                  {"Split share", config->splitShare, true}};
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++) {
        if (fields[i].value == NCCL_CONFIG_UNDEF_INT)
            continue;
        char line[80];
        snprintf(line, sizeof line, "the config's %s is %d%s", fields[i].name, fields[i].value,
                 fields[i].is_ignored ? ", which is ignored" : "");
        chorale_log(CHORALE_LOG_INFO, line);
    }
}

/* The state of one call that creates a communicator, from begin() to finish(). */
struct pending_init {
    struct defaults defaults;
    chorale_config config;
    bool is_nonblocking; /* the new communicator's mode */
    bool in_background;  /* the creation continues after the call has returned */
    ncclComm_t parent;
    chorale_comm *native;
};

/* As in NCCL, a variable overrides the config, and a parent decides whether the call blocks. */
static ncclResult_t begin(const char *function, ncclComm_t parent, const ncclConfig_t *given,
                          ncclComm_t *comm, struct pending_init *pending)
{
    *pending = (struct pending_init){.config = CHORALE_CONFIG_INIT, .parent = parent};
    if (!comm)
        return result_fail_null(function, "the place for the new communicator");
    *comm = NULL;
    ncclConfig_t config;
    ncclResult_t result = read_config(function, given, &config);
    if (result != ncclSuccess)
        return result;
    defaults_begin(&config, &pending->defaults);
    log_config(&config, &pending->defaults);
    if (!parent && pending->defaults.keeps_to_sockets)
        chorale_log(CHORALE_LOG_INFO, "Using network Socket, unless CHORALE_TRANSPORT is set");
    const int unset = NCCL_CONFIG_UNDEF_INT;
    int blocking =
        pending->defaults.blocking != unset ? pending->defaults.blocking : config.blocking;
    pending->is_nonblocking = blocking != unset ? !blocking : parent && parent->is_nonblocking;
    pending->in_background = parent ? parent->is_nonblocking : pending->is_nonblocking;
    pending->config.nonblocking = pending->in_background || (parent && !group_is_open());
    pending->config.name = config.commName;
    if (config.maxCTAs != unset && !pending->defaults.caps_blocks)
        pending->config.max_blocks = config.maxCTAs;
    return ncclSuccess;
}

/* The caller has no handle for the child yet, so aborting the parent is what ends this wait. */
static chorale_status await_child(struct pending_init *pending)
{
    chorale_status status;
    while ((status = chorale_comm_status(pending->native)) == CHORALE_IN_PROGRESS &&
           handle_is_live(pending->parent))
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    if (status == CHORALE_IN_PROGRESS)
        chorale_comm_revoke(pending->native);
    status = chorale_comm_device(pending->native, &(int){0}); /* fails only if the creation has */
    if (status != CHORALE_OK) {
        chorale_comm_abort(pending->native);
        pending->native = NULL;
    }
    return status;
}

static ncclResult_t finish(struct pending_init *pending, chorale_status status, ncclComm_t *comm)
{
    defaults_end(&pending->defaults);
    if (pending->native && pending->config.nonblocking && !pending->in_background)
        status = await_child(pending);
    ncclResult_t result = result_of(status);
    if (pending->native)
        result = handle_make(pending->native, pending->is_nonblocking,
                             pending->in_background ? pending->parent : NULL, comm);
    return group_record_progress(result == ncclSuccess && pending->in_background ? ncclInProgress
                                                                                 : result);
}

static ncclResult_t init(const char *function, ncclComm_t *comm, int size, const ncclUniqueId *id,
                         int rank, const ncclConfig_t *config, int device)
{
    struct pending_init pending;
    ncclResult_t result = begin(function, NULL, config, comm, &pending);
    if (result != ncclSuccess)
        return group_record(result);
    pending.config.device = device;
    chorale_id native_id;
    memcpy(&native_id, id, sizeof native_id);
    /* For a communicator of one rank, PyTorch passes an uninitialised id. So make a new one, unless
     * this thread has just made the one that was passed. */
    static const ncclUniqueId none;
    bool is_fresh = memcmp(id, &fresh_id, sizeof *id) == 0 && memcmp(id, &none, sizeof *id) != 0;
    fresh_id = none;
    chorale_status status = size == 1 && rank == 0 && !is_fresh
                                ? make_id(&pending.defaults, false, &native_id)
                                : CHORALE_OK;
    if (status == CHORALE_OK)
        status = chorale_comm_init_id(&native_id, rank, size, &pending.config, &pending.native);
    return finish(&pending, status, comm);
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
    return init(__func__, comm, size, &id, rank, NULL, CHORALE_DEVICE_AUTO);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t *config)
{
    return init(__func__, comm, size, &id, rank, config, CHORALE_DEVICE_AUTO);
}

/* All ranks use the first id. Rank i discards the i-th, which ends its rendezvous server. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    if (!ids)
        return group_record(result_fail_null(__func__, "commIds"));
    if (id_count < 1 || id_count > size)
        return group_record(result_fail(ncclInvalidArgument,
                                        "%s: nId is %d, but there are %d ranks", __func__, id_count,
                                        size));
    if (rank > 0 && rank < id_count && memcmp(&ids[rank], ids, sizeof *ids) != 0)
        chorale_id_discard((const chorale_id *)&ids[rank]);
    return init(__func__, comm, size, ids, rank, config, CHORALE_DEVICE_AUTO);
}

static ncclResult_t check_devices(const char *function, int count, const int *devices)
{
    int gpus = 0;
    ncclResult_t result = result_of(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus));
    if (result == ncclSuccess && count < 1)
        return result_fail(ncclInvalidArgument, "%s: ndev is %d, but must be positive", function,
                           count);
    for (int i = 0; i < count && result == ncclSuccess; i++) {
        int device = devices ? devices[i] : i;
        if (device < 0 || device >= gpus)
            return result_fail(ncclInvalidArgument, "%s: there is no GPU %d; %d are visible",
                               function, device, gpus);
    }
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices)
{
    ncclUniqueId id;
    if (!comms)
        return group_record(result_fail_null(__func__, "comm"));
    ncclResult_t result = check_devices(__func__, count, devices);
    if (result == ncclSuccess)
        result = get_id(false, &id);
    if (result != ncclSuccess)
        return group_record(result);
    int begun = 0;
    ncclGroupStart();
    for (; begun < count && result == ncclSuccess; begun++)
        result = init(__func__, &comms[begun], count, &id, begun, NULL,
                      devices ? devices[begun] : begun);
    result = ncclGroupEnd();
    for (int i = 0; i < count && result != ncclSuccess && result != ncclInProgress; i++) {
        ncclCommAbort(i < begun ? comms[i] : NULL);
        comms[i] = NULL;
    }
    return result;
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *comm,
                           ncclConfig_t *config)
{
    struct pending_init pending;
    ncclResult_t result = begin(__func__, parent, config, comm, &pending);
    if (result != ncclSuccess) {
        chorale_comm_decline_split(comm_native(parent), ncclGetLastError(parent));
        return group_record(result);
    }
    if (color == NCCL_SPLIT_NOCOLOR) { /* there will be no child to wait for */
        color = CHORALE_SPLIT_NONE;
        pending.config.nonblocking = pending.in_background;
    }
    return finish(
        &pending,
        chorale_comm_split(comm_native(parent), color, key, &pending.config, &pending.native),
        comm);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *comm,
                            ncclConfig_t *config, int flags)
{
    struct pending_init pending;
    ncclResult_t result = begin(__func__, parent, config, comm, &pending);
    if (result != ncclSuccess) {
        chorale_comm_decline_shrink(comm_native(parent), ncclGetLastError(parent));
        return group_record(result);
    }
    /* Callers then poll the parent. Revoking it hides the failure that they are recovering from. */
    chorale_status state = chorale_comm_status(comm_native(parent));
    if (flags & NCCL_SHRINK_ABORT || (state != CHORALE_OK && state != CHORALE_IN_PROGRESS))
        ncclCommRevoke(parent, 0);
    return finish(
        &pending,
        chorale_comm_shrink(comm_native(parent), excluded, count, &pending.config, &pending.native),
        comm);
}

/* The caller need not pass the id to its own ncclCommGrow(), so the handle keeps it. */
ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId *id)
{
    if (!comm || !id)
        return result_fail_null(__func__, comm ? "uniqueId" : "comm");
    if (comm->has_grow_id)
        chorale_id_discard(&comm->grow_id);
    ncclResult_t result = get_id(false, id);
    memcpy(&comm->grow_id, id, sizeof *id);
    comm->has_grow_id = result == ncclSuccess;
    return result;
}

ncclResult_t ncclCommGrow(ncclComm_t parent, int size, const ncclUniqueId *id, int rank,
                          ncclComm_t *comm, ncclConfig_t *config)
{
    if (!parent)
        return id ? init(__func__, comm, size, id, rank, config, CHORALE_DEVICE_AUTO)
                  : group_record(result_fail_null(__func__, "a new rank's uniqueId"));
    const chorale_id *known = parent->has_grow_id ? &parent->grow_id : (const chorale_id *)id;
    parent->has_grow_id = false;
    struct pending_init pending;
    ncclResult_t result =
        rank == -1 ? begin(__func__, parent, config, comm, &pending)
                   : result_fail(ncclInvalidArgument,
                                 "%s: rank is %d, but an existing rank gives -1", __func__, rank);
    if (result != ncclSuccess) {
        chorale_comm_decline_split(parent->native, ncclGetLastError(parent));
        if (known)
            chorale_id_discard(known);
        return group_record(result);
    }
    return finish(&pending,
                  chorale_comm_grow(parent->native, known, size, &pending.config, &pending.native),
                  comm);
}

/* Going on would let a caller believe that its traffic is encrypted. */
ncclResult_t ncclSetEncryption(const ncclEncryptionConfig_t *config)
{
    if (!config || config->size < sizeof *config || config->magic != CONFIG_MAGIC)
        return result_fail(ncclInvalidArgument,
                           "%s: start config from NCCL_ENCRYPTION_CONFIG_INITIALIZER", __func__);
    return config->mode == NCCL_ENCRYPTION_MODE_NONE
               ? ncclSuccess
               : result_fail(ncclInvalidUsage, "%s: Chorale does not encrypt its traffic",
                             __func__);
}
