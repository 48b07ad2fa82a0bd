#include "transports/setup/table.h"

#include <string.h>

#include "lib/parse.h"

extern const struct transport shm_transport, tcp_transport, mpi_transport;

/* A list that names a transport which this build lacks is still valid. */
#define LACKING(title, cpu, why, ...) \
    static chorale_status title##_probe(const struct device *device) \
    { \
        (void)device; \
        return fail(CHORALE_ERR_UNAVAILABLE, "this library was built without " why); \
    } \
    static const struct transport title##_transport = {.name = #title, \
                                                       .serves_cpu = (cpu), \
                                                       .serves_gpu = true, \
                                                       .probe = title##_probe, \
                                                       __VA_ARGS__}

#ifdef CHORALE_WITH_CUDA
extern const struct transport nvls_transport, cuda_ipc_transport, staged_transport,
    copy_engine_transport;
#else
LACKING(cuda_ipc, false, "CUDA");
LACKING(staged, false, "CUDA");
LACKING(nvls, false, "CUDA", .base_transport = &cuda_ipc_transport);
LACKING(copy_engine, false, "CUDA", .base_transport = &cuda_ipc_transport, .drives_streams = true);
#endif

#ifdef CHORALE_WITH_IB
extern const struct transport ib_transport;
#else
LACKING(ib, true, "the headers of rdma-core 34 or later");
#endif

#if defined(CHORALE_WITH_CUDA) && defined(CHORALE_WITH_MLX5)
extern const struct transport ibgda_transport;
#else
LACKING(ibgda, false, "CUDA, or the headers of rdma-core 34 or later", .fallback = &ib_transport);
#endif

#ifdef CHORALE_WITH_UCX
extern const struct transport ucx_transport;
#else
LACKING(ucx, true, "the headers of UCX 1.10 or later");
#endif

#ifdef CHORALE_WITH_OFI
extern const struct transport ofi_transport;
#else
LACKING(ofi, true, "the headers of libfabric 1.11 or later");
#endif

const struct transport *const transports[] = {
    &nvls_transport,   &cuda_ipc_transport, &copy_engine_transport, &shm_transport,
    &staged_transport, &ofi_transport,      &ibgda_transport,       &ib_transport,
    &ucx_transport,    &tcp_transport,      &mpi_transport,         NULL};

_Static_assert(LENGTH(transports) <= MAX_TRANSPORTS + 1, "every transport can be chosen");

const char *chorale_transport_name(int index)
{
    return index >= 0 && (size_t)index < LENGTH(transports) - 1 ? transports[index]->name : NULL;
}

static chorale_status refuse(const char *source, const char *name)
{
    char known[128] = "";
    for (size_t i = 0; transports[i]; i++)
        text_append(known, sizeof known, "%s%s", i ? ", " : "", transports[i]->name);
    return fail(CHORALE_ERR_ARGUMENT, "%s names \"%s\", which is not a transport; there are: %s",
                source, name, known);
}

static void choose(const struct transport *transport, const struct transport **chosen)
{
    while (*chosen && *chosen != transport)
        chosen++;
    *chosen = transport;
}

static bool is_default(const struct transport *transport, const char *exclusions)
{
    const struct transport *linker =
        transport->base_transport ? transport->base_transport : transport;
    return (!transport->base_transport || transport->drives_streams) && !transport->fallback &&
           !(exclusions && (parse_list_has(exclusions, transport->name) ||
                            parse_list_has(exclusions, linker->name)));
}

chorale_status transports_parse(const char *list, const char *source,
                                const struct transport *chosen[MAX_TRANSPORTS + 1])
{
    memset(chosen, 0, (MAX_TRANSPORTS + 1) * sizeof *chosen);
    const char *exclusions = parse_filter_exclusions(list);
    list = exclusions ? exclusions : list;
    for (char name[FILTER_BYTES]; parse_next_item(&list, name, sizeof name);) {
        size_t known = 0;
        while (transports[known] && !parse_is_word(name, transports[known]->name))
            known++;
        if (!transports[known])
            return refuse(source, name);
        choose(transports[known], chosen);
        if (transports[known]->base_transport)
            choose(transports[known]->base_transport, chosen);
        if (transports[known]->fallback)
            choose(transports[known]->fallback, chosen);
    }
    if (chosen[0] && !exclusions)
        return CHORALE_OK;
    size_t count = 0;
    for (size_t i = 0; transports[i]; i++)
        if (is_default(transports[i], exclusions))
            chosen[count++] = transports[i];
    memset(chosen + count, 0, (MAX_TRANSPORTS + 1 - count) * sizeof *chosen);
    return count ? CHORALE_OK : fail(CHORALE_ERR_ARGUMENT, "%s leaves out every transport", source);
}

void transports_add_multicast(const struct transport *chosen[MAX_TRANSPORTS + 1])
{
    for (size_t i = 0; chosen[i]; i++)
        if (chosen[i] == nvls_transport.base_transport)
            choose(&nvls_transport, chosen);
}
