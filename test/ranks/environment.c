#include "test/ranks/environment.h"

#include <stdlib.h>
#include <string.h>

#include "test/harness/check.h"

enum { MAX_CHANGES = 16 };

static struct change {
    const char *name;
    char *old_value;
} changes[MAX_CHANGES];

static int change_count;

void environment_push(const char *name, const char *value)
{
    if (change_count == MAX_CHANGES)
        die("more than %d changes to the environment", MAX_CHANGES);
    const char *old_value = getenv(name);
    changes[change_count++] = (struct change){name, old_value ? strdup(old_value) : NULL};
    setenv(name, value, 1);
}

void environment_pop(void)
{
    struct change change = changes[--change_count];
    if (change.old_value)
        setenv(change.name, change.old_value, 1);
    else
        unsetenv(change.name);
    free(change.old_value);
}
