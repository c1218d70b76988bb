/* Makes calls run in the order in which they were made, whatever their streams.
 *
 * The calls of one communicator need that because they share its memory. Those of different communicators on
 * one GPU need it because an NCCL kernel may keep another from starting while it waits for its peers: ranks
 * that start two in opposite orders deadlock. */
#ifndef SLW_CUDA_EXECUTOR_ORDER_H
#define SLW_CUDA_EXECUTOR_ORDER_H

#include <stdatomic.h>

#include <cuda_runtime_api.h>

#include <slimwire/core.h>

/* The end of a call. A stream can wait only for work in its own capture, or else in none. */
typedef struct slw_order_mark {
    cudaEvent_t event;
    unsigned long long capture;
} slw_order_mark;

/* One communicator's place. Starts zeroed. */
typedef struct slw_order {
    slw_order_mark latest[2];  /* Its latest call that was not captured, and its latest that was. */
    struct slw_gpu_order *gpu; /* NULL if it need not take turns with other communicators. */
    atomic_bool is_abandoned;  /* Its calls may never end, so other communicators do not wait for them. */
} slw_order;

/* For a communicator over NCCL. It leaves before its events are destroyed. */
void slw_order_join(slw_order *order, int device);
void slw_order_leave(slw_order *order);

/* These go before and after a call's work. `capture` is from slw_cuda_capture_of(). */
slw_status slw_order_wait(slw_order *order, cudaStream_t stream, unsigned long long capture);
void slw_order_pass(slw_order *order, slw_order_mark end);

#endif
