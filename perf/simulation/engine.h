/* All use of SimGrid, which keeps the time and divides each port's rate fairly among its flows. */
#ifndef PERF_SIMULATION_ENGINE_H
#define PERF_SIMULATION_ENGINE_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

/* A flow takes the outgoing rate of one port, and the incoming rate of the same or another. */
struct flow {
    uint32_t from, to;
    uint64_t bytes;
};

/* The first member of what a server serves. */
struct task {
    STAILQ_ENTRY(task) in_queue;
};

/* Serves its tasks one at a time, in order. `serve` owns its task. */
struct server {
    void (*serve)(struct task *);
    STAILQ_HEAD(, task) queue;
    bool is_running;
};

/* A process has one engine. Ports are added between these two calls. */
void engine_open(void);
void engine_seal(void);
uint32_t engine_add_port(double gb_s);

/* Returns once no server has a task. */
void engine_run(void);

double engine_now_us(void);

void server_init(void (*serve)(struct task *), struct server *server);
void server_queue(struct server *server, struct task *task);

/* ---- Other servers may run during these ---- */

/* Starts a server that has tasks queued. */
void server_wake(struct server *server);

/* Only a server may wait. */
void engine_wait_until(double time_us);
void engine_wait_for_flows(const struct flow *flows, uint32_t count);

#endif
