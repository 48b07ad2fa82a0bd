#include "perf/sweep/save.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A new file beside the target, which a rename will put in its place. */
struct temp_file {
    char target[PATH_MAX];
    char path[PATH_MAX + 32];
};

static FILE *temp_open(const char *path, struct temp_file *temp)
{
    /* Replace a symbolic link's target, not the link. */
    if (!realpath(path, temp->target))
        snprintf(temp->target, sizeof temp->target, "%s", path);
    snprintf(temp->path, sizeof temp->path, "%s.%d.tmp", temp->target, (int)getpid());
    return fopen(temp->path, "wx");
}

/* A pipe or a device such as /dev/stdout must be written, never replaced. */
static bool is_special(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static bool finish(FILE *out)
{
    bool written = !ferror(out);
    return fclose(out) == 0 && written;
}

bool save_is_possible(const char *path)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        errno = EISDIR;
        return false;
    }
    if (access(path, W_OK) != 0 && errno != ENOENT)
        return false;
    if (is_special(path))
        return true;

    struct temp_file temp;
    FILE *out = temp_open(path, &temp);
    if (!out)
        return false;
    fclose(out);
    return unlink(temp.path) == 0;
}

bool save(const char *path, void (*print)(FILE *out, const void *subject), const void *subject)
{
    struct temp_file temp;
    bool special = is_special(path);
    FILE *out = special ? fopen(path, "w") : temp_open(path, &temp);
    if (!out)
        return false;
    print(out, subject);
    if (special)
        return finish(out);
    if (finish(out) && rename(temp.path, temp.target) == 0)
        return true;
    int cause = errno;
    unlink(temp.path);
    errno = cause;
    return false;
}
