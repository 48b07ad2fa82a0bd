#include "perf/simulation/engine.h"

#include <err.h>
#include <simgrid/actor.h>
#include <simgrid/engine.h>
#include <simgrid/host.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "lib/base.h"
#include "perf/simulation/cluster.h"

/* SimGrid's C interface reads a platform only from a file. A port is a host there. */
static FILE *platform;
static uint32_t port_count;
static sg_host_t *hosts;

void engine_open(void)
{
    /* The model is plain max-min fairness, without SimGrid's corrections for TCP. */
    char *arguments[] = {"simulate",
                         "--log=root.thresh:warning",
                         "--cfg=network/model:CM02",
                         "--cfg=network/crosstraffic:0",
                         "--cfg=surf/precision:1e-12",
                         "--cfg=contexts/stack-size:64",
                         "--cfg=contexts/guard-size:0",
                         NULL};
    simgrid_init(&(int){LENGTH(arguments) - 1}, arguments);
    platform = fdopen(memfd_create("platform", MFD_CLOEXEC), "w");
    if (!platform)
        err(EXIT_FAILURE, "creating the platform file");
    /* The parser has this type built in, and fetches nothing. */
    fputs("<?xml version='1.0'?>\n<!DOCTYPE platform SYSTEM 'https://simgrid.org/simgrid.dtd'>\n"
          "<platform version='4.1'><zone id='cluster' routing='Cluster'>\n",
          platform);
}

uint32_t engine_add_port(double gb_s)
{
    fprintf(platform,
            "<host id='%1$u' speed='1f'/>"
            "<link id='out%1$u' bandwidth='%2$.9gGBps' latency='0s'/>"
            "<link id='in%1$u' bandwidth='%2$.9gGBps' latency='0s'/>"
            "<host_link id='%1$u' up='out%1$u' down='in%1$u'/>\n",
            port_count, gb_s);
    return port_count++;
}

void engine_seal(void)
{
    char text[64];
    if (fputs("</zone></platform>\n", platform) < 0 || fflush(platform) != 0)
        err(EXIT_FAILURE, "writing the platform file");
    snprintf(text, sizeof text, "/proc/self/fd/%d", fileno(platform));
    simgrid_load_platform(text);
    fclose(platform);
    hosts = allocate_or_exit(port_count, sizeof *hosts);
    for (uint32_t port = 0; port < port_count; port++) {
        snprintf(text, sizeof text, "%u", port);
        hosts[port] = sg_host_by_name(text);
    }
}

void engine_run(void)
{
    simgrid_run();
}

double engine_now_us(void)
{
    return simgrid_get_clock() * 1e6;
}

/* The caller gets a reference. */
static sg_actor_t start_actor(xbt_main_func_t code, const void *data)
{
    sg_actor_t actor = sg_actor_init("actor", hosts[0]);
    sg_actor_set_data(actor, (void *)data);
    sg_actor_ref(actor);
    sg_actor_start(actor, code, 0, NULL);
    return actor;
}

static void run_server(int argc, char **argv)
{
    (void)argc, (void)argv;
    struct server *server = sg_actor_self_get_data();
    for (struct task *task; (task = STAILQ_FIRST(&server->queue));) {
        STAILQ_REMOVE_HEAD(&server->queue, in_queue);
        server->serve(task);
    }
    server->is_running = false;
}

void server_init(void (*serve)(struct task *), struct server *server)
{
    *server = (struct server){.serve = serve};
    STAILQ_INIT(&server->queue);
}

void server_queue(struct server *server, struct task *task)
{
    STAILQ_INSERT_TAIL(&server->queue, task, in_queue);
}

void server_wake(struct server *server)
{
    if (server->is_running || STAILQ_EMPTY(&server->queue))
        return;
    server->is_running = true;
    sg_actor_unref(start_actor(run_server, server));
}

void engine_wait_until(double time_us)
{
    sg_actor_sleep_until(time_us / 1e6);
}

static void wait_for_flow(const struct flow *flow)
{
    sg_host_sendto(hosts[flow->from], hosts[flow->to], (double)flow->bytes);
}

static void run_flow(int argc, char **argv)
{
    (void)argc, (void)argv;
    wait_for_flow(sg_actor_self_get_data());
}

/* Sending blocks, so each flow but the first has an actor of its own. */
void engine_wait_for_flows(const struct flow *flows, uint32_t count)
{
    sg_actor_t actors[MAX_FAN];
    for (uint32_t i = 1; i < count; i++)
        actors[i] = start_actor(run_flow, &flows[i]);
    if (count)
        wait_for_flow(flows);
    for (uint32_t i = 1; i < count; i++) {
        sg_actor_join(actors[i], -1);
        sg_actor_unref(actors[i]);
    }
}
