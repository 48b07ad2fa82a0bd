#include "test/faults/layouts.h"

const struct fault_layout cpu_fault_layouts[] = {
    {"shm", .near = "shm"},
    {"shm-zero-copy", .near = "shm", .zero_copy = true},
    {"tcp", .near = "shm", .far = "tcp"},
    {"ucx", .near = "shm", .far = "ucx", .may_be_lacking = true},
    {"ofi", .near = "shm", .far = "ofi", .may_be_lacking = true, .only_if_named = true},
    {"ib", .near = "shm", .far = "ib", .may_be_lacking = true, .only_if_named = true},
    {"ib-zero-copy", .near = "shm", .far = "ib", .zero_copy = true, .may_be_lacking = true,
     .only_if_named = true},
    {0},
};

const struct fault_layout gpu_fault_layouts[] = {
    {"cuda_ipc", .near = "cuda_ipc", .may_be_lacking = true},
    {"cuda_ipc-no-packets", .near = "cuda_ipc", .packet_bytes = "0", .may_be_lacking = true},
    {"cuda_ipc-zero-copy", .near = "cuda_ipc", .zero_copy = true, .may_be_lacking = true},
    {"staged", .near = "staged"},
    {"copy_engine", .near = "copy_engine", .only_if_named = true, .takes_every_case = true},
    {"tcp", .near = "cuda_ipc", .far = "tcp"},
    {"tcp-registered", .near = "cuda_ipc", .far = "tcp", .zero_copy = true, .may_be_lacking = true},
    {"ucx", .near = "cuda_ipc", .far = "ucx", .may_be_lacking = true},
    {"ibgda", .near = "cuda_ipc", .far = "ibgda", .may_be_lacking = true, .only_if_named = true},
    {"ib", .near = "cuda_ipc", .far = "ib", .may_be_lacking = true, .only_if_named = true},
    {0},
};
