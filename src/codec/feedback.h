/* The definition of slw_feedback, and the functions by which a call acquires and releases its residual. */
#ifndef SLW_CODEC_FEEDBACK_H
#define SLW_CODEC_FEEDBACK_H

#include <stdbool.h>

#include <slimwire/core.h>

/* A keeper holds the residual somewhere else, such as on a GPU. While one is attached, its copy is the
 * authoritative one: each public function downloads before it reads the residual, and uploads after it
 * changes it. Both transfers cover `values`, and `previous` if there is one. */
typedef struct slw_residual_keeper {
    void *context;
    slw_status (*download)(slw_feedback *feedback); /* May set `can_roll_back`. */
    slw_status (*upload)(slw_feedback *feedback);
    slw_status (*upload_keep)(slw_feedback *feedback);
    void (*destroy)(void *context);
} slw_residual_keeper;

struct slw_feedback {
    size_t count;
    float *values;
    float *previous; /* The values before the last call. NULL without the option `rollback`. */
    /* Whether `previous` is valid. Each call clears this first, and sets it on success. */
    bool can_roll_back;
    bool in_use;                /* Set by slw_feedback_acquire(), and cleared by the call as it ends. */
    float keep;                 /* 1 - decay. Each call first multiplies the residual by it. */
    slw_residual_keeper keeper; /* Attached if it has a context. */
};

/* Fails if the feedback is in use, does not hold `count` values, or is on a GPU and wanted `on_host`. */
slw_status slw_feedback_acquire(slw_feedback *feedback, size_t count, bool on_host);

/* Marks the call as undoable by a rollback. The call must have saved the old residual in `previous`. */
static inline void slw_feedback_commit(slw_feedback *feedback)
{
    feedback->can_roll_back = feedback->previous != NULL;
}

/* `feedback` may be NULL. */
static inline void slw_feedback_release(slw_feedback *feedback)
{
    if (feedback)
        feedback->in_use = false;
}

#endif
