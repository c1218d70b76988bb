/* Devices, their memory, streams and events. */
#ifndef SLW_CUDA_EXECUTOR_MACHINE_H
#define SLW_CUDA_EXECUTOR_MACHINE_H

#include <pthread.h>
#include <stdbool.h>

#include "core/error.h"
#include "cuda/kernels/status.h"

#define SLW_TRY_CUDA(call, action) SLW_TRY(slw_cuda_status(call, action))

enum { SLW_NO_DEVICE = -1, SLW_MOST_GPUS = 256, SLW_CUDA_ALIGNMENT = 256 };

/* The GPU that holds `pointer`, or SLW_NO_DEVICE for host memory, pinned or not. */
slw_status slw_cuda_locate(const void *pointer, int *device);

/* Refuses a pointer that kernels on `device` cannot access, since the fault would corrupt the whole CUDA
 * context. NULL is accepted. For the message, `owner` is a noun such as "sampler", and `what` a plural such
 * as "the logits". */
slw_status slw_cuda_check_reach(int device, const char *owner, const char *what, const void *pointer);

/* Makes `device` current, until slw_cuda_leave() brings back the caller's. */
slw_status slw_cuda_enter(int device, int *previous);
void slw_cuda_leave(int device, int previous);

/* Returns the status of `call`, made with `device` current. */
#define SLW_RETURN_ON_DEVICE(device, call)                                                                   \
    do {                                                                                                     \
        int slw_entered = (device), slw_previous;                                                            \
        SLW_TRY(slw_cuda_enter(slw_entered, &slw_previous));                                                 \
        slw_status slw_result = (call);                                                                      \
        slw_cuda_leave(slw_entered, slw_previous);                                                           \
        return slw_result;                                                                                   \
    } while (0)

/* Starts an internal thread, with all signals blocked. */
slw_status slw_cuda_start_thread(pthread_t *thread, void *(*run)(void *), void *argument);

/* An internal thread calls this first. Otherwise its CUDA calls would invalidate a graph capture in progress
 * on any other thread. */
void slw_cuda_adopt_thread(int device);

/* An id for the graph capture that the stream is in, or 0 if it is in none. */
slw_status slw_cuda_capture_of(cudaStream_t stream, unsigned long long *capture);
slw_status slw_cuda_is_capturing(cudaStream_t stream, bool *capturing);

/* Zeroed memory on the current device, which any stream may use at once. */
slw_status slw_cuda_allocate(size_t size, void **data);

slw_status slw_cuda_allocate_pinned(size_t size, void **data);

/* Copies host memory to new device memory, and waits for that copy but for no other work on the device. */
slw_status slw_cuda_fill(void *to, const void *from, size_t size);

/* Enqueues a copy between any kinds of memory. */
slw_status slw_cuda_copy(void *to, const void *from, size_t size, cudaStream_t stream);

/* A stream that does not wait for the default one, and an event without timing. */
slw_status slw_cuda_make_stream(cudaStream_t *stream);
slw_status slw_cuda_make_event(cudaEvent_t *event);
void slw_cuda_destroy_event(cudaEvent_t event); /* Accepts NULL. */

slw_status slw_cuda_record(cudaEvent_t event, cudaStream_t stream);
slw_status slw_cuda_wait(cudaStream_t stream, cudaEvent_t event);

/* The visible GPU that suits one of a node's ranks. */
slw_status slw_cuda_near_device(int local_rank, int local_ranks, int *device);

#endif
