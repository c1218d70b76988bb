/* The sampler's scratch memory, and the stages of a row. A stage fails without naming the row. */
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
    uint32_t *repeats;    /* Zero between rows. */
    float *edited;
    float *peaks, peak; /* Of each span of the row last scanned, and of all. */
    float *values;      /* With `tokens`, the list that one stage leaves for the next. */
    int32_t *tokens;
    float *spare[2];
    int32_t *spare_tokens;
};

/* Logits after bias, penalties and mask, for some ascending tokens. */
typedef struct slw_row {
    const void *logits;
    slw_dtype dtype;
    const int32_t *tokens;
    size_t count;
} slw_row;

/* tokens[i], which ascend, has the probability sampler->values[i] * scale. Any other token has none. */
typedef struct slw_distribution {
    const int32_t *tokens;
    size_t count;
    float scale;
    bool ordered; /* Top-p ran, so ties and running sums go by descending probability. */
    bool is_cut;  /* Tokens may have been dropped for some other reason than that they underflowed. */
    float top;    /* The highest score: a logit over the temperature. */
    double norm;  /* A kept token's probability is exp(score - top) * norm. */
} slw_distribution;

/* settings.c */

/* slw_sampling_read() without the checks of the fields. */
slw_status slw_sampling_copy(const slw_sampling *settings, size_t row, slw_sampling *ours);

/* row.c */

/* The `count` logits of the tokens from `first` on. */
slw_row slw_row_edit(slw_sampler *sampler, const void *logits, slw_dtype dtype, size_t first, size_t count,
                     const slw_sampling *settings, slw_drafted drafted);

/* Applies bias and penalties to sampler->edited, which is indexed by token. */
void slw_row_adjust(slw_sampler *sampler, size_t first, size_t count, const slw_sampling *settings,
                    slw_drafted drafted);

/* shard.c */

/* Joins records into a row in the sampler's list. `rest` is the largest logit that they left out. */
slw_status slw_row_merge(slw_sampler *sampler, const slw_row_source *records, slw_dtype dtype,
                         const slw_sampling *settings, slw_drafted drafted, slw_row *row, float *rest);

/* select.c */

/* Fills sampler->peaks. Gives the index of the first NaN or +Inf, or else of the first maximum, or row->count
 * if every logit is -Inf. */
size_t slw_row_scan(slw_sampler *sampler, const slw_row *row);

/* Lists the finite logits of a scanned row that score as much as the k-th largest, and counts them.
 * `bar` is the lowest logit that would. */
size_t slw_row_select(slw_sampler *sampler, const slw_row *row, size_t k, float temperature, float *bar);

/* Sorts the sampler's list by descending value. Equal values keep their order. */
void slw_list_sort(slw_sampler *sampler, size_t count);

/* nucleus.c */

/* The last probability that top-p adds from the sampler's list, or 0 if the list ends first. */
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
