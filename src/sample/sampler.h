/* The sampler's scratch memory, and the stages that a row goes through. A stage's error message does not name
 * the row; batch.c adds that.
 *
 * Terms used throughout this folder:
 *
 *     row     the logits for one draw
 *     edit    to apply the bias, penalties and mask to a row
 *     score   a logit divided by the temperature
 *     weight  exp(score - the highest score), an unnormalised probability
 *     peak    the highest logit of a row, or of a span of SLW_PEAK_SPAN logits
 *     bar     a threshold; a value "reaches" it if it is at least as large
 *     list    the sampler's `values` and `tokens`, which one stage leaves for the next */
#ifndef SLW_SAMPLE_SAMPLER_H
#define SLW_SAMPLE_SAMPLER_H

#include "core/error.h"
#include "sample/fault.h"
#include "sample/kernels.h"
#include "sample/shard.h"

/* Every array has room for the vocabulary and the kernels' slack. */
struct slw_sampler {
    size_t vocab;
    slw_sample_kernels kernels;
    int32_t *every_token; /* 0, 1, 2, ... */
    uint32_t *repeats;    /* Each token's count in the history. All zero between rows. */
    float *edited;
    float *peaks, peak; /* For the last row scanned: each span's maximum, and the row's. */
    float *values;      /* With `tokens`, the list. */
    int32_t *tokens;
    float *spare[2];
    int32_t *spare_tokens;
};

/* The edited logits of `count` tokens, which are in ascending order. */
typedef struct slw_row {
    const void *logits;
    slw_dtype dtype;
    const int32_t *tokens;
    size_t count;
} slw_row;

/* tokens[i] has the probability sampler->values[i] * scale, and any other token has zero. The tokens are in
 * ascending order. */
typedef struct slw_distribution {
    const int32_t *tokens;
    size_t count;
    float scale;
    bool ordered; /* Top-p ran, so ties and running sums go by descending probability. */
    bool is_cut;  /* Greedy sampling, top-k, top-p or min-p may have dropped tokens. */
    float top;    /* The highest score: a logit over the temperature. */
    double norm;  /* A kept token's probability is exp(score - top) * norm. */
} slw_distribution;

/* settings.c */

/* slw_sampling_read() without the checks of the fields. */
slw_status slw_sampling_copy(const slw_sampling *settings, size_t row, slw_sampling *ours);

/* row.c */

/* Edits the `count` logits of the tokens from `first` on. If the settings need no edits, the row points to
 * `logits`. */
slw_row slw_row_edit(slw_sampler *sampler, const void *logits, slw_dtype dtype, size_t first, size_t count,
                     const slw_sampling *settings, slw_drafted drafted);

/* Applies bias and penalties to sampler->edited, which is indexed by token. */
void slw_row_adjust(slw_sampler *sampler, size_t first, size_t count, const slw_sampling *settings,
                    slw_drafted drafted);

/* shard.c */

/* Merges all ranks' records into a row, which is stored in the sampler's list. `rest` gets the largest logit
 * that any record left out. */
slw_status slw_row_merge(slw_sampler *sampler, const slw_row_source *records, slw_dtype dtype,
                         const slw_sampling *settings, slw_drafted drafted, slw_row *row, float *rest);

/* select.c */

/* Fills sampler->peaks. Gives the index of the first NaN or +Inf, or else of the first maximum, or row->count
 * if every logit is -Inf. */
size_t slw_row_scan(slw_sampler *sampler, const slw_row *row);

/* Top-k for a row that has been scanned. Fills the sampler's list with the finite logits that score at least
 * as high as the k-th largest, and returns their number, which ties can make larger than k. `bar` gets the
 * lowest logit that would qualify. */
size_t slw_row_select(slw_sampler *sampler, const slw_row *row, size_t k, float temperature, float *bar);

/* Sorts the sampler's list by descending value. Equal values keep their order. */
void slw_list_sort(slw_sampler *sampler, size_t count);

/* nucleus.c */

/* The top-p cut-off: the probability at which the sampler's list, scaled by `scale` and summed in descending
 * order, reaches `top_p`. Returns 0 if it never does. */
float slw_nucleus_cut(slw_sampler *sampler, size_t count, float scale, float top_p);

/* distribution.c */

slw_status slw_row_distribution(slw_sampler *sampler, const slw_row *row, const slw_sampling *settings,
                                slw_distribution *distribution);
float slw_probability(const slw_sampler *sampler, const slw_distribution *distribution, int32_t token);

/* draw.c */

/* The Gumbel draw on one of the streams of noise.h. SLW_NO_TOKEN if every probability is zero. */
int32_t slw_race(slw_sampler *sampler, const slw_distribution *distribution, const slw_sampling *settings,
                 uint32_t stream);

/* The draw that the settings name. It may reorder the sampler's list. */
int32_t slw_draw_token(slw_sampler *sampler, const slw_distribution *distribution,
                       const slw_sampling *settings);

/* mt19937.c */

double slw_mt19937_uniform(slw_mt19937 *generator);
void slw_mt19937_mark(slw_mt19937 *generator);
void slw_mt19937_rewind(slw_mt19937 *generator);

#endif
