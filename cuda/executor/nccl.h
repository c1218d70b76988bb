/* A wrapper for every NCCL function that the library uses. NCCL is loaded at run time.
 *
 * Only one thread at a time may use an NCCL communicator. Once it is open, these functions enforce that. */
#ifndef SLW_CUDA_EXECUTOR_NCCL_H
#define SLW_CUDA_EXECUTOR_NCCL_H

#include <stdatomic.h>
#include <stdbool.h>

#include <cuda_runtime_api.h>

#include <slimwire/cuda.h>

typedef struct slw_nccl {
    struct ncclComm *_Atomic handle; /* NULL once closed. */
    bool is_ours;
    bool is_blocking; /* Only for benchmark baselines: it cannot time out or be aborted. */
    int rank, ranks, device;
    double timeout;
    atomic_bool is_in_use;    /* A thread is calling NCCL on `handle`. */
    atomic_bool is_launching; /* That thread is in ncclGroupEnd(). */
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

/* Creates a communicator on the current device, from the rank, ranks and timeout in `nccl`. Collective. */
slw_status slw_nccl_create(slw_nccl *nccl, const slw_unique_id *id);
slw_status slw_nccl_borrow(slw_nccl *nccl, struct ncclComm *theirs, double timeout);

/* Launches `calls` as one NCCL group, and returns once NCCL has enqueued it on the stream. */
slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream);

/* Returns NCCL's asynchronous error, if any, without waiting. `nccl` need not be open. */
slw_status slw_nccl_check(slw_nccl *nccl);

/* Whether NCCL itself starts the kernels of all communicators in the order of their calls. */
bool slw_nccl_orders_launches(void);

/* slw_nccl_abort() and slw_nccl_destroy() both close `nccl`, and may be repeated. Neither touches a borrowed
 * NCCL communicator. Aborting stops the kernels that are waiting for peers. */
void slw_nccl_abort(slw_nccl *nccl);

/* Destroying is for a communicator whose kernels have finished. NCCL may still be buffering bytes that they
 * sent, which are lost if the process exits too soon. Returns whether NCCL finished within `seconds`. If not,
 * it continues in the background, and slw_nccl_await_closing() waits for it until `most_seconds` after this
 * call. */
bool slw_nccl_destroy(slw_nccl *nccl, double seconds, double most_seconds);
void slw_nccl_await_closing(void);

#endif
