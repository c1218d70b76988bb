/* What the sampler is timed against. Each takes one row of float32 logits. */
#ifndef SLW_BENCH_SAMPLE_BASELINES_H
#define SLW_BENCH_SAMPLE_BASELINES_H

#include <slimwire/sample.h>

/* One pass, with the sampler's instruction set and no check for NaN. */
int32_t baseline_argmax(const float *logits, size_t vocab);

/* These only sort the row's tokens, in the sampler's scratch memory, and give the first. */
int32_t baseline_qsort(slw_sampler *sampler, const float *logits);
int32_t baseline_radix_sort(slw_sampler *sampler, const float *logits);

/* llama.cpp's chain for the same settings. NULL if memory runs out. */
typedef struct baseline_llama baseline_llama;
baseline_llama *baseline_llama_create(const slw_sampling *settings, size_t vocab);
int32_t baseline_llama_sample(baseline_llama *llama, const float *logits);
void baseline_llama_destroy(baseline_llama *llama);

#endif
