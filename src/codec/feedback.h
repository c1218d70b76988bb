/* How a call borrows a residual, so that a failure leaves it as it was. */
#ifndef SLW_CODEC_FEEDBACK_H
#define SLW_CODEC_FEEDBACK_H

#include <slimwire/core.h>

/* Marks the feedback as in use. Fails if it already is, or if it does not hold `count` values. */
slw_status slw_feedback_acquire(slw_feedback *feedback, size_t count);
void slw_feedback_release(slw_feedback *feedback);

/* The bytes that slw_feedback_begin() needs in order to undo the call. */
size_t slw_feedback_undo_size(const slw_feedback *feedback);

/* Saves the residual in `undo`, applies the decay, and returns the values for the call to update in place.
 * One of the next two functions follows. `undo` may be NULL if the call cannot fail. */
float *slw_feedback_begin(slw_feedback *feedback, void *undo);
void slw_feedback_commit(slw_feedback *feedback);
void slw_feedback_abort(slw_feedback *feedback, void *undo);

/* Comes first in every call, so that a rollback of one that never commits changes nothing. */
void slw_feedback_skip(slw_feedback *feedback);

#endif
