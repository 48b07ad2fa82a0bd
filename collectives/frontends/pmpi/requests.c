#include "collectives/frontends/pmpi/requests.h"

#include <search.h>
#include <stdlib.h>

#include "collectives/frontends/pmpi/interpose.h"
#include "collectives/frontends/pmpi/native_call.h"
#include "collectives/frontends/pmpi/process.h"
#include "collectives/frontends/pmpi/usage.h"

#define MAX_SPARES 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_handle;        /* a tree of the open requests and the spare ones */
static struct request *latest; /* of those, the last to be reused, or NULL */
static STAILQ_HEAD(, request) spares = STAILQ_HEAD_INITIALIZER(spares);
static size_t spare_count;
static atomic_uint open_count;

static void lock_tree(void)
{
    if (process.thread_level == MPI_THREAD_MULTIPLE)
        pthread_mutex_lock(&lock);
}

static void unlock_tree(void)
{
    if (process.thread_level == MPI_THREAD_MULTIPLE)
        pthread_mutex_unlock(&lock);
}

static int compare_handles(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t) * (const MPI_Request *)a;
    uintptr_t second = (uintptr_t) * (const MPI_Request *)b;
    return (first > second) - (first < second);
}

static int describe_status(void *unused, MPI_Status *status)
{
    (void)unused;
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    PMPI_Status_set_cancelled(status, false);
    return PMPI_Status_set_elements(status, MPI_BYTE, 0);
}

static int free_nothing(void *unused)
{
    (void)unused;
    return MPI_SUCCESS;
}

/* A collective cannot be cancelled. */
static int refuse_cancel(void *unused, int is_complete)
{
    (void)unused, (void)is_complete;
    return MPI_ERR_REQUEST;
}

static bool list(struct request *request)
{
    lock_tree();
    bool is_listed = tsearch(request, &by_handle, compare_handles);
    unlock_tree();
    return is_listed;
}

/* Before MPI may reuse its handle. */
static void unlist(const struct request *request)
{
    lock_tree();
    tdelete(request, &by_handle, compare_handles);
    latest = latest == request ? NULL : latest;
    unlock_tree();
}

ALWAYS_INLINE struct request *take_spare(void)
{
    lock_tree();
    struct request *request = latest = STAILQ_FIRST(&spares);
    if (request) {
        STAILQ_REMOVE_HEAD(&spares, link);
        spare_count--;
    }
    unlock_tree();
    return request;
}

static void destroy(struct request *request)
{
    unlist(request);
    PMPI_Grequest_complete(request->handle);
    PMPI_Request_free(&request->handle);
    free(request);
}

struct request *request_take(void)
{
    struct request *request = take_spare();
    if (request || !(request = malloc(sizeof *request)))
        return request;
    if (PMPI_Grequest_start(describe_status, free_nothing, refuse_cancel, NULL, &request->handle))
        free(request);
    else if (!list(request))
        destroy(request);
    else
        return request;
    return NULL;
}

void request_open(struct request *request, struct comm *comm, MPI_Request *handle)
{
    request->comm = comm;
    request->native = NULL;
    request->error = MPI_SUCCESS;
    process_count(&comm->references, 1);
    process_count(&open_count, 1);
    *handle = request->handle;
}

chorale_status request_open_posted(enum collective collective, chorale_request *native,
                                   struct comm *comm, MPI_Request *handle)
{
    struct request *request = request_take();
    if (!request) {
        chorale_log(CHORALE_LOG_WARNING, NO_REQUEST_MESSAGE);
        chorale_comm_revoke(comm->peers->host);
        chorale_request_wait(&native);
        return chorale_error_set(CHORALE_ERR_SYSTEM, NO_REQUEST_MESSAGE);
    }
    operation_init(collective, &request->operation);
    request_open(request, comm, handle);
    request->native = native;
    return CHORALE_OK;
}

void request_give_back(struct request *request)
{
    lock_tree();
    bool is_kept = spare_count < MAX_SPARES;
    if (is_kept) {
        STAILQ_INSERT_HEAD(&spares, request, link);
        spare_count++;
    }
    unlock_tree();
    if (!is_kept)
        destroy(request);
}

void requests_close(void)
{
    for (struct request *request; (request = take_spare());)
        destroy(request);
}

ALWAYS_INLINE struct request *find(const MPI_Request *handle)
{
    lock_tree();
    struct request *const *node =
        latest && latest->handle == *handle ? &latest : tfind(handle, &by_handle, compare_handles);
    struct request *request = node ? *node : NULL;
    unlock_tree();
    return request;
}

ALWAYS_INLINE chorale_status advance(struct request *request, bool blocks)
{
    chorale_status status =
        request->comm->phase == COMM_READY ? CHORALE_OK : comm_await_start(request->comm, blocks);
    if (status != CHORALE_OK)
        return status;
    if (!request->native)
        return chorale_comm_status(request->comm->peers->host);
    return (blocks ? chorale_request_wait : chorale_request_test)(&request->native);
}

ALWAYS_INLINE void release(struct request *request, void (*end)(struct request *))
{
    struct comm *comm = request->comm;
    end(request);
    process_count(&open_count, -1);
    comm_unref(comm);
}

/* For one whose handle has gone to MPI. */
static void forget(struct request *request)
{
    free(request);
}

/* Returns whether the request is over. */
ALWAYS_INLINE bool finish(struct request *request, bool blocks)
{
    const uint64_t start_ns = usage_start();
    const enum collective collective = request->operation.collective;
    chorale_status status = advance(request, blocks);
    if (status != CHORALE_IN_PROGRESS &&
        (status = operation_finish(&request->operation, status)) != CHORALE_OK)
        request->error =
            comm_fail(request->comm, collective_traits[collective].names[true], status);
    if (start_ns)
        usage_add_completion(collective, start_ns);
    return status != CHORALE_IN_PROGRESS;
}

/* One wait or test. MPI would give a generalized request's error to the wrong handler, so it sees
 * none. */
struct completion {
    int count;
    MPI_Request *handles;

    /* For a function that gives several statuses, and may give them only for some `indices`. */
    bool has_statuses;
    MPI_Status *statuses;
    const int *indices, *index_count;

    bool takes_null; /* in place of a request that is over */
    STAILQ_HEAD(, request) failed;
};

/* Comes before MPI's own function. Returns whether any of the requests is still open. */
ALWAYS_INLINE bool begin(struct completion *completion, bool blocks)
{
    bool has_open = false;
    STAILQ_INIT(&completion->failed);
    for (int i = 0; completion->handles && i < completion->count && open_count; i++) {
        struct request *request = find(&completion->handles[i]);
        if (!request)
            continue;
        const bool had_failed = request->error;
        if (!had_failed && !finish(request, blocks)) {
            has_open = true;
            continue;
        }
        if (!request->error && completion->takes_null) {
            completion->handles[i] = MPI_REQUEST_NULL;
            release(request, request_give_back);
            continue;
        }
        unlist(request);
        if (!had_failed)
            PMPI_Grequest_complete(request->handle);
        request->index = i;
        if (request->error)
            STAILQ_INSERT_TAIL(&completion->failed, request, link);
        else
            release(request, forget);
    }
    return has_open;
}

/* MPI has set the statuses' errors only if `result` says so. */
static void set_status(const struct completion *completion, const struct request *failed,
                       int result)
{
    int count = completion->indices ? *completion->index_count : completion->count;
    for (int i = 0; completion->statuses != MPI_STATUSES_IGNORE && i < count; i++) {
        if ((completion->indices ? completion->indices[i] : i) == failed->index)
            completion->statuses[i].MPI_ERROR = failed->error;
        else if (result == MPI_SUCCESS)
            completion->statuses[i].MPI_ERROR = MPI_SUCCESS;
    }
}

/* Adds to MPI's result the failures of the requests that it has taken. */
ALWAYS_INLINE int end(struct completion *completion, int result)
{
    for (struct request *request; (request = STAILQ_FIRST(&completion->failed));) {
        STAILQ_REMOVE_HEAD(&completion->failed, link);
        if (completion->handles[request->index] != MPI_REQUEST_NULL && list(request))
            continue;
        if (completion->has_statuses)
            set_status(completion, request, result);
        result = completion->has_statuses ? MPI_ERR_IN_STATUS : request->error;
        process_raise(request->comm->handle, request->error);
        release(request, forget);
    }
    return result;
}

/* The last arguments are the fields of its completion, for which it gets its own code. */
#define COMPLETING(name, blocks, parameters, arguments, ...) \
    INTERPOSE(name) parameters \
    { \
        struct completion completion = {__VA_ARGS__}; \
        begin(&completion, blocks); \
        return end(&completion, NEXT(name) arguments); \
    }

/* clang-format off */
COMPLETING(Waitall, true, (int count, MPI_Request all[], MPI_Status *statuses),
           (count, all, statuses), count, all, true, statuses, .takes_null = true)
COMPLETING(Test, false, (MPI_Request *request, int *flag, MPI_Status *status),
           (request, flag, status), 1, request, .takes_null = true)
COMPLETING(Testall, false, (int count, MPI_Request all[], int *flag, MPI_Status *statuses),
           (count, all, flag, statuses), count, all, true, .statuses = statuses)
COMPLETING(Testany, false,
           (int count, MPI_Request all[], int *index, int *flag, MPI_Status *status),
           (count, all, index, flag, status), count, .handles = all)
COMPLETING(Testsome, false,
           (int count, MPI_Request all[], int *over, int indices[], MPI_Status *statuses),
           (count, all, over, indices, statuses), count, all, true, statuses, indices,
           .index_count = over)
COMPLETING(Request_get_status, false, (MPI_Request request, int *flag, MPI_Status *status),
           (request, flag, status), 1, .handles = &request)
/* clang-format on */

INTERPOSE(Wait)(MPI_Request *request, MPI_Status *status)
{
    struct completion completion = {1, request, .takes_null = true};
    begin(&completion, true);
    if (request && *request == MPI_REQUEST_NULL && status == MPI_STATUS_IGNORE)
        return MPI_SUCCESS; /* MPI would have nothing to do */
    return end(&completion, NEXT(Wait)(request, status));
}

INTERPOSE(Waitany)(int count, MPI_Request all[], int *index, MPI_Status *status)
{
    struct completion completion = {count, .handles = all};
    while (begin(&completion, false)) {
        int is_over = false;
        int result = end(&completion, NEXT(Testany)(count, all, index, &is_over, status));
        if (is_over || result != MPI_SUCCESS)
            return result;
    }
    return end(&completion, NEXT(Waitany)(count, all, index, status));
}

INTERPOSE(Waitsome)(int count, MPI_Request all[], int *over, int indices[], MPI_Status *statuses)
{
    struct completion completion = {count, all, true, statuses, indices, .index_count = over};
    while (begin(&completion, false)) {
        int result = end(&completion, NEXT(Testsome)(count, all, over, indices, statuses));
        if (result != MPI_SUCCESS || *over)
            return result;
    }
    return end(&completion, NEXT(Waitsome)(count, all, over, indices, statuses));
}
