#include "test/support/process.h"

#include <dirent.h>
#include <stdlib.h>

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
