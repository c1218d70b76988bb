/* Sampling on the GPU when the vocabulary is cut into contiguous shards, which ascend with the rank and may
 * be empty. Each rank packs its shard of a row into a record. The records of all ranks then replace the
 * row's logits, and give the same token or the same error. Every rank must use the same settings.
 *
 * A record's size depends only on `room`, the largest top_k that a row may have. It never overflows, because
 * the tokens that tie at the top-k threshold are sent as their count and the one of them that would win the
 * draw. A row fails unless it is greedy or has a top_k of 1 to `room`: any other row needs all its logits,
 * and so does verification against a draft's probabilities.
 *
 * Create the sampler for the whole vocabulary, not for the shard. All else is as in
 * <slimwire/cuda_sample.h>. */
#ifndef SLW_CUDA_SAMPLE_SHARD_H
#define SLW_CUDA_SAMPLE_SHARD_H

#include <slimwire/cuda_sample.h>

/* Bytes in one rank's record of one row. Records are aligned to 8 bytes. */
size_t slw_cuda_record_size(size_t room);

/* Fills a record for each row, from the `count` logits of the tokens from `first` on. A stride of 0 means
 * `count`, and an empty shard needs no data. `drafts` is NULL unless the rows are to be verified. */
slw_status slw_cuda_shard_pack(slw_cuda_sampler *sampler, const slw_logits *shard, size_t first, size_t count,
                               const slw_sampling *settings, const slw_drafts *drafts, size_t room,
                               void *records, void *stream);

/* Does slw_cuda_verify() from records, or slw_cuda_sample() if `drafts` is NULL. Rank r's records, one for
 * each row, start `r * rank_stride` bytes into `records`. Even if they are corrupt, each row either gets a
 * token of the vocabulary or fails. */
slw_status slw_cuda_shard_decide(slw_cuda_sampler *sampler, const void *records, size_t ranks,
                                 size_t rank_stride, size_t rows, size_t room, const slw_sampling *settings,
                                 const slw_drafts *drafts, int32_t *tokens, int32_t *counts, void *stream);

#endif
