/* The rows of one call, and the failures among them. */
#ifndef SLW_SAMPLE_BATCH_H
#define SLW_SAMPLE_BATCH_H

#include "sample/sampler.h"

typedef struct slw_batch {
    slw_sampler *sampler;
    slw_logits logits;
    const slw_row_source *sources; /* If not NULL, the rows come from here instead of logits.data. */
    const slw_sampling *settings;
    slw_status status;
    size_t failures, first_bad_row;
    char first_failure[256];
} slw_batch;

/* A row, ready to be drawn from. */
typedef struct slw_batch_row {
    slw_sampling settings;
    slw_row row;
    slw_distribution distribution;
} slw_batch_row;

slw_status slw_batch_open(slw_batch *batch, slw_sampler *sampler, const slw_logits *logits,
                          const slw_sampling *settings);
slw_batch slw_batch_of_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                               slw_dtype dtype, const slw_sampling *settings);

slw_status slw_batch_load_after(slw_batch *batch, size_t index, slw_drafted drafted, slw_batch_row *row);

/* For a row that follows no draft token. */
static inline slw_status slw_batch_load(slw_batch *batch, size_t index, slw_batch_row *row)
{
    return slw_batch_load_after(batch, index, (slw_drafted){0}, row);
}

/* Records `status` as the row's failure unless it is SLW_OK. Returns whether it is SLW_OK. */
bool slw_batch_note(slw_batch *batch, size_t index, slw_status status);

/* Fails if any row did. */
slw_status slw_batch_close(const slw_batch *batch);

/* Calls `action`, which is slw_mt19937_mark() or slw_mt19937_rewind(), on the generators of `count` rows. */
void slw_batch_generators(const slw_batch *batch, size_t first, size_t count, void (*action)(slw_mt19937 *));

#endif
