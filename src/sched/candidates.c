#include "sched/candidates.h"

#include "core/error.h"
#include "core/float_mode.h"
#include "core/half.h"

/* The bits of a float in [0, 1] are below 2^30 and sort as the float does, so a radix sort needs three 10-bit
 * digits. */
enum { DIGIT_BITS = 10, DIGITS = 3, BUCKETS = 1 << DIGIT_BITS, FEW_TOKENS = 96 };

/* The position of the first value that is not in [0, 1], or `count`. */
static size_t first_bad(const float *confidences, size_t count)
{
    size_t i = 0;
    while (i < count && confidences[i] >= 0 && confidences[i] <= 1)
        i++;
    return i;
}

/* Adding 0 turns -0 into +0, which the radix sort needs. */
static inline float survive(double *product, float confidence)
{
    *product *= confidence;
    return (float)*product + 0.0f;
}

slw_status slw_survival(const float *confidences, size_t count, float *survival)
{
    SLW_DEFAULT_FLOAT_MODE();
    if (count == 0)
        return SLW_OK;
    SLW_REQUIRE(confidences);
    SLW_REQUIRE(survival);
    size_t bad = first_bad(confidences, count);
    if (bad < count)
        return slw_fail(SLW_ERR_ARG, "the confidence at position %zu is %.9g, but must be in [0, 1]", bad,
                        confidences[bad]);
    double product = 1;
    for (size_t i = 0; i < count; i++)
        survival[i] = survive(&product, confidences[i]);
    return SLW_OK;
}

slw_status slw_draft_rows_check(const slw_draft_rows *rows)
{
    for (size_t r = 0; r < rows->requests; r++) {
        if (rows->counts && (rows->counts[r] < 0 || (size_t)rows->counts[r] > rows->width))
            return slw_fail(SLW_ERR_ARG, "request %zu: its count is %d, but must be from 0 to the width, %zu",
                            r, rows->counts[r], rows->width);
        if (!rows->confidences)
            continue;
        const float *row = rows->confidences + r * rows->width;
        size_t count = slw_draft_count(rows, r), bad = first_bad(row, count);
        if (bad < count)
            return slw_fail(SLW_ERR_ARG,
                            "request %zu: the confidence at position %zu is %.9g, but must be in [0, 1]", r,
                            bad, row[bad]);
    }
    return SLW_OK;
}

static size_t list_by_request(const slw_draft_rows *rows, float least, slw_ranked_token *tokens)
{
    size_t count = 0;
    for (size_t r = 0; r < rows->requests; r++) {
        double product = 1;
        for (size_t j = 0, end = slw_draft_count(rows, r); j < end; j++) {
            float survival = survive(&product, rows->confidences[r * rows->width + j]);
            tokens[count] = (slw_ranked_token){survival, (uint32_t)r};
            count += survival >= least;
        }
    }
    return count;
}

static size_t list_by_position(const slw_draft_rows *rows, float least, double *products,
                               slw_ranked_token *tokens)
{
    size_t count = 0;
    for (size_t r = 0; r < rows->requests; r++)
        products[r] = 1;
    for (size_t j = 0; j < rows->depth; j++) {
        for (size_t r = 0; r < rows->requests; r++) {
            if (j >= slw_draft_count(rows, r))
                continue;
            float survival = survive(&products[r], rows->confidences[r * rows->width + j]);
            tokens[count] = (slw_ranked_token){survival, (uint32_t)r};
            count += survival >= least;
        }
    }
    return count;
}

static void insertion_sort(slw_ranked_token *tokens, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        slw_ranked_token token = tokens[i];
        size_t at = i;
        for (; at > 0 && tokens[at - 1].survival < token.survival; at--)
            tokens[at] = tokens[at - 1];
        tokens[at] = token;
    }
}

static inline uint32_t digit(slw_ranked_token token, int place)
{
    return ~slw_float_bits(token.survival) >> (place * DIGIT_BITS) & (BUCKETS - 1);
}

/* Stable. Gives whichever of the two arrays holds the result. */
static slw_ranked_token *radix_sort(slw_ranked_token *from, slw_ranked_token *to, size_t count)
{
    uint32_t next[DIGITS][BUCKETS] = {{0}}, total[DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        for (int place = 0; place < DIGITS; place++)
            next[place][digit(from[i], place)]++;
    for (int bucket = 0; bucket < BUCKETS; bucket++) {
        for (int place = 0; place < DIGITS; place++) {
            uint32_t size = next[place][bucket];
            next[place][bucket] = total[place];
            total[place] += size;
        }
    }
    for (int place = 0; place < DIGITS; place++) {
        for (size_t i = 0; i < count; i++)
            to[next[place][digit(from[i], place)]++] = from[i];
        slw_ranked_token *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

slw_status slw_rank_drafts(const slw_draft_rows *rows, float least, slw_tie_order ties, slw_buffer *scratch,
                           slw_ranking *ranking)
{
    size_t most = rows->requests * rows->depth;
    SLW_TRY(slw_buffer_reserve(scratch, rows->requests * sizeof(double) + 2 * most * sizeof(slw_ranked_token),
                               0));
    double *products = scratch->data;
    slw_ranked_token *tokens = (void *)(products + rows->requests);
    size_t count = ties == SLW_TIES_BY_REQUEST ? list_by_request(rows, least, tokens)
                                               : list_by_position(rows, least, products, tokens);
    if (count <= FEW_TOKENS)
        insertion_sort(tokens, count);
    else
        tokens = radix_sort(tokens, tokens + most, count);
    *ranking = (slw_ranking){tokens, count};
    return SLW_OK;
}
