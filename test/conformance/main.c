/* Checks the claims on each transport that is named. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/device/open.h"
#include "test/conformance/rig.h"
#include "test/ranks/verdict.h"
#include "test/ranks/wait.h"
#include "transports/setup/table.h"

static const char usage[] =
    "usage: test/launch N conformance DEVICE TRANSPORT...\n"
    "  N is 2 or more. DEVICE is host or gpu, or else mock-ordered or mock-flushed: host memory\n"
    "  that passes for that of a GPU, whose RDMA writes are ordered or need a flush.\n";

static chorale_status lack_dma_buf(const struct device *device, void *memory, size_t bytes,
                                   int *fd) // NOLINT(readability-non-const-parameter)
{
    (void)device, (void)memory, (void)bytes, (void)fd;
    return fail(CHORALE_ERR_UNAVAILABLE, "a mock has no dma-buf");
}

static bool open_device(const char *kind, struct device *device)
{
    static struct device_ops mock_ops;
    bool is_gpu = strcmp(kind, "gpu") == 0;
    if (device_open(is_gpu ? 0 : CHORALE_DEVICE_HOST, 0, device) != CHORALE_OK)
        die("%s", chorale_last_error());
    if (is_gpu || strcmp(kind, "host") == 0)
        return true;
    mock_ops = *device->ops;
    mock_ops.export_dma_buf = lack_dma_buf;
    *device = (struct device){.ops = &mock_ops,
                              .rdma = strcmp(kind, "mock-ordered") == 0   ? RDMA_ORDERED
                                      : strcmp(kind, "mock-flushed") == 0 ? RDMA_NEEDS_FLUSH
                                                                          : RDMA_NONE};
    setenv("CHORALE_IB_GPU_DIRECT", "on", 1);
    return device->rdma != RDMA_NONE;
}

/* A mock that was quietly staged would prove nothing. */
static void expect_route(const struct rig *rig)
{
    if (!device_is_gpu(rig->device) || rig->device->context)
        return;
    const char *route = net_route(rig->links.net);
    expect(strstr(route, "in GPU memory") &&
               !strstr(route, "flush") == (rig->device->rdma == RDMA_ORDERED),
           "the route is \"%s\"", route);
}

static bool check_claim(struct rig *rig, const struct claim *claim, const char *device_kind)
{
    if (rig_open(rig)) {
        expect_route(rig);
        claim->check(rig);
        if (rig->is_open && !verdict_failed())
            rig_flush(rig);
    }
    bool failed = any_rank(MPI_COMM_WORLD, verdict_failed());
    rig_close(rig);
    char name[256];
    snprintf(name, sizeof name, "conformance/%s/%s/%s", device_kind, rig->transport->name,
             claim->name);
    verdict_report(MPI_COMM_WORLD, name);
    return !failed;
}

int main(int argc, char **argv)
{
    static struct rig rig;
    struct device device;
    int level, size;
    setenv("CHORALE_TIMEOUT", "30", 0);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc < 3 || size < 2 || !open_device(argv[1], &device))
        die("%s", usage);
    bool ok = true;
    for (int i = 2; i < argc; i++) {
        const struct transport *chosen[MAX_TRANSPORTS + 1];
        if (transports_parse(argv[i], "the command line", chosen) != CHORALE_OK)
            die("%s", chorale_last_error());
        rig = (struct rig){.transport = chosen[0], .device = &device};
        for (const struct claim *claim = claims; claim->name; claim++)
            if (chosen[0]->net || !claim->needs_posting)
                ok &= check_claim(&rig, claim, argv[1]);
    }
    device_close(&device);
    MPI_Finalize();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
