/** @file
 *  Sampling, speculative verification and log-probabilities for logits on an NVIDIA GPU.
 *
 *  Link with `slimwire-cuda`. The calls give the same bits as their namesakes in `<slimwire/sample.h>`. They
 *  enqueue kernels on `stream`, a cudaStream_t, and neither allocate, copy nor wait, so a CUDA graph can
 *  capture them. Even one row is spread over all multiprocessors. Sampling takes three launches for each wave
 *  of as many rows as the GPU has multiprocessors, and verification one more in all.
 *
 *  The slw_logits and slw_drafts themselves are in host memory. Every array is in device, managed or pinned
 *  memory, and is read when the kernels run: the settings too, and the arrays that they point to. So a graph
 *  that is replayed sees new positions and new draft lengths. Many thread blocks read each row's settings, so
 *  they are best kept in device memory. SLW_DRAW_MT19937 is not available.
 *
 *  ```c
 *  slw_cuda_sampler *sampler;
 *  slw_cuda_sampler_create(vocab, max_rows, &sampler);
 *  slw_cuda_sample(sampler, SLW_LOGITS(.data = device_logits, .rows = rows), device_settings,
 *                  device_tokens, stream);
 *  slw_cuda_sampler_synchronize(sampler, stream); // Optional: says why a row got SLW_NO_TOKEN.
 *  ```
 *
 *  Exponentials are computed in double precision, so rows without top-k or min-p cost more on GPUs that have
 *  few FP64 units. */
#ifndef SLIMWIRE_CUDA_SAMPLE_H
#define SLIMWIRE_CUDA_SAMPLE_H

#include <slimwire/sample.h>

SLW_BEGIN_DECLS

/** The most rows that a sampler can be made for. */
#define SLW_CUDA_MAX_ROWS (1 << 24)

/** The largest `count` of slw_cuda_top_logprobs(). */
#define SLW_CUDA_MAX_TOP_LOGPROBS 1024

/** Scratch memory on one GPU. Calls that share it must not overlap: keep them on one stream. */
typedef struct slw_cuda_sampler slw_cuda_sampler;

/** Makes a sampler on the current GPU, for calls of 1 to `max_rows` rows.
 *
 *  It takes a little over 16 bytes a token for each row, up to as many rows as there are multiprocessors.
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

/** Enqueues slw_logprobs(). A bad row gets NaN. `tokens` may come from an earlier call on the stream. */
SLW_API slw_status slw_cuda_logprobs(slw_cuda_sampler *sampler, const slw_logits *logits,
                                     const slw_sampling *settings, const int32_t *tokens, float *logprobs,
                                     void *stream);

/** Enqueues slw_top_logprobs(), which writes `count` tokens and log-probabilities for each row.
 *
 *  @return SLW_ERR_ARG if `count` is above SLW_CUDA_MAX_TOP_LOGPROBS. */
SLW_API slw_status slw_cuda_top_logprobs(slw_cuda_sampler *sampler, const slw_logits *logits,
                                         const slw_sampling *settings, size_t count, int32_t *tokens,
                                         float *logprobs, void *stream);

/** Waits for `stream`, and fails as the CPU would have for the first call that met bad input since the last
 *  time. A caller who sees no SLW_NO_TOKEN, NaN or count of 0 has no need of it. */
SLW_API slw_status slw_cuda_sampler_synchronize(slw_cuda_sampler *sampler, void *stream);

SLW_END_DECLS

#endif
