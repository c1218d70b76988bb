/* Top-p without a full sort. The probabilities are partitioned as in quicksort, and the part with the larger
 * values is visited first. A part whose order cannot change the total (see slw_survey) is added unsorted, and
 * the parts below the cut-off are never visited. */
#include "sample/sampler.h"

enum { FEW = 12 };

typedef struct walk {
    const slw_sample_kernels *kernels;
    float total, top_p;
} walk;

static void insertion_sort(float *values, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        float value = values[i];
        size_t j = i;
        for (; j && values[j - 1] < value; j--)
            values[j] = values[j - 1];
        values[j] = value;
    }
}

/* Adds `values` to the total in descending order. Returns the one that reaches top_p, or 0 if none does. The
 * two arrays swap roles at each level of recursion. In both, the parts that callers have yet to visit lie
 * before the pointers, so they are not overwritten. */
static float descend(walk *state, float *values, size_t count, float *spare)
{
    while (count > FEW) {
        slw_survey survey = state->kernels->survey(values, count, state->total);
        if (slw_survey_is_short(survey, state->total, state->top_p)) {
            state->total += survey.gain;
            return 0;
        }
        if (survey.least == survey.most)
            return slw_add_in_order(&state->total, state->top_p, values, count);

        size_t above = state->kernels->split(values, count, slw_survey_pivot(survey), spare);
        count -= above;
        float cut = descend(state, spare, above, values + count);
        if (cut > 0)
            return cut;
    }
    insertion_sort(values, count);
    return slw_add_in_order(&state->total, state->top_p, values, count);
}

float slw_nucleus_cut(slw_sampler *sampler, size_t count, float scale, float top_p)
{
    walk state = {&sampler->kernels, 0, top_p};
    float *low = sampler->spare[0], *high = sampler->spare[1];
    state.kernels->scale(sampler->values, count, scale, low);

    size_t above = state.kernels->split(low, count, slw_first_pivot(top_p, count), high);
    float cut = descend(&state, high, above, low + count - above);
    return cut > 0 ? cut : descend(&state, low, count - above, high);
}
