/* Making communicators. */
#include <string.h>
#include <time.h>

#include "collectives/frontends/nccl/defaults.h"
#include "collectives/frontends/nccl/group.h"
#include "collectives/frontends/nccl/handles.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(chorale_id), "one id is the other");

/* The latest that this thread has made, until the thread initialises a communicator. */
static _Thread_local ncclUniqueId fresh_id;

/* Ranks that are all in this process have no use for NCCL_COMM_ID, and leave its port to others. */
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
    defaults_begin(-1, &defaults);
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
    *config = (ncclConfig_t){.blocking = unset, .maxCTAs = unset, .trafficClass = unset};
    if (!given)
        return ncclSuccess;
    if (given->size < offsetof(ncclConfig_t, blocking) || given->magic != CONFIG_MAGIC)
        return refuse(ncclInvalidArgument, "%s: start config from NCCL_CONFIG_INITIALIZER",
                      function);
    /* An older struct's size may include padding where there is a field now. */
    size_t bytes = given->version < 21700   ? offsetof(ncclConfig_t, cgaClusterSize)
                   : given->version < 22600 ? offsetof(ncclConfig_t, trafficClass)
                                            : sizeof *config;
    memcpy(config, given, given->size < bytes ? given->size : bytes);
    if (config->blocking != unset && (unsigned)config->blocking > 1)
        return refuse(ncclInvalidArgument, "%s: config.blocking is %d, but must be 0 or 1",
                      function, config->blocking);
    if (config->maxCTAs != unset && config->maxCTAs < 1)
        return refuse(ncclInvalidArgument, "%s: config.maxCTAs is %d, but must be positive",
                      function, config->maxCTAs);
    static atomic_flag has_warned = ATOMIC_FLAG_INIT;
    if (config->netName && !atomic_flag_test_and_set(&has_warned))
        chorale_log(CHORALE_LOG_WARNING, "config.netName is ignored; see CHORALE_TRANSPORT");
    return ncclSuccess;
}

/* A creation in the making. */
struct birth {
    struct defaults defaults;
    chorale_config config;
    bool is_nonblocking; /* the new communicator, as opposed to its creation */
    bool goes_on;        /* after the call has returned */
    ncclComm_t parent;
    chorale_comm *native;
};

/* As in NCCL, a variable overrides the config, and a parent decides whether the call blocks. */
static ncclResult_t begin(const char *function, ncclComm_t parent, const ncclConfig_t *given,
                          ncclComm_t *comm, struct birth *birth)
{
    *birth = (struct birth){.config = CHORALE_CONFIG_INIT, .parent = parent};
    if (!comm)
        return refuse_null(function, "the place for the new communicator");
    *comm = NULL;
    ncclConfig_t config;
    ncclResult_t result = read_config(function, given, &config);
    if (result != ncclSuccess)
        return result;
    defaults_begin(config.trafficClass, &birth->defaults);
    const int unset = NCCL_CONFIG_UNDEF_INT;
    int blocking = birth->defaults.blocking != unset ? birth->defaults.blocking : config.blocking;
    birth->is_nonblocking = blocking != unset ? !blocking : parent && parent->is_nonblocking;
    birth->goes_on = parent ? parent->is_nonblocking : birth->is_nonblocking;
    birth->config.nonblocking = birth->goes_on || (parent && !group_is_open());
    birth->config.name = config.commName;
    if (config.maxCTAs != unset && !birth->defaults.caps_blocks)
        birth->config.max_blocks = config.maxCTAs;
    return ncclSuccess;
}

/* The caller has no handle for the child yet, so aborting the parent is what ends this wait. */
static chorale_status await_child(struct birth *birth)
{
    chorale_status status;
    while ((status = chorale_comm_status(birth->native)) == CHORALE_IN_PROGRESS &&
           handle_is_live(birth->parent))
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    if (status == CHORALE_IN_PROGRESS)
        chorale_comm_revoke(birth->native);
    status = chorale_comm_device(birth->native, &(int){0}); /* fails only if the creation has */
    if (status != CHORALE_OK) {
        chorale_comm_abort(birth->native);
        birth->native = NULL;
    }
    return status;
}

static ncclResult_t finish(struct birth *birth, chorale_status status, ncclComm_t *comm)
{
    defaults_end(&birth->defaults);
    if (birth->native && birth->config.nonblocking && !birth->goes_on)
        status = await_child(birth);
    ncclResult_t result = result_of(status);
    if (birth->native)
        result = handle_make(birth->native, birth->is_nonblocking,
                             birth->goes_on ? birth->parent : NULL, comm);
    return group_note_progress(result == ncclSuccess && birth->goes_on ? ncclInProgress : result);
}

static ncclResult_t init(const char *function, ncclComm_t *comm, int size, const ncclUniqueId *id,
                         int rank, const ncclConfig_t *config, int device)
{
    struct birth birth;
    ncclResult_t result = begin(function, NULL, config, comm, &birth);
    if (result != ncclSuccess)
        return group_note_call(result);
    birth.config.device = device;
    chorale_id native_id;
    memcpy(&native_id, id, sizeof native_id);
    /* A lone rank needs no id, and PyTorch passes whatever was on its stack. */
    static const ncclUniqueId none;
    bool is_fresh = memcmp(id, &fresh_id, sizeof *id) == 0 && memcmp(id, &none, sizeof *id) != 0;
    fresh_id = none;
    chorale_status status = size == 1 && rank == 0 && !is_fresh
                                ? make_id(&birth.defaults, false, &native_id)
                                : CHORALE_OK;
    if (status == CHORALE_OK)
        status = chorale_comm_init_id(&native_id, rank, size, &birth.config, &birth.native);
    return finish(&birth, status, comm);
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

/* The first id serves all ranks, and rank i closes the i-th. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
                                      ncclUniqueId *ids, ncclConfig_t *config)
{
    if (!ids)
        return group_note_call(refuse_null(__func__, "commIds"));
    if (id_count < 1 || id_count > size)
        return group_note_call(refuse(ncclInvalidArgument, "%s: nId is %d, but there are %d ranks",
                                      __func__, id_count, size));
    if (rank > 0 && rank < id_count && memcmp(&ids[rank], ids, sizeof *ids) != 0)
        chorale_id_discard((const chorale_id *)&ids[rank]);
    return init(__func__, comm, size, ids, rank, config, CHORALE_DEVICE_AUTO);
}

static ncclResult_t check_devices(const char *function, int count, const int *devices)
{
    int gpus = 0;
    ncclResult_t result = result_of(chorale_device_count(CHORALE_DEVICE_KIND_CUDA, &gpus));
    if (result == ncclSuccess && count < 1)
        return refuse(ncclInvalidArgument, "%s: ndev is %d, but must be positive", function, count);
    for (int i = 0; i < count && result == ncclSuccess; i++) {
        int device = devices ? devices[i] : i;
        if (device < 0 || device >= gpus)
            return refuse(ncclInvalidArgument, "%s: there is no GPU %d; %d are visible", function,
                          device, gpus);
    }
    return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int count, const int *devices)
{
    ncclUniqueId id;
    if (!comms)
        return group_note_call(refuse_null(__func__, "comm"));
    ncclResult_t result = check_devices(__func__, count, devices);
    if (result == ncclSuccess)
        result = get_id(false, &id);
    if (result != ncclSuccess)
        return group_note_call(result);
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
    struct birth birth;
    ncclResult_t result = begin(__func__, parent, config, comm, &birth);
    if (result != ncclSuccess) {
        chorale_comm_decline_split(comm_native(parent), ncclGetLastError(parent));
        return group_note_call(result);
    }
    if (color == NCCL_SPLIT_NOCOLOR) { /* which leaves no child to wait for */
        color = CHORALE_SPLIT_NONE;
        birth.config.nonblocking = birth.goes_on;
    }
    return finish(&birth,
                  chorale_comm_split(comm_native(parent), color, key, &birth.config, &birth.native),
                  comm);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *comm,
                            ncclConfig_t *config, int flags)
{
    struct birth birth;
    ncclResult_t result = begin(__func__, parent, config, comm, &birth);
    if (result != ncclSuccess) {
        chorale_comm_decline_shrink(comm_native(parent), ncclGetLastError(parent));
        return group_note_call(result);
    }
    /* Callers go on to poll the parent, which must not repeat the failure that they are mending. */
    chorale_status state = chorale_comm_status(comm_native(parent));
    if (flags & NCCL_SHRINK_ABORT || (state != CHORALE_OK && state != CHORALE_IN_PROGRESS))
        ncclCommRevoke(parent, 0);
    return finish(
        &birth,
        chorale_comm_shrink(comm_native(parent), excluded, count, &birth.config, &birth.native),
        comm);
}
