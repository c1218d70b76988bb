#include "sample/kernels.h"

#include "core/cpu.h"
#include "core/util.h"
#include "sample/rules.h"

static bool peaks(const void *logits, slw_dtype dtype, size_t count, float *out)
{
    bool nan = false;
    for (size_t start = 0; start < count; start += SLW_PEAK_SPAN) {
        float peak = -INFINITY;
        for (size_t i = start; i < slw_min(count, start + SLW_PEAK_SPAN); i++) {
            float logit = slw_logit_at(logits, dtype, i);
            if (!(logit <= peak)) {
                nan |= isnan(logit);
                peak = logit;
            }
        }
        *out++ = peak;
    }
    return !nan;
}

static void widen(const void *logits, slw_dtype dtype, size_t count, float *values)
{
    for (size_t i = 0; i < count; i++)
        values[i] = slw_logit_at(logits, dtype, i);
}

static void mask(float *values, size_t first, size_t count, const uint32_t *allowed)
{
    for (size_t i = 0; i < count; i++)
        values[i] = slw_is_allowed(allowed, first + i) ? values[i] : -INFINITY;
}

static size_t count_reaching(const float *values, size_t count, float bar)
{
    uint32_t reaching = 0;
    for (size_t i = 0; i < count; i++)
        reaching += values[i] >= bar;
    return reaching;
}

static size_t collect(const void *values, slw_dtype dtype, const int32_t *tokens, size_t count, float bar,
                      float *kept, int32_t *kept_tokens)
{
    size_t found = 0;
    for (size_t i = 0; i < count; i++) {
        float value = slw_logit_at(values, dtype, i);
        kept[found] = value;
        kept_tokens[found] = tokens[i];
        found += value >= bar;
    }
    return found;
}

static void exponentiate(const void *logits, slw_dtype dtype, size_t count, float temperature, float top,
                         float *weights)
{
    for (size_t i = 0; i < count; i++)
        weights[i] = slw_exp(slw_logit_at(logits, dtype, i) / temperature - top);
}

static slw_exact_sum sum(const float *values, size_t count)
{
    slw_exact_sum total = {0, 0};
    for (size_t i = 0; i < count; i++)
        slw_exact_sum_add(&total, values[i]);
    return total;
}

static void scale(const float *values, size_t count, float factor, float *scaled)
{
    for (size_t i = 0; i < count; i++)
        scaled[i] = values[i] * factor;
}

static slw_survey survey(const float *values, size_t count, float total)
{
    slw_survey result = {.least = INFINITY};
    for (size_t i = 0; i < count; i++)
        slw_survey_add(&result, total, values[i]);
    return result;
}

static size_t split(float *values, size_t count, float pivot, float *above)
{
    size_t moved = 0;
    for (size_t i = 0; i < count; i++) {
        float value = values[i];
        values[i - moved] = above[moved] = value;
        moved += value > pivot;
    }
    return moved;
}

static void hash(uint32_t prefix, uint32_t stream, const int32_t *tokens, size_t count, uint32_t *words)
{
    for (size_t i = 0; i < count; i++)
        words[i] = slw_hash_token(prefix, (uint32_t)tokens[i] | stream);
}

static void philox(slw_philox counter, const int32_t *tokens, size_t count, uint32_t *words)
{
    for (size_t i = 0; i < count; i++)
        words[i] = slw_philox_word(counter, (uint32_t)tokens[i]);
}

static size_t contender(const float *weights, const uint32_t *words, size_t count, float bar)
{
    size_t i = 0;
    while (i < count && !(weights[i] > bar * slw_least_wait(words[i])))
        i++;
    return i;
}

const slw_sample_kernels slw_sample_scalar = {
    peaks, widen,  mask,  count_reaching, collect, exponentiate, sum,
    scale, survey, split, hash,           philox,  contender,
};

slw_sample_kernels slw_sample_best_kernels(void)
{
    slw_sample_kernels best = slw_sample_scalar;
#if defined(__x86_64__)
    if (slw_cpu_level() >= SLW_CPU_AVX2)
        best = slw_sample_avx2;
    if (slw_cpu_level() >= SLW_CPU_AVX512)
        slw_sample_use_avx512(&best);
#endif
    return best;
}
