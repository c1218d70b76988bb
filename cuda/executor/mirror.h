/* A residual on a GPU. All of its state is there, so that a replayed graph does what a call would. */
#ifndef SLW_CUDA_EXECUTOR_MIRROR_H
#define SLW_CUDA_EXECUTOR_MIRROR_H

#include "codec/residual.h"
#include "cuda/executor/move.h"

/* Its addresses never change. `previous` equals `values` whenever there is nothing to roll back. */
typedef struct slw_mirror {
    int device;
    size_t size; /* Of each array, padded to 16 bytes. */
    float *values, *previous, *keep;
    bool is_captured; /* A graph uses it, so a call may have run that the host never saw. */
} slw_mirror;

/* NULL if the residual is on the host. */
static inline slw_mirror *slw_mirror_of(const slw_feedback *feedback)
{
    return feedback ? feedback->mirror.context : NULL;
}

/* Refuses a residual that is on another GPU. */
slw_status slw_mirror_check(const slw_feedback *feedback, int device);

/* Moves the residual to `device`, which is current, unless it is there. */
slw_status slw_mirror_attach(slw_feedback *feedback, int device);

/* Lets the next rollback undo the call that is being enqueued. */
static inline void slw_mirror_note_call(slw_feedback *feedback)
{
    feedback->can_roll_back = feedback->previous != NULL;
}

/* The move that starts a call: it saves the residual, in `undo` if there is no `previous`, and decays it. */
static inline slw_move slw_mirror_begin(const slw_mirror *mirror, void *undo)
{
    return (slw_move){mirror->previous ? mirror->previous : undo, mirror->values, mirror->size, mirror->keep};
}

#endif
