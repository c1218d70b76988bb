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

/* An event recorded after a call, and the graph capture that it belongs to, or 0. A stream can wait for the
 * event only if it is in the same capture, or if neither is in one. */
typedef struct slw_order_mark {
    cudaEvent_t event;
    unsigned long long capture;
} slw_order_mark;

/* One communicator's part of the order. Starts zeroed. */
typedef struct slw_order {
    slw_order_mark latest[2];  /* The end of its latest call: [0] uncaptured, [1] captured. */
    struct slw_gpu_order *gpu; /* NULL if it need not be ordered against other communicators. */
    atomic_bool is_abandoned;  /* Its calls may never end, so other communicators do not wait for them. */
} slw_order;

/* Adds a communicator over NCCL to its GPU's order. It must leave before its events are destroyed. */
void slw_order_join(slw_order *order, int device);
void slw_order_leave(slw_order *order);

/* These go before and after a call's work. `capture` is from slw_cuda_capture_of(). */
slw_status slw_order_wait(slw_order *order, cudaStream_t stream, unsigned long long capture);
void slw_order_pass(slw_order *order, slw_order_mark end);

#endif
