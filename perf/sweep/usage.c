#include "perf/sweep/usage.h"

#include <dirent.h>
#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "perf/sweep/job.h"

static int64_t count_entries(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        job_die("reading %s: %s", path, strerror(errno));
    int64_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

/* From smaps_rollup, which walks the page tables. The counters in statm are only approximate. */
static int64_t resident_bytes(void)
{
    const char *const path = "/proc/self/smaps_rollup", *const key = "Rss:";
    FILE *file = fopen(path, "re");
    if (!file)
        job_die("reading %s: %s", path, strerror(errno));
    int64_t kib = 0;
    for (char line[256]; !kib && fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            kib = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    return kib * 1024;
}

struct usage usage_read(void)
{
    struct usage usage;
    usage.threads = count_entries("/proc/self/task");
    usage.descriptors = count_entries("/proc/self/fd") - 1; /* one is the folder's own */
    malloc_trim(0);
    usage.resident_bytes = resident_bytes();
    return usage;
}
