/* Private network and mount namespaces, which end with the trial. The supervisor makes them before
 * it forks, and skips the case if it may not. */
#ifndef TEST_FAULTS_ISOLATION_H
#define TEST_FAULTS_ISOLATION_H

#include <stdbool.h>

void isolate_with_tiny_dev_shm(void);

/* One network with only a loopback interface. It needs no `ip`. */
void isolate_on_loopback(void);
void cut_loopback(void);

/* A network for each node, with an eth0 on one bridge. A cut leaves the interfaces up. */
void isolate_on_bridge(void);
void enter_bridged_node(int node);
void cut_bridge(void);
void mend_bridge(void);

/* The same, with two more interfaces: void0 drops all packets, and same0 has one address
 * on both. */
void isolate_on_bridge_with_bad_addresses(void);

/* Disconnects a TCP socket, which sends the other end a reset, as a firewall does. Another thread
 * may be using it. Returns whether that worked. */
bool reset_connection(int fd);

#endif
