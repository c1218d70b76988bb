/* The sampler's arithmetic, for both C and CUDA. It uses only correctly rounded operations, and no maths
 * library, so that every back end gets the same bits. */
#ifndef SLW_SAMPLE_ARITH_H
#define SLW_SAMPLE_ARITH_H

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "core/portable.h"

/* Maps a float to an integer key that sorts in the same order, so that a search can bisect the floats. */
SLW_PORTABLE uint32_t slw_key(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits ^ (-(bits >> 31) | 0x80000000u);
}

SLW_PORTABLE float slw_key_value(uint32_t key)
{
    uint32_t bits = key >> 31 ? key & 0x7fffffffu : ~key;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The lowest finite logit with logit / temperature - top >= least. `enough` is a logit known to satisfy
 * that. */
SLW_PORTABLE float slw_lowest_logit(float enough, float temperature, float top, float least)
{
    uint32_t low = slw_key(-FLT_MAX), high = slw_key(enough);
    if (high <= low)
        return -FLT_MAX;
    if (high - low > 2 && slw_key_value(high - 2) / temperature - top < least)
        low = high - 1;
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (slw_key_value(middle) / temperature - top < least)
            low = middle + 1;
        else
            high = middle;
    }
    return slw_key_value(high);
}

/* The lowest finite logit with the same score (logit / temperature) as `logit`. The division rounds, so
 * different logits can tie. */
SLW_PORTABLE float slw_lowest_tied(float logit, float temperature)
{
    return slw_lowest_logit(logit, temperature, 0, logit / temperature);
}

#define SLW_LN2 0x1.62e42fefa39efp-1
#define SLW_LOG2E 0x1.71547652b82fep+0

/* At or below this, exp(x) rounds to zero in fp32. */
#define SLW_EXP_FLOOR (-105.0f)

/* Adding this rounds a double to an integer n, and leaves n + 1023, the exponent field of 2^n, in its low
 * bits. */
#define SLW_EXP_ROUNDER (0x1.8p52 + 1023)

/* Taylor's series to x^11 by Estrin's scheme, for doubles or vectors of them. */
#define SLW_EXP_TERMS(x, x2, factorial, n)                                                                   \
    ((1.0 / (factorial) + (x) * (1.0 / ((factorial) * ((n) + 1)))) +                                         \
     (x2) * (1.0 / ((factorial) * ((n) + 1) * ((n) + 2)) +                                                   \
             (x) * (1.0 / ((factorial) * ((n) + 1) * ((n) + 2) * ((n) + 3)))))
#define SLW_EXP_POLYNOMIAL(x, x2, x4)                                                                        \
    (SLW_EXP_TERMS(x, x2, 1, 0) +                                                                            \
     (x4) * (SLW_EXP_TERMS(x, x2, 24, 4) + (x4) * SLW_EXP_TERMS(x, x2, 40320, 8)))

/* exp(x) for x <= 0. The error is within 2^-45 before the final rounding to fp32, so the result is nearly
 * always correctly rounded. */
SLW_PORTABLE float slw_exp(float x)
{
    double wide = x > SLW_EXP_FLOOR ? x : SLW_EXP_FLOOR;
    double rounded = wide * SLW_LOG2E + SLW_EXP_ROUNDER;
    double rest = wide - (rounded - SLW_EXP_ROUNDER) * SLW_LN2;
    double square = rest * rest, fourth = square * square, power;
    uint64_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits <<= 52;
    memcpy(&power, &bits, sizeof power);
    return (float)(SLW_EXP_POLYNOMIAL(rest, square, fourth) * power);
}

/* ln(x) for a positive, normal x. Accurate to a few units in the last place. */
SLW_PORTABLE double slw_ln(double x)
{
    const uint64_t root_half = 0x3fe6a09e667f3bcd, fraction = ((uint64_t)1 << 52) - 1;
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    bits += ((uint64_t)1023 << 52) - root_half;
    int exponent = (int)(bits >> 52) - 1023;
    bits = (bits & fraction) + root_half;
    memcpy(&x, &bits, sizeof x);

    /* ln x = 2 atanh s. */
    double s = (x - 1) / (x + 1), square = s * s, sum = 0;
    for (int odd = 21; odd > 1; odd -= 2)
        sum = (sum + 2.0 / odd) * square;
    return exponent * SLW_LN2 + (2 * s + s * sum);
}

/* A sum of up to 2^24 values in [0, 1] that does not depend on their order. Each value is split into a
 * multiple of 2^-26 and a multiple of 2^-52, and a double accumulates each kind without rounding. */
typedef struct slw_exact_sum {
    double high, low;
} slw_exact_sum;

#define SLW_SUM_HIGH 0x1.8p26
#define SLW_SUM_LOW 1.5

SLW_PORTABLE void slw_exact_sum_add(slw_exact_sum *sum, float value)
{
    double high = (value + SLW_SUM_HIGH) - SLW_SUM_HIGH;
    sum->high += high;
    sum->low += ((value - high) + SLW_SUM_LOW) - SLW_SUM_LOW;
}

SLW_PORTABLE float slw_exact_sum_inverse(slw_exact_sum sum)
{
    return (float)(1 / (sum.high + sum.low));
}

/* Top-p is defined as adding probabilities to an fp32 total in descending order. While the total stays below
 * the next power of two, its ulp is constant, so each probability adds the same rounded amount whenever it
 * comes. The exception is one that falls exactly halfway between two multiples of the ulp, where rounding to
 * even depends on the total.
 *
 * A survey of some probabilities tells whether they can be added without sorting. It holds their range, the
 * sum of their rounded amounts (`gain`), and whether any is such a halfway case. */
typedef struct slw_survey {
    float least, most, gain;
    bool halfway;
} slw_survey;

/* The power of two at or below a total. */
SLW_PORTABLE float slw_binade(float total)
{
    return slw_key_value(slw_key(total) & 0xff800000u);
}

SLW_PORTABLE void slw_survey_add(slw_survey *survey, float total, float p)
{
    float gain = (total + p) - total;
    survey->least = p < survey->least ? p : survey->least;
    survey->most = p > survey->most ? p : survey->most;
    survey->gain += gain;
    survey->halfway |= fabsf(p - gain) == slw_binade(total) * 0x1p-24f;
}

/* True if adding the surveyed values in any order gives `total + gain`, and that is still below `top_p`. */
SLW_PORTABLE bool slw_survey_is_short(slw_survey survey, float total, float top_p)
{
    float after = total + survey.gain;
    return !survey.halfway && after < top_p && after < 2 * slw_binade(total);
}

/* A pivot midway between the least and the greatest key. Halving the range of keys at each split bounds the
 * depth of the recursion. */
SLW_PORTABLE float slw_survey_pivot(slw_survey survey)
{
    uint32_t low = slw_key(survey.least), high = slw_key(survey.most);
    return slw_key_value(low + (high - low) / 2);
}

/* Of `count` probabilities, those below this sum to under 1 - top_p, so top-p reaches them only through
 * rounding error. */
SLW_PORTABLE float slw_first_pivot(float top_p, size_t count)
{
    return (1 - top_p) / (float)count;
}

/* Adds `values` to `*total` in order. Returns the value at which the total reaches `top_p`, or 0 if it never
 * does. `*total` is updated only in the second case. */
SLW_PORTABLE float slw_add_in_order(float *total, float top_p, const float *values, size_t count)
{
    float sum = *total;
    for (size_t i = 0; i < count; i++) {
        sum += values[i];
        if (sum >= top_p)
            return values[i];
    }
    *total = sum;
    return 0;
}

#endif
