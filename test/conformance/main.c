/* Runs the cases of cases.c on each transport that the command line names, or those of
 * rail_cases.c. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/device/open.h"
#include "test/conformance/fixture.h"
#include "transports/setup/table.h"

static const char usage[] =
    "usage: test/launch N conformance DEVICE TRANSPORT...\n"
    "       test/launch 2 conformance --rails DEVICE CASES [DEVICE CASES]...    (see "
    "test/rails_test.sh)\n"
    "  N is 2 or more. DEVICE is host or gpu, or else host memory that passes for that of a GPU:\n"
    "  mock-ordered, mock-flushed or mock-staged, whose RDMA writes are ordered, need a flush or\n"
    "  cannot reach it.\n";

static chorale_status lack_dma_buf(const struct device *device, void *memory, size_t bytes,
                                   int *fd) // NOLINT(readability-non-const-parameter)
{
    (void)device, (void)memory, (void)bytes, (void)fd;
    return fail(CHORALE_ERR_UNAVAILABLE, "a mock has no dma-buf");
}

static int run_plainly(const struct device *device, int (*run)(void *), void *argument)
{
    (void)device;
    return run(argument);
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
    mock_ops.run_as_current = run_plainly;
    *device = (struct device){.ops = &mock_ops,
                              .rdma = strcmp(kind, "mock-ordered") == 0   ? RDMA_ORDERED
                                      : strcmp(kind, "mock-flushed") == 0 ? RDMA_NEEDS_FLUSH
                                                                          : RDMA_NONE};
    setenv("CHORALE_IB_GPU_DIRECT", "on", 1);
    return device->rdma != RDMA_NONE || strcmp(kind, "mock-staged") == 0;
}

/* A mock that was quietly staged would prove nothing. */
static void expect_route(const struct fixture *fixture)
{
    if (!device_is_gpu(fixture->device) || fixture->device->context)
        return;
    const char *route = net_route(fixture->links.net);
    enum rdma_support rdma = fixture->device->rdma;
    bool flushes = rdma == RDMA_NEEDS_FLUSH ||
                   (rdma != RDMA_NONE && strcmp(fixture->transport->name, "ofi") == 0);
    expect(!strstr(route, "in GPU memory") == (rdma == RDMA_NONE) &&
               !strstr(route, "flush") == !flushes,
           "the route is \"%s\"", route);
}

static void run_case(struct fixture *fixture, const struct transport_case *test)
{
    if (test->prepare)
        test->prepare();
    if (fixture_open(fixture)) {
        expect_route(fixture);
        WITH_COUNTING(true, test->run(fixture));
        if (fixture->is_open && !case_failed())
            fixture_flush(fixture);
    }
    wait_for_ranks(MPI_COMM_WORLD);
    fixture_close(fixture);
}

static void run_cases(const char *device_name, const char *transport_name,
                      const struct transport_case *cases, const char *patterns)
{
    static struct fixture fixture;
    const struct transport_case *const tables[] = {cases, NULL};
    const struct filter filter = {.cases = patterns};
    const struct transport *chosen[MAX_TRANSPORTS + 1];
    struct device device;
    if (!open_device(device_name, &device))
        die("%s", usage);
    if (transports_parse(transport_name, "the command line", chosen) != CHORALE_OK)
        die("%s", chorale_last_error());
    fixture = (struct fixture){.transport = chosen[0], .device = &device};
    EACH_CASE (test, tables, &filter) {
        if (test->needs_network && !chosen[0]->net)
            continue;
        run_case(&fixture, test);
        case_report(MPI_COMM_WORLD, "conformance/%s/%s/%s", device_name, chosen[0]->name,
                    test->name);
    }
    device_close(&device);
}

int main(int argc, char **argv)
{
    int rank, size;
    setenv("CHORALE_TIMEOUT", "30", 0);
    mpi_driver_start(MPI_THREAD_MULTIPLE, &rank, &size);
    bool tests_rails = argc > 1 && strcmp(argv[1], "--rails") == 0;
    if (argc < 3 || size < 2 || (tests_rails && (size != 2 || argc % 2)))
        die("%s", usage);
    for (int i = 2; i < argc; i += tests_rails ? 2 : 1) {
        if (tests_rails)
            run_cases(argv[i], "ib", rail_cases, argv[i + 1]);
        else
            run_cases(argv[1], argv[i], transport_cases, NULL);
    }
    return mpi_driver_finish();
}
