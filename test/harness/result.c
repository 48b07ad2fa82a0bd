#include "test/harness/result.h"

#include <stdio.h>
#include <string.h>

/* On one line, since test/run takes each line by itself. */
static void print_reason(const struct result *result, const char *hint)
{
    if (result->outcome == FAILED && result->rank != NO_RANK)
        printf("on rank %d, ", result->rank);
    for (const char *at = result->reason; *at; at++)
        putchar(*at == '\n' ? ' ' : *at);
    printf("%s\n", hint);
}

enum outcome results_print(const char *name, const struct result *results, int count,
                           const char *hint)
{
    static const struct result unchecked = {FAILED, 0, NO_RANK, "it made no check"};
    const struct result *worst = results;
    unsigned long checks = 0;
    for (int i = 0; i < count; i++) {
        checks += results[i].checks;
        if (results[i].outcome > worst->outcome)
            worst = &results[i];
    }
    if (worst->outcome == PASSED && checks == 0)
        worst = &unchecked;

    if (worst->outcome == PASSED) {
        printf("PASS %s\n", name);
    } else if (worst->outcome == SKIPPED) {
        printf("SKIP %s: ", name);
        print_reason(worst, "");
    } else {
        printf("FAIL %s: ", name);
        print_reason(worst, hint);
    }
    for (int i = 0; i < count; i++) {
        if (results[i].outcome == FAILED && strcmp(results[i].reason, worst->reason) != 0) {
            printf("    ");
            print_reason(&results[i], "");
        }
    }
    return worst->outcome;
}
