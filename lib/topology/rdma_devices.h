/* The kernel's RDMA devices, whether or not a library can drive them. */
#ifndef LIB_TOPOLOGY_RDMA_DEVICES_H
#define LIB_TOPOLOGY_RDMA_DEVICES_H

#include <stdbool.h>
#include <stddef.h>

bool rdma_devices_exist(void);

/* Appends ",mlx5_0:1" and so on for each port. */
void rdma_devices_list_ports(char *text, size_t capacity);

#endif
