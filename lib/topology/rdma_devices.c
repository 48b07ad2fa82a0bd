#include "lib/topology/rdma_devices.h"

#include <glob.h>
#include <string.h>

#include "lib/status.h"

#define FOLDER "/sys/class/infiniband/"

void rdma_devices_list_ports(char *text, size_t capacity)
{
    glob_t ports = {0};
    glob(FOLDER "*/ports/*", 0, NULL, &ports);
    for (size_t i = 0; i < ports.gl_pathc; i++) {
        const char *device = ports.gl_pathv[i] + strlen(FOLDER);
        text_append(text, capacity, ",%.*s:%s", (int)strcspn(device, "/"), device,
                    strrchr(device, '/') + 1);
    }
    globfree(&ports);
}

bool rdma_devices_exist(void)
{
    char first[2] = "";
    rdma_devices_list_ports(first, sizeof first);
    return *first;
}
