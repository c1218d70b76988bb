/* Checks and times the sampler on the current GPU, for one batch of logits. */
#ifndef SLW_BENCH_GPU_SAMPLE_MEASURE_H
#define SLW_BENCH_GPU_SAMPLE_MEASURE_H

#include <slimwire/sample.h>

#include "bench/common/bench.h"

typedef struct sampler_recipe {
    const char *name;
    float temperature, top_p;
    int32_t top_k;
} sampler_recipe;

enum { SAMPLER_RECIPE_COUNT = 5 };
extern const sampler_recipe sampler_recipes[SAMPLER_RECIPE_COUNT];

/* Times are those of one call, among many that run back to back. */
typedef struct sampler_result {
    double seconds;        /* Replayed from a graph, which leaves out the host's work. */
    double launch_seconds; /* Launched on a stream. */
    size_t wrong;          /* Tokens that differ from the host's, either way. */
} sampler_result;

typedef struct sampler_results {
    sampler_result copy; /* Of the logits, by cudaMemcpyAsync(). */
    sampler_result recipes[SAMPLER_RECIPE_COUNT];
} sampler_results;

/* The logits are in host memory, and their stride is the vocabulary. Calls go round `positions` positions,
 * since the cost of a draw depends on its noise. */
slw_status sampler_measure(const bench_timer *timer, const slw_logits *logits, size_t positions,
                           sampler_results *results);

#endif
