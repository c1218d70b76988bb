/* The maximum and the k largest. One pass finds the peak of each span; only spans with a high peak are read
 * again. */
#include "core/util.h"
#include "sample/sampler.h"

static size_t span_count(const slw_row *row)
{
    return slw_div_up(row->count, SLW_PEAK_SPAN);
}

/* From index `start` on, where there must be one: the first logit that reaches `bar` or is NaN. */
static size_t find(const slw_row *row, size_t start, float bar)
{
    while (slw_logit_at(row->logits, row->dtype, start) < bar)
        start++;
    return start;
}

size_t slw_row_scan(slw_sampler *sampler, const slw_row *row)
{
    if (!row->count)
        return 0;
    if (!sampler->kernels->peaks(row->logits, row->dtype, row->count, sampler->peaks))
        return find(row, 0, INFINITY);

    /* The peaks of the peaks lead to the maximum in three short searches. */
    slw_row peaks = {sampler->peaks, SLW_FLOAT32, NULL, span_count(row)};
    float *upper = sampler->spare[0];
    size_t best = 0;
    sampler->kernels->peaks(peaks.logits, peaks.dtype, peaks.count, upper);
    for (size_t i = 1; i < span_count(&peaks); i++)
        best = upper[i] > upper[best] ? i : best;
    float top = upper[best];
    if (top == -INFINITY)
        return row->count;
    return find(row, find(&peaks, best * SLW_PEAK_SPAN, top) * SLW_PEAK_SPAN, top);
}

/* The k-th largest value, or a lower one that fewer than k + slack reach. At least -FLT_MAX. */
static float bisect(const slw_sampler *sampler, const float *values, size_t count, size_t k, size_t slack)
{
    uint32_t low = slw_key(-FLT_MAX), high = count < k ? low : slw_key(FLT_MAX);
    while (low < high) {
        uint32_t middle = high - (high - low) / 2;
        size_t reaching = sampler->kernels->count(values, count, slw_key_value(middle));
        low = reaching < k ? low : middle;
        high = reaching < k ? middle - 1 : high;
        if (reaching - k < slack)
            break;
    }
    return slw_key_value(low);
}

size_t slw_row_select(slw_sampler *sampler, const slw_row *row, size_t k, float temperature, float *bar)
{
    const slw_sample_kernels *kernels = sampler->kernels;
    float *values = sampler->values;

    /* If k peaks reach a value, so do k logits. */
    float low = slw_lowest_tied(bisect(sampler, sampler->peaks, span_count(row), k, k / 8 + 1), temperature);
    size_t spans = kernels->collect(sampler->peaks, SLW_FLOAT32, sampler->every_token, span_count(row), low,
                                    sampler->spare[0], sampler->spare_tokens);
    size_t count = 0;
    for (size_t i = 0; i < spans; i++) {
        size_t start = (size_t)sampler->spare_tokens[i] * SLW_PEAK_SPAN;
        count += kernels->collect(slw_logit_address(row->logits, row->dtype, start), row->dtype,
                                  row->tokens + start, slw_min(SLW_PEAK_SPAN, row->count - start), low,
                                  values + count, sampler->tokens + count);
    }
    *bar = slw_lowest_tied(bisect(sampler, values, count, k, 0), temperature);
    return kernels->collect(values, SLW_FLOAT32, sampler->tokens, count, *bar, values, sampler->tokens);
}

/* Adding zero makes -0 and +0 one value. */
static size_t digit(float value, unsigned shift)
{
    return ~slw_key(value + 0.0f) >> shift & 0xff;
}

void slw_list_sort(slw_sampler *sampler, size_t count)
{
    float *values[2] = {sampler->values, sampler->spare[0]};
    int32_t *tokens[2] = {sampler->tokens, sampler->spare_tokens};
    for (unsigned shift = 0, from = 0; shift < 32; shift += 8, from ^= 1) {
        uint32_t starts[257] = {0};
        for (size_t i = 0; i < count; i++)
            starts[digit(values[from][i], shift) + 1]++;
        for (size_t i = 1; i < 256; i++)
            starts[i] += starts[i - 1];
        for (size_t i = 0; i < count; i++) {
            uint32_t place = starts[digit(values[from][i], shift)]++;
            values[!from][place] = values[from][i];
            tokens[!from][place] = tokens[from][i];
        }
    }
}
