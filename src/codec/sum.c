#include "codec/sum.h"

#include "codec/stream.h"
#include "core/util.h"

static const float zeros[SLW_TILE];

size_t slw_sum_size(size_t term_count)
{
    return slw_round_up(sizeof(slw_sum) + term_count * sizeof(slw_source), 64);
}

/* Whether a term's values need no decoding. */
static bool is_plain(const slw_combination *combination, const slw_term *term)
{
    return slw_codec_dense_ops(term->codec, combination->dtype)->id == SLW_CODEC_FLOAT32;
}

void slw_sum_open(slw_sum *sum, const slw_combination *combination)
{
    const slw_term *terms = combination->terms;
    sum->kernels = slw_kernels_get();
    sum->residual = combination->residual;
    sum->saved = combination->saved;
    sum->keep = combination->keep ? *combination->keep : 1;
    sum->streams_saved =
        sum->saved &&
        slw_stream_pays(sum->kernels, sizeof(float) * slw_max(combination->count, combination->tensor_count));
    sum->prepared = sum->stored = 0;
    sum->divisor = (float)combination->divisor;
    sum->source_count = combination->term_count;
    /* Swapping the first two terms does not change the sum, and putting an fp32 term first saves a pass,
     * because it can be read in place. */
    bool swaps =
        sum->source_count > 1 && is_plain(combination, &terms[1]) && !is_plain(combination, &terms[0]);
    for (size_t i = 0; i < combination->term_count; i++) {
        slw_source *source = &sum->sources[i];
        source->term = terms[swaps && i < 2 ? 1 - i : i];
        const slw_codec *codec = source->term.codec;
        source->is_sparse = slw_codec_is_sparse(codec);
        if (source->is_sparse)
            slw_sparse_open(&source->sparse, sum->kernels, codec, combination->count, source->term.data);
        else
            source->dense = slw_dense_layout_of(slw_codec_dense_ops(codec, combination->dtype), codec->block,
                                                combination->count);
    }
}

/* out = weight * values, plus `base` unless that is NULL. Returns `out`, or `values` itself if there is
 * nothing to compute. */
static const slw_f32 *add_weighted(const slw_sum *sum, const slw_f32 *values, size_t count, float weight,
                                   const slw_f32 *base, slw_f32 *out)
{
    if (weight == 1 && !base)
        return values;
    sum->kernels->decode[SLW_CODEC_FLOAT32]((const uint8_t *)values, count, weight, base, out);
    return out;
}

/* out = values + residual. The first pass over the residual also saves and decays each part, while that part
 * is in cache. */
static void add_residual(slw_sum *sum, const slw_f32 *values, size_t start, size_t count, slw_f32 *out)
{
    size_t from = sum->prepared, end = start + count;
    /* Only top-k's sampling reads ahead of the first pass. It affects speed but not results, so the decay is
     * applied on the fly and nothing is saved. */
    if (start > from) {
        add_weighted(sum, sum->residual + start, count, sum->keep, values, out);
        return;
    }
    if (from < end) {
        slw_f32 *part = sum->residual + from;
        size_t size = (end - from) * sizeof(float);
        if (sum->streams_saved)
            slw_stream_copy(sum->kernels, (uint8_t *)(sum->saved + from), (const uint8_t *)part, size);
        else if (sum->saved)
            memcpy(sum->saved + from, part, size);
        add_weighted(sum, part, end - from, sum->keep, NULL, part);
        sum->prepared = end;
    }
    sum->kernels->add(values, sum->residual + start, count, out);
}

static const slw_f32 *add_dense(slw_sum *sum, const slw_source *source, size_t start, size_t count,
                                const slw_f32 *base, slw_f32 *out)
{
    const slw_term *term = &source->term;
    bool has_residual = term->is_input && sum->residual;
    slw_f32 *own = base ? sum->value : out;
    const slw_f32 *values = own;
    if (source->dense.ops->id == SLW_CODEC_FLOAT32) {
        values = (const slw_f32 *)term->data + start;
    } else if (term->weight == 1 && !has_residual) {
        slw_dense_decode(sum->kernels, &source->dense, term->data, start, count, base, out);
        return out;
    } else {
        slw_dense_decode(sum->kernels, &source->dense, term->data, start, count, NULL, own);
    }
    if (has_residual) {
        add_residual(sum, values, start, count, own);
        values = own;
    }
    return add_weighted(sum, values, count, term->weight, base, out);
}

/* Visits only the kept positions. Skipping the additions of +0 elsewhere is exact, because they would only
 * turn -0 into +0, and a sum that starts with "0 +" is never -0. */
static const slw_f32 *add_sparse(slw_sum *sum, slw_source *source, size_t start, size_t count,
                                 const slw_f32 *base, slw_f32 *out)
{
    bool is_lone = sum->source_count == 1,
         base_is_first = source == &sum->sources[1] && !sum->sources[0].is_sparse;
    if (!base)
        sum->kernels->fill(is_lone ? 0 * source->term.weight : 0, count, out);
    else if (base != out || base_is_first)
        add_weighted(sum, zeros, count, 1, base, out);
    slw_sparse_scatter(&source->sparse, start, count, source->term.weight, !is_lone, out);
    return out;
}

const slw_f32 *slw_sum_read(slw_sum *sum, size_t start, size_t count, slw_f32 *out)
{
    if (start < sum->stored)
        return sum->residual + start;
    /* `out` may alias a dense term, so partial sums go to `partial` until the last dense term is read. */
    size_t dense_count = sum->source_count;
    while (dense_count > 0 && sum->sources[dense_count - 1].is_sparse)
        dense_count--;
    const slw_f32 *total = NULL;
    for (size_t i = 0; i < sum->source_count; i++) {
        slw_source *source = &sum->sources[i];
        slw_f32 *next = i + 1 >= dense_count ? out : sum->partial;
        total = source->is_sparse ? add_sparse(sum, source, start, count, total, next)
                                  : add_dense(sum, source, start, count, total, next);
    }
    return total ? total : memset(out, 0, count * sizeof *out);
}

void slw_sum_fetch(const slw_sum *sum, size_t start, size_t count)
{
    for (size_t i = 0; i < sum->source_count; i++) {
        const slw_source *source = &sum->sources[i];
        if (source->is_sparse || source->dense.ops->family != SLW_FAMILY_CAST)
            continue;
        size_t width = source->dense.ops->bits / 8;
        __builtin_prefetch((const uint8_t *)source->term.data + start * width);
        __builtin_prefetch((const uint8_t *)source->term.data + (start + count - 1) * width);
    }
    if (sum->residual) {
        __builtin_prefetch(sum->residual + start);
        __builtin_prefetch(sum->residual + start + count - 1);
    }
}

const slw_f32 *slw_sum_read_and_store(slw_sum *sum, size_t start, size_t count)
{
    const slw_f32 *sums = slw_sum_read(sum, start, count, sum->partial);
    if (sum->residual && start == sum->stored && sum->kernels->largest(sums, count) < SLW_INFINITY_BITS) {
        sum->kernels->decode[SLW_CODEC_FLOAT32]((const uint8_t *)sums, count, 1, NULL, sum->residual + start);
        sum->stored += count;
    }
    return sums;
}

void slw_sum_store(slw_sum *sum, size_t end)
{
    while (sum->stored < end) {
        size_t count = slw_min(end - sum->stored, SLW_TILE);
        const slw_f32 *sums = slw_sum_read(sum, sum->stored, count, sum->partial);
        sum->kernels->keep_error(sums, zeros, count, 1, sum->residual + sum->stored);
        sum->stored += count;
    }
}

const slw_f32 *slw_sum_divide(slw_sum *sum, const slw_f32 *values, size_t count)
{
    if (sum->divisor == 1)
        return values;
    sum->kernels->encode[SLW_CODEC_FLOAT32](values, count, sum->divisor, (uint8_t *)sum->quotient);
    return sum->quotient;
}

const slw_f32 *slw_sum_read_quotient(slw_sum *sum, size_t start, size_t count)
{
    return slw_sum_divide(sum, slw_sum_read(sum, start, count, sum->partial), count);
}

void slw_sum_mark(slw_sum *sum)
{
    for (size_t i = 0; i < sum->source_count; i++)
        if (sum->sources[i].is_sparse)
            slw_sparse_mark(&sum->sources[i].sparse);
}

void slw_sum_rewind(slw_sum *sum)
{
    for (size_t i = 0; i < sum->source_count; i++)
        if (sum->sources[i].is_sparse)
            slw_sparse_rewind(&sum->sources[i].sparse);
}
