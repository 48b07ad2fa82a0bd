/* A caller's config of any size, with its list of transports. */
#include <stdlib.h>
#include <string.h>

#include "collectives/comm/config.h"
#include "lib/parse.h"
#include "test/fuzz/fixture.h"
#include "transports/setup/table.h"

static void check_transports(const struct comm_options *comm_options)
{
    const char *list = comm_options->settings.transports;
    const char *exclusions = parse_filter_exclusions(list);
    bool names_none = !list[strspn(list, ", \t\r\n")];
    for (size_t known = 0; transports[known]; known++) {
        int times = 0;
        for (size_t i = 0; comm_options->transports[i]; i++)
            times += comm_options->transports[i] == transports[known];
        const char *name = transports[known]->name;
        bool lacks_links = strcmp(name, "copy_engine") == 0 && exclusions &&
                           parse_list_has(exclusions, "cuda_ipc");
        bool is_default = strcmp(name, "nvls") != 0 && strcmp(name, "ibgda") != 0 && !lacks_links;
        bool is_brought = strcmp(name, "cuda_ipc") == 0 &&
                          (parse_list_has(list, "nvls") || parse_list_has(list, "copy_engine"));
        is_brought |= strcmp(name, "ib") == 0 && parse_list_has(list, "ibgda");
        require(times == (exclusions   ? is_default && !parse_list_has(exclusions, name)
                          : names_none ? is_default
                                       : is_brought || parse_list_has(list, name)));
    }
}

void fuzz(void)
{
    char *list = take_text();
    chorale_config config = {.size = sizeof config + (size_t)(int8_t)take_byte()};
    config.device = (int)take_number(0);
    config.max_blocks = (int)take_number(0);
    config.on_error = (chorale_on_error)take_number(0);
    config.reserved = (int)take_number(0);
    take_bytes(&config.timeout_s, sizeof config.timeout_s);
    char *name = take_text();
    config.name = *name ? name : NULL;
    config.transports = *list ? list : NULL;

    /* No more memory than it claims to have, unless the claim is absurd. */
    size_t bytes = clamp_u64(config.size, sizeof config.size, 2 * KIB);
    chorale_config *given = allocate(bytes);
    take_bytes(given, bytes);
    memcpy(given, &config, min_u64(bytes, sizeof config));

    struct comm_options inherited = {.settings = {.timeout_ns = SECOND, .max_blocks = 1}},
                        comm_options;
    if (comm_options_read(given, &inherited, &comm_options) == CHORALE_OK) {
        require(comm_options.device >= CHORALE_DEVICE_HOST);
        require(comm_options.settings.max_blocks >= 1 &&
                comm_options.settings.max_blocks <= INT32_MAX);
        require(comm_options.settings.timeout_ns == NEVER ||
                comm_options.settings.timeout_ns - 1 < NEVER / 2);
        require(memchr(comm_options.name, 0, sizeof comm_options.name));
        check_transports(&comm_options);
    }
    free(given);
    free(name);
    free(list);
}
