/* All that the library asks of NCCL, which it opens at run time.
 *
 * NCCL allows one thread at a time on a communicator. Once one is open, these functions see to that. */
#ifndef SLW_CUDA_EXECUTOR_NCCL_H
#define SLW_CUDA_EXECUTOR_NCCL_H

#include <stdatomic.h>
#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/cuda.h>

typedef struct slw_nccl {
    struct ncclComm *_Atomic handle; /* NULL once closed. */
    bool is_ours;
    bool is_blocking; /* It cannot time out or be aborted, so this is for baselines alone. */
    int rank, ranks, device;
    double timeout;
    atomic_bool is_in_use; /* A thread is calling NCCL on `handle`. */
    atomic_bool is_closing;
} slw_nccl;

typedef enum slw_nccl_kind {
    SLW_NCCL_SEND,
    SLW_NCCL_RECV,
    SLW_NCCL_ALLREDUCE,
    SLW_NCCL_REDUCE_SCATTER,
    SLW_NCCL_ALLGATHER,
    SLW_NCCL_BROADCAST
} slw_nccl_kind;

/* The arguments of one call to NCCL. */
typedef struct slw_nccl_call {
    slw_nccl_kind kind;
    const void *send;
    void *recv;
    size_t count;
    slw_dtype dtype;
    slw_op op;
    int peer; /* Or the root. */
} slw_nccl_call;

static inline slw_nccl_call slw_nccl_send(const void *data, size_t size, int peer)
{
    return (slw_nccl_call){SLW_NCCL_SEND, .send = data, .count = size, .dtype = SLW_UINT8, .peer = peer};
}

static inline slw_nccl_call slw_nccl_recv(void *data, size_t size, int peer)
{
    return (slw_nccl_call){SLW_NCCL_RECV, .recv = data, .count = size, .dtype = SLW_UINT8, .peer = peer};
}

/* The other functions need this to have succeeded. */
slw_status slw_nccl_load(void);

slw_status slw_nccl_make_id(slw_unique_id *id);

/* On the current device, with the rank, ranks and timeout that `nccl` holds. Collective. */
slw_status slw_nccl_create(slw_nccl *nccl, const slw_unique_id *id);
slw_status slw_nccl_borrow(slw_nccl *nccl, struct ncclComm *theirs, double timeout);

/* One NCCL group, which is on the stream by the time that this returns. */
slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream);

/* Reports an asynchronous error, without waiting. Takes a communicator that is not open. */
slw_status slw_nccl_check(slw_nccl *nccl);

/* Whether NCCL itself starts the kernels of all communicators in the order of their calls. */
bool slw_nccl_orders_launches(void);

/* These two close a communicator, and leave NCCL's alone unless it is ours. They may be repeated.
 *
 * The first makes its kernels give up. */
void slw_nccl_abort(slw_nccl *nccl);

/* The second is for one whose kernels have ended. NCCL may still hold bytes that they sent, which are lost if
 * the process ends too soon. It gives whether NCCL was done within `seconds`. If not, NCCL goes on in the
 * background, and slw_nccl_await_closing() waits for it until `most_seconds` from now. */
bool slw_nccl_destroy(slw_nccl *nccl, double seconds, double most_seconds);
void slw_nccl_await_closing(void);

#endif
