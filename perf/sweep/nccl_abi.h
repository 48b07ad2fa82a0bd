/* What the tool needs of NCCL's ABI, so that it builds without NCCL's header. */
#ifndef PERF_SWEEP_NCCL_ABI_H
#define PERF_SWEEP_NCCL_ABI_H

#include <chorale.h>

#define NCCL_OK 0

typedef int nccl_status;
typedef struct ncclComm *nccl_comm;

/* NCCL numbers its types and operators as Chorale does. */
typedef chorale_type nccl_type;
typedef chorale_op nccl_op;

typedef struct nccl_id {
    char bytes[128];
} nccl_id;

/* A communicator, and the functions that collectives call on it. */
struct nccl {
    nccl_comm comm;
    void (*function)(void); /* the collective's `nccl_function`, to be cast to its real type */
    nccl_status (*send)(const void *, size_t, nccl_type, int, nccl_comm, chorale_stream);
    nccl_status (*recv)(void *, size_t, nccl_type, int, nccl_comm, chorale_stream);
    nccl_status (*group_start)(void);
    nccl_status (*group_end)(void);
};

#endif
