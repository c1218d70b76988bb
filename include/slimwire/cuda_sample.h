/** @file Sampling and speculative verification for logits on an NVIDIA GPU. Link with `slimwire-cuda`.
 *
 *  The calls give the same tokens as slw_sample() and slw_verify(). They enqueue kernels on `stream`, a
 *  cudaStream_t, and neither allocate, copy nor wait, so a CUDA graph can capture them.
 *
 *  The slw_logits and slw_drafts themselves are in host memory. Every array is in device, managed or pinned
 *  memory, and is read when the kernels run: the settings too, and the arrays that they point to. So a graph
 *  that is replayed sees new positions and new draft lengths. SLW_DRAW_MT19937 is not available. */
#ifndef SLIMWIRE_CUDA_SAMPLE_H
#define SLIMWIRE_CUDA_SAMPLE_H

#include <slimwire/sample.h>

SLW_BEGIN_DECLS

#define SLW_CUDA_MAX_ROWS (1 << 24)

/** Scratch memory on one GPU. Calls that share it must not overlap: keep them on one stream. */
typedef struct slw_cuda_sampler slw_cuda_sampler;

/** Makes a sampler on the current GPU, for calls of 1 to `max_rows` rows.
 *
 *  It takes 16 bytes a token for each row that can run at once, which is one on each multiprocessor.
 *  @return SLW_ERR_UNSUPPORTED if there is no driver or no GPU. */
SLW_API slw_status slw_cuda_sampler_create(size_t vocab, size_t max_rows, slw_cuda_sampler **sampler);

/** Waits for the GPU. */
SLW_API void slw_cuda_sampler_destroy(slw_cuda_sampler *sampler);

/** Enqueues slw_sample(). A bad row gets SLW_NO_TOKEN, and slw_cuda_sampler_synchronize() says why. */
SLW_API slw_status slw_cuda_sample(slw_cuda_sampler *sampler, const slw_logits *logits,
                                   const slw_sampling *settings, int32_t *tokens, void *stream);

/** Enqueues slw_verify(). A request that reaches a bad row gets a count of 0, as all do if the lengths are
 *  bad. Rows after a rejection are read, but nothing in them is an error. */
SLW_API slw_status slw_cuda_verify(slw_cuda_sampler *sampler, const slw_logits *logits,
                                   const slw_sampling *settings, const slw_drafts *drafts, int32_t *tokens,
                                   int32_t *counts, void *stream);

/** Waits for `stream`, and fails as the CPU would have for the first call that met bad input since the last
 *  time. A caller who sees no SLW_NO_TOKEN or count of 0 has no need of it. */
SLW_API slw_status slw_cuda_sampler_synchronize(slw_cuda_sampler *sampler, void *stream);

SLW_END_DECLS

#endif
