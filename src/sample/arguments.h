/* The checks of a call's arguments, which the CPU and GPU samplers share. */
#ifndef SLW_SAMPLE_ARGUMENTS_H
#define SLW_SAMPLE_ARGUMENTS_H

#include <slimwire/sample.h>

slw_status slw_check_vocab(size_t vocab);
slw_status slw_check_logit_dtype(slw_dtype dtype);
slw_status slw_check_token(const char *what, int32_t token, size_t vocab);

/* Copies and checks the caller's description, and fills in its stride. */
slw_status slw_logits_read(const slw_logits *theirs, size_t vocab, slw_logits *ours);

/* Likewise, but it does not read the arrays. */
slw_status slw_drafts_read(const slw_drafts *theirs, size_t rows, slw_drafts *ours);

/* For drafts that have been read, and lie in host memory. */
slw_status slw_check_lengths(const slw_drafts *drafts, size_t rows);

/* Fails a call for the first of its bad rows. */
slw_status slw_fail_rows(slw_status status, size_t row, const char *reason, size_t bad_rows);

#endif
