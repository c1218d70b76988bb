/* A sampler on the CPU and one on the GPU, which must always agree. */
#ifndef TESTS_CUDA_SAMPLE_TWINS_H
#define TESTS_CUDA_SAMPLE_TWINS_H

#include <slimwire/cuda_sample.h>

#include "cuda/gpu.h"

enum { TWINS_MAX_ROWS = 1200 };

typedef struct twins {
    size_t vocab;
    slw_sampler *cpu;
    slw_cuda_sampler *gpu;
    size_t offset; /* Bytes by which the device's copy of the logits misses alignment. */
    /* If there are ranks, the GPU works from the records of their shards. Rank r's starts at starts[r]. */
    size_t ranks, room;
    const size_t *starts;
    int32_t tokens[TWINS_MAX_ROWS], counts[TWINS_MAX_ROWS];
} twins;

twins *twins_create(size_t vocab);
void twins_destroy(twins *pair);

/* Verifies on both, or samples if `drafts` is NULL, from arguments in host memory. Fails the test unless
 * tokens, counts, status and message are the same, and leaves them for the caller. */
slw_status twins_run(twins *pair, const slw_logits *logits, const slw_sampling *settings,
                     const slw_drafts *drafts);

/* Likewise, for the bits of slw_top_logprobs() if `asked` is NULL, and otherwise of slw_logprobs(). */
slw_status twins_logprobs(twins *pair, const slw_logits *logits, const slw_sampling *settings,
                          const int32_t *asked, size_t count);

#endif
