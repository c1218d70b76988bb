/* A residual on a GPU. All of its state is in device memory, so that a replayed graph updates it just as a
 * fresh call would. */
#ifndef SLW_CUDA_EXECUTOR_DEVICE_RESIDUAL_H
#define SLW_CUDA_EXECUTOR_DEVICE_RESIDUAL_H

#include "codec/feedback.h"
#include "cuda/executor/move.h"

/* Its addresses never change. `previous` equals `values` whenever there is nothing to roll back. */
typedef struct slw_device_residual {
    int device;
    size_t size; /* In bytes, of each array, padded to a multiple of 16. */
    float *values, *previous, *keep;
    /* May be NULL. If there is no `previous`, a staged call saves the values here when it may have to be
     * undone after it has succeeded. */
    float *spare;
    bool is_captured; /* A graph uses it, so replays may have changed it without the host's knowledge. */
} slw_device_residual;

/* NULL if the residual is on the host. */
static inline slw_device_residual *slw_device_residual_of(const slw_feedback *feedback)
{
    return feedback ? feedback->keeper.context : NULL;
}

/* Refuses a residual that is on another GPU. */
slw_status slw_device_residual_check(const slw_feedback *feedback, int device);

/* Moves the residual to `device`, which must be current, unless it is there already. */
slw_status slw_device_residual_attach(slw_feedback *feedback, int device);

#endif
