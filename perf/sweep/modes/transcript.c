#include "perf/sweep/modes/transcript.h"

#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "perf/sweep/job.h"

#define INFO_TOOL "chorale-info"

static FILE *report;

void transcript_open(const char *path)
{
    report = path && job.process == 0 ? fopen(path, "we") : NULL;
    job_require(report || !path || job.process != 0, "cannot write %s: %m", path);
    if (report)
        fputs("# chorale-verify report, version 1\n", report);
}

void transcript_print(const char *format, ...)
{
    FILE *files[] = {job.process == 0 ? stdout : NULL, report};
    for (size_t i = 0; i < sizeof files / sizeof(FILE *) && files[i]; i++) {
        va_list arguments;
        va_start(arguments, format);
        vfprintf(files[i], format, arguments);
        va_end(arguments);
        fflush(files[i]);
    }
}

/* The tool is installed beside this one. */
static void append_info(void)
{
    char path[PATH_MAX + sizeof INFO_TOOL];
    if (!realpath("/proc/self/exe", path))
        return;
    memcpy(strrchr(path, '/') + 1, INFO_TOOL, sizeof INFO_TOOL);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fileno(report), STDOUT_FILENO);
    pid_t child;
    if (posix_spawn(&child, path, &actions, NULL, (char *[]){path, NULL}, environ) == 0)
        waitpid(child, NULL, 0);
    else
        fprintf(report, "# There is no %s\n", path);
    posix_spawn_file_actions_destroy(&actions);
}

void transcript_close(void)
{
    if (!report)
        return;
    append_info();
    if (ferror(report) | fclose(report))
        job_die("writing the report: %m");
}
