#include "test/driver/launches.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>

#include <chorale/device/detail/window.h>

#include "test/driver/switch.h"
#include "test/kernels/emulator.h"

struct launch {
    struct grid *grid;
    bool may_start_early;
    STAILQ_ENTRY(launch) link;
};

struct stream {
    CUstream handle;
    STAILQ_HEAD(, launch) launches;
    uint64_t launched, finished;
    bool is_paused;
    int steps_to_skip;
    char names[1024];
    size_t names_length;
    void *latest_argument;
    SLIST_ENTRY(stream) link;
};

struct event {
    CUevent handle;
    const struct stream *stream;
    uint64_t launched; /* on that stream, before the record */
    SLIST_ENTRY(event) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* over both lists */
static SLIST_HEAD(, stream) streams;
static SLIST_HEAD(, event) events;

static void *allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        abort();
    return memory;
}

static struct stream *find_stream(CUstream handle)
{
    struct stream *stream;
    for (stream = SLIST_FIRST(&streams); stream; stream = SLIST_NEXT(stream, link))
        if (stream->handle == handle)
            return stream;
    stream = allocate(sizeof *stream);
    stream->handle = handle;
    STAILQ_INIT(&stream->launches);
    SLIST_INSERT_HEAD(&streams, stream, link);
    return stream;
}

static struct event *find_event(CUevent handle)
{
    struct event *event;
    for (event = SLIST_FIRST(&events); event; event = SLIST_NEXT(event, link))
        if (event->handle == handle)
            return event;
    event = allocate(sizeof *event);
    event->handle = handle;
    SLIST_INSERT_HEAD(&events, event, link);
    return event;
}

static void step_stream(struct stream *stream)
{
    struct launch *first = STAILQ_FIRST(&stream->launches);
    for (struct launch *ahead = first, *next; (next = STAILQ_NEXT(ahead, link)); ahead = next) {
        if (!next->may_start_early || !grid_lets_next_start(ahead->grid))
            break;
        grid_step(next->grid, true);
    }
    if (!grid_step(first->grid, false))
        return;
    STAILQ_REMOVE_HEAD(&stream->launches, link);
    stream->finished++;
    grid_destroy(first->grid);
    free(first);
}

/* Now and then a stream stops for a while, so that its peers get as far ahead as they can. */
void launches_step(void)
{
    static unsigned seed;
    pthread_mutex_lock(&lock);
    for (struct stream *stream = SLIST_FIRST(&streams); stream; stream = SLIST_NEXT(stream, link)) {
        if (STAILQ_EMPTY(&stream->launches) || stream->is_paused || stream->steps_to_skip-- > 0)
            continue;
        stream->steps_to_skip = rand_r(&seed) % 256 ? 0 : rand_r(&seed) % 64;
        step_stream(stream);
    }
    pthread_mutex_unlock(&lock);
}

void launches_pause(CUstream handle, bool is_paused)
{
    pthread_mutex_lock(&lock);
    find_stream(handle)->is_paused = is_paused;
    pthread_mutex_unlock(&lock);
}

bool launches_are_pending(CUstream handle)
{
    pthread_mutex_lock(&lock);
    bool are_pending = !STAILQ_EMPTY(&find_stream(handle)->launches);
    pthread_mutex_unlock(&lock);
    return are_pending;
}

const char *launches_take_names(CUstream handle)
{
    pthread_mutex_lock(&lock);
    struct stream *stream = find_stream(handle);
    const char *names = stream->names_length ? stream->names + strlen(" ") : "";
    stream->names_length = 0;
    pthread_mutex_unlock(&lock);
    return names;
}

const void *launches_latest_argument(CUstream handle)
{
    pthread_mutex_lock(&lock);
    const void *argument = find_stream(handle)->latest_argument;
    pthread_mutex_unlock(&lock);
    return argument;
}

static void note_name(struct stream *stream, const char *name)
{
    char *end = stream->names + stream->names_length;
    snprintf(end, sizeof stream->names - stream->names_length, " %s", name + strlen("chorale_"));
    stream->names_length += strlen(end);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    *function = (CUfunction)host_kernel_find(name);
    return *function               ? CUDA_SUCCESS
           : strstr(name, "trial") ? BELOW(cuModuleGetFunction)(function, module, name)
                                   : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    const struct host_kernel *kernel = host_kernel_of(function);
    if (!kernel)
        return BELOW(cuLaunchKernelEx)(config, function, arguments, extra);
    if (!config->hStream || mock_check_stream(__func__, config->hStream) != CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_HANDLE;
    struct grid *grid = grid_create(kernel, config->gridDimX, config->blockDimX, arguments);
    if (!grid)
        return CUDA_ERROR_INVALID_VALUE;
    struct launch *launch = allocate(sizeof *launch);
    launch->grid = grid;
    for (unsigned i = 0; i < config->numAttrs; i++)
        if (config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch->may_start_early = config->attrs[i].value.programmaticStreamSerializationAllowed;
    pthread_mutex_lock(&lock);
    struct stream *stream = find_stream(config->hStream);
    STAILQ_INSERT_TAIL(&stream->launches, launch, link);
    stream->launched++;
    note_name(stream, kernel->name);
    free(stream->latest_argument);
    stream->latest_argument =
        memcpy(allocate(kernel->argument_bytes[0]), arguments[0], kernel->argument_bytes[0]);
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    while (launches_are_pending(stream))
        launches_step();
    return BELOW(cuStreamSynchronize)(stream);
}

CUresult cuEventRecord(CUevent handle, CUstream stream)
{
    pthread_mutex_lock(&lock);
    struct event *event = find_event(handle);
    event->stream = find_stream(stream);
    event->launched = event->stream->launched;
    pthread_mutex_unlock(&lock);
    return BELOW(cuEventRecord)(handle, stream);
}

static bool is_pending(CUevent handle)
{
    pthread_mutex_lock(&lock);
    const struct event *event = find_event(handle);
    bool is = event->stream && event->stream->finished < event->launched;
    pthread_mutex_unlock(&lock);
    return is;
}

CUresult cuEventQuery(CUevent event)
{
    if (!is_pending(event))
        return CUDA_SUCCESS;
    launches_step();
    return CUDA_ERROR_NOT_READY;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    return is_pending(event) ? CUDA_ERROR_NOT_SUPPORTED
                             : BELOW(cuStreamWaitEvent)(stream, event, flags);
}

/* The mock driver's own device memory is unreadable. */
CUresult cuMemAlloc(CUdeviceptr *base, size_t bytes)
{
    return cuMemAllocManaged(base, bytes, CU_MEM_ATTACH_GLOBAL);
}

CUresult cuMemMap(CUdeviceptr base, size_t bytes, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    if (mmap(chorale_address(base), bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
             (int)handle, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    return BELOW(cuMemMap)(base, bytes, offset, handle, flags);
}
