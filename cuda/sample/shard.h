/* Sampling on the GPU when the vocabulary is cut into contiguous shards, which ascend with the rank and may
 * be empty. Each rank packs its shard of a row into a record. The records of all ranks then stand in for the
 * row's logits, and give the same token or the same error. Every rank must use the same settings.
 *
 * A record's size depends only on `room`, the largest top_k that a row may have, and it never overflows: any
 * number of ties at the cut travel as a count, and the one of them that would win the draw. A row that is
 * neither greedy nor within `room` fails. It needs all its logits, as do drafts with probabilities.
 *
 * The sampler is one for the whole vocabulary, and all else is as in <slimwire/cuda_sample.h>. */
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

/* slw_cuda_verify(), or slw_cuda_sample() if `drafts` is NULL. Each rank's records of all the rows lie
 * `rank_stride` bytes after those of the rank before. Whatever bytes they hold, a row gets a
 * token of the vocabulary or fails. */
slw_status slw_cuda_shard_decide(slw_cuda_sampler *sampler, const void *records, size_t ranks,
                                 size_t rank_stride, size_t rows, size_t room, const slw_sampling *settings,
                                 const slw_drafts *drafts, int32_t *tokens, int32_t *counts, void *stream);

#endif
