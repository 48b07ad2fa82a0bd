/* chorale-info: the machine, devices, transports and settings that a communicator made here would
 * see. */
#include <stdio.h>
#include <string.h>

#include "collectives/comm/config.h"
#include "lib/device/open.h"
#include "perf/info/machine.h"
#include "transports/setup/table.h"

static void print_transports(const struct device *device)
{
    for (size_t i = 0; transports[i]; i++) {
        bool usable = transport_probe(transports[i], device) == CHORALE_OK;
        printf("    %-13s%s%s\n", transports[i]->name,
               usable ? "available" : "unavailable: ", usable ? "" : chorale_last_error());
    }
}

static bool print_device(int ordinal)
{
    struct device device;
    bool opened = device_open(ordinal, 0, &device) == CHORALE_OK;
    if (!opened)
        printf("  GPU %d: %s\n", ordinal, chorale_last_error());
    else if (device_is_gpu(&device))
        printf("  GPU %d: %s, %u multiprocessors\n", ordinal, device.name, device.multiprocessors);
    else
        printf("  host\n");
    if (opened)
        print_transports(&device);
    device_close(&device);
    return opened;
}

static bool print_devices(void)
{
    printf("\nDevices, and their transports\n");
    bool healthy = print_device(CHORALE_DEVICE_HOST);
    int count;
    chorale_status status = device_count_gpus(&count);
    if (status != CHORALE_OK) {
        printf("  no GPU: %s\n", chorale_last_error());
        return healthy && status == CHORALE_ERR_UNAVAILABLE;
    }
    for (int ordinal = 0; ordinal < count; ordinal++)
        healthy &= print_device(ordinal);
    return healthy;
}

static void print_settings(void)
{
    printf("\nSettings\n");
    for (int i = 0; i < SETTING_COUNT; i++) {
        struct setting_description setting;
        settings_describe(i, &setting);
        const char *fallback = *setting.fallback ? setting.fallback : "unset";
        if (setting.value)
            printf("  %s=%s (default: %s)\n", setting.name, setting.value, fallback);
        else
            printf("  %s (default: %s)\n", setting.name, fallback);
        printf("    %s%s\n", setting.help, setting.all_ranks ? " All ranks must agree." : "");
    }
}

static void print_settings_table(void)
{
    printf("| Variable | Default | Same on all ranks | Meaning |\n|---|---|---|---|\n");
    for (int i = 0; i < SETTING_COUNT; i++) {
        struct setting_description setting;
        settings_describe(i, &setting);
        printf("| `%s` | %s | %s | %s |\n", setting.name,
               *setting.fallback ? setting.fallback : "unset", setting.all_ranks ? "yes" : "no",
               setting.help);
    }
}

static int report_failure(void)
{
    fflush(stdout);
    fprintf(stderr, "chorale-info: %s\n", chorale_last_error());
    return 1;
}

static bool settings_are_good(struct comm_options *options)
{
    return comm_options_read(NULL, NULL, options) == CHORALE_OK &&
           interfaces_check(&options->settings) == CHORALE_OK &&
           listen_address_from_interfaces(options->settings.ifname, &(struct listen_address){0}) ==
               CHORALE_OK;
}

/* `file` may be empty. */
static int draw_machine(const char *file)
{
    struct machine machine;
    if ((*file ? topology_file_read(file, &machine) : machine_discover(&machine)) != CHORALE_OK)
        return report_failure();
    machine_draw(&machine);
    return 0;
}

static int save_machine(const char *path)
{
    struct machine machine;
    return machine_discover(&machine) == CHORALE_OK && machine_save(&machine, path) == CHORALE_OK
               ? 0
               : report_failure();
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--markdown") == 0) {
        print_settings_table();
        return 0;
    }
    if (argc == 3 && strcmp(argv[1], "--topology") == 0 && *argv[2])
        return draw_machine(argv[2]);
    if (argc == 3 && strcmp(argv[1], "--save-topology") == 0)
        return save_machine(argv[2]);
    if (argc > 1) {
        bool asked = strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0;
        fprintf(asked ? stdout : stderr,
                "usage: chorale-info [--topology FILE | --save-topology FILE | --markdown]\n"
                "Lists the devices, transports and settings, and draws the machine. Exits with 1\n"
                "if a setting is malformed or the CUDA driver is broken.\n"
                "  --topology FILE       draw only the machine that the file describes\n"
                "  --save-topology FILE  save this machine, as NVML and hwloc see it\n"
                "  --markdown            print the manual's table of settings\n");
        return asked ? 0 : 2;
    }
    printf("Chorale %d.%d.%d\n", CHORALE_VERSION_MAJOR, CHORALE_VERSION_MINOR,
           CHORALE_VERSION_PATCH);
    bool healthy = print_devices();
    print_settings();
    struct comm_options options;
    if (!settings_are_good(&options))
        return report_failure();
    return draw_machine(options.settings.topology_file) || !healthy;
}
