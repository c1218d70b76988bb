/* Sampling when the vocabulary is cut into contiguous shards, which ascend with the rank and may be empty.
 *
 * Each rank packs its shard of a row into a record of candidates. The records of all ranks then stand in for
 * the row's logits, and give the same token or the same error. Every rank must use the same settings.
 *
 * `settings` is always the caller's whole array, or NULL, and `row` an index into it. `dtype` must have
 * passed slw_check_logit_dtype(). */
#ifndef SLW_SAMPLE_SHARD_H
#define SLW_SAMPLE_SHARD_H

#include "sample/arguments.h"
#include "sample/rules.h"

/* Where one row is: `ranks` records that lie `stride` bytes apart, or all its logits if `ranks` is 0. */
typedef struct slw_row_source {
    const void *data;
    size_t ranks, stride;
} slw_row_source;

/* Copies and checks one row's settings. */
slw_status slw_sampling_read(const slw_sampling *settings, size_t row, size_t vocab, slw_sampling *ours);

/* Bytes in each rank's record, whatever its shard. 0 if the row needs all its logits: it is neither greedy
 * nor top-k, or its settings are bad, which sampling will then report. */
size_t slw_shard_record_size(const slw_sampler *sampler, slw_dtype dtype, const slw_sampling *settings,
                             size_t row);

/* Fills a record, at any alignment, from the `count` logits of the tokens from `first` on, which must lie
 * within the vocabulary. A NaN or +Inf logit is packed too, so that every rank reports it. */
void slw_shard_pack(slw_sampler *sampler, const void *logits, slw_dtype dtype, size_t first, size_t count,
                    const slw_sampling *settings, size_t row, slw_drafted drafted, void *record);

/* True if a record had no room for all the logits that tie at the top-k cut-off, so that the row needs all
 * its logits after all. */
bool slw_shard_overflowed(slw_sampler *sampler, const slw_row_source *records, slw_dtype dtype,
                          const slw_sampling *settings, size_t row, slw_drafted drafted);

/* slw_sample() and slw_verify(), on rows that are logits, or records that did not overflow. */
slw_status slw_sample_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                              slw_dtype dtype, const slw_sampling *settings, int32_t *tokens);
slw_status slw_verify_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                              slw_dtype dtype, const slw_sampling *settings, const slw_drafts *drafts,
                              int32_t *tokens, int32_t *counts);

#endif
