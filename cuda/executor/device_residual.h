/* A residual on a GPU. All of its state is there, so that a replayed graph does what a call would. */
#ifndef SLW_CUDA_EXECUTOR_DEVICE_RESIDUAL_H
#define SLW_CUDA_EXECUTOR_DEVICE_RESIDUAL_H

#include "codec/feedback.h"
#include "cuda/executor/move.h"

/* Its addresses never change. `previous` equals `values` whenever there is nothing to roll back. */
typedef struct slw_device_residual {
    int device;
    size_t size; /* Of each array, padded to 16 bytes. */
    float *values, *previous, *keep;
    float *
        spare; /* Or NULL. Without `previous`, a staged call that may be undone late saves the values here. */
    bool is_captured; /* A graph uses it, so a call may have run that the host never saw. */
} slw_device_residual;

/* NULL if the residual is on the host. */
static inline slw_device_residual *slw_device_residual_of(const slw_feedback *feedback)
{
    return feedback ? feedback->keeper.context : NULL;
}

/* Refuses a residual that is on another GPU. */
slw_status slw_device_residual_check(const slw_feedback *feedback, int device);

/* Moves the residual to `device`, which is current, unless it is there. */
slw_status slw_device_residual_attach(slw_feedback *feedback, int device);

#endif
