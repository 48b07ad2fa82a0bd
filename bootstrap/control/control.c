#include "bootstrap/control/control.h"

#include <stdlib.h>
#include <string.h>

#include "bootstrap/control/failure_ring.h"
#include "bootstrap/control/shrinks.h"

struct control {
    struct job *job;
    struct event_hook hook;
    void (*tick)(void *);
    void *tick_context;
};

static void send_report(void *context, struct message *message)
{
    struct job *job = context;
    uint64_t shrink_hash = 0;
    memcpy(&shrink_hash, message->data, min_u64(message->header.bytes, sizeof shrink_hash));
    struct report report;
    memset(&report, 0, sizeof report);
    ring_fill_report(job->ring, &report);
    shrinks_fill_report(job->shrinks, message->header.from, shrink_hash, &report);
    request_reply(job, message, &report, sizeof report);
}

static void run_hook(void *context, bool is_tick)
{
    const struct control *control = context;
    struct job *job = control->job;
    if (job->rendezvous.cancel && *job->rendezvous.cancel) /* this ends every wait of start-up */
        job_abort(job);
    if (is_tick && control->tick)
        control->tick(control->tick_context);
    ring_serve(job->ring, is_tick);
}

chorale_status control_start(struct job *job)
{
    struct control *control = job->control = malloc(sizeof *control);
    if (!control)
        return fail_memory("the job's control state");
    *control = (struct control){job, .hook = {.run = run_hook, .context = control}};
    control_lock();
    event_loop_add_hook(&control->hook);
    message_set_handler(job, SERVICE_REPORT, send_report, job);
    control_unlock();
    return CHORALE_OK;
}

void control_stop(struct control *control)
{
    if (!control)
        return;
    control_lock();
    event_loop_remove_hook(&control->hook);
    control_unlock();
    free(control);
}

void control_set_tick(struct control *control, void (*tick)(void *), void *context)
{
    control_lock();
    control->tick = tick;
    control->tick_context = context;
    control_unlock();
}
