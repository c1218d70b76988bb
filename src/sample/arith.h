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

/* Keys are ordered as their floats are, so that a search can bisect them. */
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

/* The lowest finite logit with logit / temperature - top >= least. `enough` is one such logit. */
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

/* The lowest finite logit that scores as much as `logit`. Division can make different logits tie. */
SLW_PORTABLE float slw_lowest_tied(float logit, float temperature)
{
    return slw_lowest_logit(logit, temperature, 0, logit / temperature);
}

#define SLW_LN2 0x1.62e42fefa39efp-1
#define SLW_LOG2E 0x1.71547652b82fep+0

/* The exponential of this and of anything lower rounds to a float of zero. */
#define SLW_EXP_FLOOR (-105.0f)

/* Adding this rounds to an integer, and leaves that integer's biased exponent in the low bits. */
#define SLW_EXP_ROUNDER (0x1.8p52 + 1023)

/* Taylor's series to x^11 by Estrin's scheme, for doubles or vectors of them. */
#define SLW_EXP_TERMS(x, x2, factorial, n)                                                                   \
    ((1.0 / (factorial) + (x) * (1.0 / ((factorial) * ((n) + 1)))) +                                         \
     (x2) * (1.0 / ((factorial) * ((n) + 1) * ((n) + 2)) +                                                   \
             (x) * (1.0 / ((factorial) * ((n) + 1) * ((n) + 2) * ((n) + 3)))))
#define SLW_EXP_POLYNOMIAL(x, x2, x4)                                                                        \
    (SLW_EXP_TERMS(x, x2, 1, 0) +                                                                            \
     (x4) * (SLW_EXP_TERMS(x, x2, 24, 4) + (x4) * SLW_EXP_TERMS(x, x2, 40320, 8)))

/* For x <= 0. Good to 2^-45 before the last rounding, so it is nearly always the correctly rounded float. */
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

/* For a positive, normal x. Good to a few units in the last place. */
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

/* A sum of up to 2^24 values in [0, 1] that is the same in any order. Each value is cut into a multiple of
 * 2^-26 and a multiple of 2^-52, and doubles add either kind exactly. */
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

/* Top-p adds probabilities to a float in descending order. While that total stays under the next power of
 * two, each adds a fixed multiple of its last place, so order matters only if one falls halfway between two
 * multiples. A survey of some probabilities tells whether they can be added unsorted. */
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

/* True if the surveyed values bring the total to `total + gain` in any order, short of `top_p`. */
SLW_PORTABLE bool slw_survey_is_short(slw_survey survey, float total, float top_p)
{
    float after = total + survey.gain;
    return !survey.halfway && after < top_p && after < 2 * slw_binade(total);
}

/* Halves the range of the surveyed keys, which bounds the depth of splitting. */
SLW_PORTABLE float slw_survey_pivot(slw_survey survey)
{
    uint32_t low = slw_key(survey.least), high = slw_key(survey.most);
    return slw_key_value(low + (high - low) / 2);
}

/* What lies below this sums to less than 1 - top_p, so only rounding can make it matter. */
SLW_PORTABLE float slw_first_pivot(float top_p, size_t count)
{
    return (1 - top_p) / (float)count;
}

/* Gives the value that brings the total to `top_p`, or 0 if none does. */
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
