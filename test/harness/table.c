#include "test/harness/table.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

bool name_matches(const char *patterns, const char *name)
{
    while (*patterns) {
        int length = (int)strcspn(patterns, ",");
        char pattern[256];
        snprintf(pattern, sizeof pattern, "%.*s", length, patterns);
        if (fnmatch(pattern, name, FNM_EXTMATCH) == 0)
            return true;
        patterns += length + (patterns[length] == ',');
    }
    return false;
}

static bool takes(const char *included, const char *excluded, const char *name)
{
    return (!included || name_matches(included, name)) &&
           !(excluded && name_matches(excluded, name));
}

bool filter_takes_layout(const struct filter *filter, const char *name)
{
    return takes(filter->layouts, filter->excluded, name);
}

bool filter_takes_case(const struct filter *filter, const char *name)
{
    return takes(filter->cases, filter->excluded, name);
}
