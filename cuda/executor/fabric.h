/* All that the library asks of NCCL, which it opens at run time. */
#ifndef SLW_CUDA_EXECUTOR_FABRIC_H
#define SLW_CUDA_EXECUTOR_FABRIC_H

#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/cuda.h>

typedef struct slw_fabric {
    struct ncclComm *nccl; /* NULL once closed. */
    bool is_ours;
    bool is_blocking; /* It cannot time out or be aborted, so this is for baselines alone. */
    int rank, ranks, device;
    double timeout;
    struct slw_closer *closer; /* While NCCL is still closing. */
} slw_fabric;

typedef enum slw_fabric_kind {
    SLW_FABRIC_SEND,
    SLW_FABRIC_RECV,
    SLW_FABRIC_ALLREDUCE,
    SLW_FABRIC_REDUCE_SCATTER,
    SLW_FABRIC_ALLGATHER,
    SLW_FABRIC_BROADCAST
} slw_fabric_kind;

/* The arguments of one call to NCCL. */
typedef struct slw_fabric_call {
    slw_fabric_kind kind;
    const void *send;
    void *recv;
    size_t count;
    slw_dtype dtype;
    slw_op op;
    int peer; /* Or the root. */
} slw_fabric_call;

static inline slw_fabric_call slw_fabric_send(const void *data, size_t size, int peer)
{
    return (slw_fabric_call){SLW_FABRIC_SEND, .send = data, .count = size, .dtype = SLW_UINT8, .peer = peer};
}

static inline slw_fabric_call slw_fabric_recv(void *data, size_t size, int peer)
{
    return (slw_fabric_call){SLW_FABRIC_RECV, .recv = data, .count = size, .dtype = SLW_UINT8, .peer = peer};
}

/* The other functions need this to have succeeded. */
slw_status slw_fabric_load(void);

slw_status slw_fabric_make_id(slw_unique_id *id);

/* On the current device, with the rank, ranks and timeout that `fabric` holds. Collective. */
slw_status slw_fabric_create(slw_fabric *fabric, const slw_unique_id *id);
slw_status slw_fabric_borrow(slw_fabric *fabric, struct ncclComm *theirs, double timeout);

/* One NCCL group, which is on the stream by the time that this returns. */
slw_status slw_fabric_launch(slw_fabric *fabric, const slw_fabric_call *calls, size_t count,
                             cudaStream_t stream);

/* Reports an asynchronous error, without waiting. Takes a fabric that is not open. */
slw_status slw_fabric_check(slw_fabric *fabric);

/* If the communicator is ours, aborts or destroys it, and waits a short while for that. May be repeated. */
void slw_fabric_close(slw_fabric *fabric, bool failed);

#endif
