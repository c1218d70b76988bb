/* The maximum and the k largest. One pass finds the peak of each span;
 * only spans with a high peak are read again. */
#include "core/util.h"
#include "sample/sampler.h"

static size_t span_count(const slw_row *row)
{
    return slw_div_up(row->count, SLW_PEAK_SPAN);
}

/* The index of the first logit from `start` on that is at least `bar` or is NaN. There must be one. */
static size_t find(const slw_row *row, size_t start, float bar)
{
    while (slw_logit_at(row->logits, row->dtype, start) < bar)
        start++;
    return start;
}

size_t slw_row_scan(slw_sampler *sampler, const slw_row *row)
{
    sampler->peak = -INFINITY;
    if (!row->count)
        return 0;
    if (!sampler->kernels.peaks(row->logits, row->dtype, row->count, sampler->peaks))
        return find(row, 0, INFINITY);

    /* Taking the peaks of the peaks gives a three-level tree, so finding the maximum takes three short
     * searches. */
    slw_row peaks = {sampler->peaks, SLW_FLOAT32, NULL, span_count(row)};
    float *upper = sampler->spare[0];
    size_t best = 0;
    sampler->kernels.peaks(peaks.logits, peaks.dtype, peaks.count, upper);
    for (size_t i = 1; i < span_count(&peaks); i++)
        best = upper[i] > upper[best] ? i : best;
    float top = sampler->peak = upper[best];
    if (top == -INFINITY)
        return row->count;
    return find(row, find(&peaks, best * SLW_PEAK_SPAN, top) * SLW_PEAK_SPAN, top);
}

/* A threshold that at least k values reach, and at most k + `slack` unless there are ties. Returns -FLT_MAX
 * if there is none. The search takes doubling steps down from the peak before it bisects, because the answer
 * is seldom far below the peak. */
static float bisect(const slw_sampler *sampler, const float *values, size_t count, size_t k, size_t slack)
{
    uint32_t low = slw_key(-FLT_MAX), high = count < k ? low : slw_key(sampler->peak + 0.0f);
    for (size_t step = 1 << 22; low < high; step = slw_min(2 * step, UINT32_MAX)) {
        uint32_t middle = high - (uint32_t)slw_min((high - low) / 2, step);
        size_t reaching = sampler->kernels.count(values, count, slw_key_value(middle));
        low = reaching < k ? low : middle;
        high = reaching < k ? middle - 1 : high;
        if (reaching >= k && reaching - k <= slack)
            break;
    }
    return slw_key_value(low);
}

static float kth_largest(const slw_sampler *sampler, const float *values, size_t count, size_t k)
{
    if (count < k)
        return -FLT_MAX;
    float below = bisect(sampler, values, count, k, 0), kth = FLT_MAX;
    for (size_t i = 0; i < count; i++)
        kth = values[i] >= below && values[i] < kth ? values[i] : kth;
    return kth;
}

size_t slw_row_select(slw_sampler *sampler, const slw_row *row, size_t k, float temperature, float *bar)
{
    const slw_sample_kernels *kernels = &sampler->kernels;
    float *values = sampler->values;

    /* A threshold that k spans' peaks reach is also reached by at least k logits, so only those spans can
     * hold the top k. */
    float low = slw_lowest_tied(bisect(sampler, sampler->peaks, span_count(row), k, k / 4), temperature);
    size_t spans = kernels->collect(sampler->peaks, SLW_FLOAT32, sampler->every_token, span_count(row), low,
                                    sampler->spare[0], sampler->spare_tokens);
    size_t count = 0;
    for (size_t i = 0; i < spans; i++) {
        size_t start = (size_t)sampler->spare_tokens[i] * SLW_PEAK_SPAN;
        count += kernels->collect(slw_logit_address(row->logits, row->dtype, start), row->dtype,
                                  row->tokens + start, slw_min(SLW_PEAK_SPAN, row->count - start), low,
                                  values + count, sampler->tokens + count);
    }
    *bar = slw_lowest_tied(kth_largest(sampler, values, count, k), temperature);
    return kernels->collect(values, SLW_FLOAT32, sampler->tokens, count, *bar, values, sampler->tokens);
}

/* One byte of the radix sort's key, for descending order. Adding zero turns -0 into +0, so that they tie. */
static size_t digit(float value, unsigned shift)
{
    return ~slw_key(value + 0.0f) >> shift & 0xff;
}

static void scatter(const float *restrict values, const int32_t *restrict tokens, size_t count,
                    unsigned shift, float *restrict to_values, int32_t *restrict to_tokens)
{
    uint32_t starts[257] = {0};
    for (size_t i = 0; i < count; i++)
        starts[digit(values[i], shift) + 1]++;
    for (size_t i = 1; i < 256; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++) {
        uint32_t place = starts[digit(values[i], shift)]++;
        to_values[place] = values[i];
        to_tokens[place] = tokens[i];
    }
}

void slw_list_sort(slw_sampler *sampler, size_t count)
{
    for (unsigned shift = 0; shift < 32; shift += 16) {
        scatter(sampler->values, sampler->tokens, count, shift, sampler->spare[0], sampler->spare_tokens);
        scatter(sampler->spare[0], sampler->spare_tokens, count, shift + 8, sampler->values, sampler->tokens);
    }
}
