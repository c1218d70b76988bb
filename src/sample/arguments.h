/* The checks of a call's arguments, which the CPU and GPU samplers share. */
#ifndef SLW_SAMPLE_ARGUMENTS_H
#define SLW_SAMPLE_ARGUMENTS_H

#include <slimwire/sample.h>

slw_status slw_check_vocab(size_t vocab);
slw_status slw_check_logit_dtype(slw_dtype dtype);
slw_status slw_check_token(const char *what, int32_t token, size_t vocab);

/* Copies and checks the caller's slw_logits, and fills in the default stride. */
slw_status slw_logits_read(const slw_logits *theirs, size_t vocab, slw_logits *ours);

/* Copies and checks the caller's slw_drafts. It does not read the arrays, which may be on a GPU. */
slw_status slw_drafts_read(const slw_drafts *theirs, size_t rows, slw_drafts *ours);

/* Checks that the draft lengths account for exactly `rows` rows. `drafts` must come from slw_drafts_read(),
 * and its arrays must be in host memory. */
slw_status slw_check_lengths(const slw_drafts *drafts, size_t rows);

/* Sets the call's error from its first bad row, and says how many rows were bad. */
slw_status slw_fail_rows(slw_status status, size_t row, const char *reason, size_t bad_rows);

#endif
