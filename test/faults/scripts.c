#include "test/faults/scripts.h"

#include "test/faults/scenario.h"
#include "test/harness/random.h"

void kill_victims(void)
{
    uint64_t random = trial.seed;
    supervisor_await_ranks();
    supervisor_sleep(random_below(&random, 30000) * 1e-6);
    supervisor_kill(scenario.test->victims);
}

void stop_rank_1(void)
{
    supervisor_await_ranks();
    supervisor_stop(1);
    supervisor_notify();
}

void stop_rank_1_between_notifications(void)
{
    stop_rank_1();
    supervisor_await_ranks_except(1);
    supervisor_wake(1);
}
