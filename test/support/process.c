#include "test/support/process.h"

#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int count_entries(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        abort();
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int process_count_fds(void)
{
    return count_entries("/proc/self/fd") - 1; /* the folder's own */
}

int process_count_threads(void)
{
    return count_entries("/proc/self/task");
}

void process_name_threads(char *text, size_t capacity)
{
    DIR *folder = opendir("/proc/self/task");
    if (!folder)
        abort();
    *text = '\0';
    for (const struct dirent *entry; (entry = readdir(folder));) {
        char path[300], name[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r");
        if (file && fscanf(file, "%31[^\n]", name) == 1)
            snprintf(text + strlen(text), capacity - strlen(text), "%s%s", *text ? ", " : "", name);
        if (file)
            fclose(file);
    }
    closedir(folder);
}

int process_reserve_port(unsigned *port)
{
    struct sockaddr_in bound = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (fd >= 0 && (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
                    bind(fd, (struct sockaddr *)&bound, sizeof bound) ||
                    getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}))) {
        close(fd);
        fd = -1;
    }
    *port = ntohs(bound.sin_port);
    return fd;
}

long process_pinned_bytes(void)
{
    FILE *file = fopen("/proc/self/status", "r");
    long kib = -1;
    for (char line[256]; file && kib < 0 && fgets(line, sizeof line, file);)
        if (strncmp(line, "VmPin:", 6) == 0)
            kib = strtol(line + 6, NULL, 10);
    if (file)
        fclose(file);
    return kib < 0 ? -1 : kib * 1024;
}
