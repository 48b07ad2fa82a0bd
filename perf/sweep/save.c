#include "perf/sweep/save.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A new file beside the target, which a rename will put in its place. */
struct draft {
    char target[PATH_MAX];
    char path[PATH_MAX + 32];
};

static FILE *draft_open(const char *path, struct draft *draft)
{
    /* Through a symbolic link, it is the file that gets replaced. */
    if (!realpath(path, draft->target))
        snprintf(draft->target, sizeof draft->target, "%s", path);
    snprintf(draft->path, sizeof draft->path, "%s.%d.tmp", draft->target, (int)getpid());
    return fopen(draft->path, "wx");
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

    struct draft draft;
    FILE *out = draft_open(path, &draft);
    if (!out)
        return false;
    fclose(out);
    return unlink(draft.path) == 0;
}

bool save(const char *path, void (*print)(FILE *out, const void *subject), const void *subject)
{
    struct draft draft;
    bool special = is_special(path);
    FILE *out = special ? fopen(path, "w") : draft_open(path, &draft);
    if (!out)
        return false;
    print(out, subject);
    if (special)
        return finish(out);
    if (finish(out) && rename(draft.path, draft.target) == 0)
        return true;
    int cause = errno;
    unlink(draft.path);
    errno = cause;
    return false;
}
