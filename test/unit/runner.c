/* Criterion's runner leaks a little of its own. Tests have other processes, which stay checked. */
#include <criterion/criterion.h>
#include <criterion/hooks.h>
#include <criterion/stats.h>
#include <stdbool.h>

static bool is_runner;

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
    (void)stats;
    is_runner = true;
}

int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return is_runner;
}
