/* The inside of an slw_feedback, for back ends that keep the residual in other memory. */
#ifndef SLW_CODEC_RESIDUAL_H
#define SLW_CODEC_RESIDUAL_H

#include <stdbool.h>

#include <slimwire/core.h>

/* While a mirror is attached, it holds the true residual. Each public function downloads before it looks, and
 * uploads after it changes anything. Both move `values`, and `previous` if there is one. */
typedef struct slw_feedback_mirror {
    void *context;
    slw_status (*download)(slw_feedback *feedback); /* May set `can_roll_back`. */
    slw_status (*upload)(slw_feedback *feedback);
    slw_status (*upload_keep)(slw_feedback *feedback);
    void (*destroy)(void *context);
} slw_feedback_mirror;

struct slw_feedback {
    size_t count;
    float *values;
    float *previous;    /* The values before the last call. NULL without the option `rollback`. */
    bool can_roll_back; /* Whether `previous` holds anything. */
    bool in_use;
    float keep;                 /* 1 - decay. Each call first multiplies the residual by it. */
    slw_feedback_mirror mirror; /* Attached if it has a context. */
};

/* As slw_feedback_acquire(), which is for the host and so refuses a feedback with a mirror. */
slw_status slw_feedback_claim(slw_feedback *feedback, size_t count);

#endif
