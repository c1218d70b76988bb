#include "codec/combine.h"

#include "codec/dense.h"
#include "codec/exact.h"
#include "codec/rotated.h"
#include "codec/stream.h"
#include "codec/topk.h"
#include "core/copy.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/float_mode.h"
#include "core/util.h"

/* Bytes to checksum at a time: enough for the CRC to reach full speed, but few enough to be still in
 * cache. */
enum { CRC_STEP = 12 * 1024 };

/* The prefetch distance for top-k's residual updates. Kept values are scattered a cache line or more apart,
 * in no pattern that the hardware prefetcher can follow. */
enum { ENTRIES_AHEAD = 32 };

typedef struct writer {
    const slw_combination *job;
    const slw_kernels *kernels;
    uint8_t *output;
    size_t checksummed; /* Bytes of the output that the CRC covers so far. */
    slw_sum *sum;
} writer;

static void checksum_to(writer *w, size_t end)
{
    if (w->job->crc)
        *w->job->crc = w->kernels->crc32c(*w->job->crc, w->output + w->checksummed, end - w->checksummed);
    w->checksummed = end;
}

/* Notes that the output is final up to byte `end`, so that the CRC can advance. */
static void wrote(writer *w, size_t end)
{
    if (w->job->crc && end - w->checksummed >= CRC_STEP)
        checksum_to(w, end - (end - w->checksummed) % CRC_STEP);
}

/* Whether to write the output with non-temporal stores. They do not help if the output is also a term,
 * because reading it brings it into cache anyway. */
static bool streams(const writer *w)
{
    const slw_combination *job = w->job;
    for (size_t i = 0; i < job->term_count; i++)
        if (job->terms[i].data == job->output)
            return false;
    return slw_codec_is_none(job->codec) && !job->crc &&
           slw_stream_pays(w->kernels, slw_max(job->count, job->tensor_count) * slw_dtype_size(job->dtype));
}

static void copy(writer *w, const uint8_t *input, size_t size)
{
    if (streams(w)) {
        slw_stream_copy(w->kernels, w->output, input, size);
        w->kernels->fence();
        return;
    }
    size_t step = w->job->crc ? CRC_STEP : size;
    for (size_t done = 0; done < size && input != w->output; done += step) {
        slw_copy_bytes(w->output + done, input + done, slw_min(step, size - done));
        wrote(w, slw_min(done + step, size));
    }
}

static void keep_dense_error(writer *w, const slw_dense_layout *layout, size_t start, size_t count,
                             const slw_f32 *sums)
{
    slw_f32 *residual = w->job->residual;
    if (!residual)
        return;
    if (slw_codec_is_none(w->job->codec)) {
        memset(residual + start, 0, count * sizeof *residual);
        return;
    }
    slw_dense_decode(w->kernels, layout, w->output, start, count, NULL, w->sum->value);
    w->kernels->keep_error(sums, w->sum->value, count, w->sum->divisor, residual + start);
}

/* Whether every NaN that slw_sum_read() returns is already canonical. */
static bool is_canonical(const slw_sum *sum)
{
    const slw_source *first = sum->sources;
    return sum->source_count != 1 || first->is_sparse ||
           (first->dense.ops->family != SLW_FAMILY_CAST && first->term.weight == 1);
}

/* The fast path for one dense term, or two terms of the same cast: decodes them straight to the output with
 * non-temporal stores. Returns the number of values written, which may be 0. */
static size_t stream_terms(const writer *w)
{
    const slw_sum *sum = w->sum;
    const slw_source *a = sum->sources, *b = sum->source_count == 2 ? a + 1 : NULL;
    bool is_one = sum->source_count == 1 && sum->divisor == 1;
    bool are_alike = b && !b->is_sparse && !a->is_sparse && b->term.weight == 1 &&
                     b->dense.ops->id == a->dense.ops->id && slw_has_exact_reciprocal(sum->divisor);
    if (!(is_one || are_alike) || a->is_sparse || a->term.weight != 1)
        return 0;
    return slw_dense_stream(w->kernels, &a->dense, a->term.data, b ? b->term.data : NULL, sum->divisor,
                            (slw_f32 *)w->output);
}

static void write_cast(writer *w, const slw_dense_layout *layout)
{
    slw_sum *sum = w->sum;
    size_t width = layout->ops->bits / 8;
    bool only_stores = layout->ops->id == SLW_CODEC_FLOAT32 && !sum->residual;
    bool stores_sums = only_stores && sum->divisor == 1;
    bool sums_are_final = stores_sums && is_canonical(sum), streaming = streams(w);
    size_t start = streaming && only_stores ? stream_terms(w) : 0;
    slw_stream stream;
    slw_stream_open(&stream, w->kernels, w->output + start * width);
    for (; start < layout->count; start += SLW_TILE) {
        size_t count = slw_min(layout->count - start, SLW_TILE);
        uint8_t *codes = streaming ? slw_stream_tile(&stream) : w->output + start * width;
        const slw_f32 *sums =
            slw_sum_read(sum, start, count, sums_are_final ? (slw_f32 *)codes : sum->partial);
        if (!sums_are_final)
            w->kernels->encode[layout->ops->id](sums, count, sum->divisor, codes);
        if (streaming)
            slw_stream_push(&stream, count * width);
        keep_dense_error(w, layout, start, count, sums);
        wrote(w, (start + count) * width);
    }
    if (streaming)
        slw_stream_close(&stream);
}

static void write_short_blocks(writer *w, const slw_dense_layout *layout)
{
    slw_sum *sum = w->sum;
    size_t blocks = SLW_TILE / layout->block, tile = blocks * layout->block, end = 0;
    for (size_t start = 0; start < layout->count; start += tile) {
        size_t count = slw_min(layout->count - start, tile);
        const slw_f32 *sums = slw_sum_read(sum, start, count, sum->partial);
        size_t done = slw_dense_encode_quickly(w->kernels, layout, w->output, start, count, sums,
                                               sum->divisor, sum->residual);
        if (done < count) {
            slw_dense_encode(w->kernels, layout, w->output, start + done, count - done,
                             slw_sum_divide(sum, sums + done, count - done));
            keep_dense_error(w, layout, start + done, count - done, sums + done);
        }
        end += blocks * layout->block_bytes;
        wrote(w, slw_min(end, layout->code_bytes));
    }
}

static float measure_long_block(slw_sum *sum, const slw_codec_ops *ops, size_t start, size_t end)
{
    slw_sum_mark(sum);
    size_t largest = 0;
    for (size_t at = start; at < end; at += SLW_TILE) {
        size_t count = slw_min(end - at, SLW_TILE);
        largest = slw_max(largest, sum->kernels->largest(slw_sum_read_quotient(sum, at, count), count));
    }
    slw_sum_rewind(sum);
    slw_block_stats stats = {.count = end - start, .largest = slw_bits_float((uint32_t)largest)};
    if (!slw_is_finite(stats.largest))
        return slw_bits_float(SLW_NAN_BITS);
    for (size_t at = start; at < end && ops->needs_units; at += SLW_TILE) {
        size_t count = slw_min(end - at, SLW_TILE);
        stats.units += sum->kernels->count_units(slw_sum_read_quotient(sum, at, count), count,
                                                 slw_last_place(stats.largest));
    }
    slw_sum_rewind(sum);
    return ops->scale(&stats);
}

static void write_long_blocks(writer *w, const slw_dense_layout *layout)
{
    const slw_codec_ops *ops = layout->ops;
    for (size_t block = 0, start = 0; start < layout->count; block++, start += layout->block) {
        size_t end = slw_min(start + layout->block, layout->count);
        float scale = measure_long_block(w->sum, ops, start, end);
        ((slw_f32 *)(w->output + layout->scales))[block] = scale;
        for (size_t at = start; at < end; at += SLW_TILE) {
            size_t count = slw_min(end - at, SLW_TILE),
                   offset = block * layout->block_bytes + (at - start) * ops->bits / 8;
            const slw_f32 *sums = slw_sum_read(w->sum, at, count, w->sum->partial);
            slw_dense_encode_codes(w->kernels, ops, slw_sum_divide(w->sum, sums, count), count, scale,
                                   w->output + offset);
            keep_dense_error(w, layout, at, count, sums);
            wrote(w, offset);
        }
    }
}

static void write_rotated(writer *w, const slw_dense_layout *layout)
{
    for (size_t start = 0, end; start < layout->count; start = end) {
        end = start + SLW_TILE;
        end = end < layout->count ? end - slw_rotated_offset(layout, end) : layout->count;
        const slw_f32 *sums = slw_sum_read(w->sum, start, end - start, w->sum->partial);
        slw_dense_encode(w->kernels, layout, w->output, start, end - start,
                         slw_sum_divide(w->sum, sums, end - start));
        keep_dense_error(w, layout, start, end - start, sums);
        wrote(w, slw_rotated_codes_at(layout, end));
    }
}

static void write_dense(writer *w)
{
    const slw_combination *job = w->job;
    slw_dense_layout layout =
        slw_dense_layout_of(slw_codec_dense_ops(job->codec, job->dtype), job->codec->block, job->count);
    if (layout.ops->family == SLW_FAMILY_CAST)
        write_cast(w, &layout);
    else if (layout.ops->family == SLW_FAMILY_ROTATED)
        write_rotated(w, &layout);
    else if (layout.block <= SLW_TILE)
        write_short_blocks(w, &layout);
    else
        write_long_blocks(w, &layout);
    slw_dense_pad(&layout, w->output);
}

/* Stores the span's whole sum in the residual, and then subtracts the decoded values of the kept entries. */
static void keep_sparse_error(slw_sum *sum, size_t start, const slw_span_layout *span, slw_selection kept,
                              const uint8_t *payload)
{
    slw_sum_rewind(sum);
    slw_sum_store(sum, start + span->count);
    slw_f32 *residual = sum->residual + start;
    for (size_t first = 0; first < span->k; first += SLW_TILE) {
        size_t count = slw_min(span->k - first, SLW_TILE);
        slw_dense_decode(sum->kernels, &span->values, payload, first, count, NULL, sum->value);
        for (size_t j = first; j < first + count; j++) {
            __builtin_prefetch(residual + kept.indices[slw_min(j + ENTRIES_AHEAD, span->k - 1)], 1);
            float error = residual[kept.indices[j]] - sum->divisor * sum->value[j - first];
            if (slw_is_finite(kept.values[j]))
                residual[kept.indices[j]] = slw_is_finite(error) ? error : 0;
        }
    }
}

static void write_sparse(writer *w, void *memory)
{
    const slw_combination *job = w->job;
    slw_span_layout span = slw_span_layout_of(job->codec, slw_span_length(job->codec, job->count));
    for (size_t start = 0, offset = 0; start < job->count; start += span.count, offset += span.size) {
        if (job->count - start < span.count)
            span = slw_span_layout_of(job->codec, job->count - start);
        slw_selection kept = slw_topk_select(w->sum, start, span.count, span.k, memory);
        slw_span_write(w->kernels, &span, kept.values, kept.indices, w->output + offset);
        if (job->residual)
            keep_sparse_error(w->sum, start, &span, kept, w->output + offset);
    }
}

static bool is_exact(const slw_combination *job)
{
    for (size_t i = 0; i < job->term_count; i++)
        if (!slw_codec_is_none(job->terms[i].codec))
            return false;
    return job->term_count > 0 && slw_codec_is_none(job->codec) && !job->residual;
}

slw_status slw_combine_reserve(const slw_combination *combination, slw_buffer *scratch)
{
    size_t size = slw_sum_size(combination->term_count);
    if (slw_codec_is_sparse(combination->codec)) {
        size_t length = slw_span_length(combination->codec, combination->count);
        size += slw_topk_memory(length, slw_topk_count(length, combination->codec->ratio));
    }
    return slw_buffer_reserve(scratch, size, 0);
}

slw_status slw_combine(const slw_combination *combination, slw_buffer *scratch)
{
    SLW_DEFAULT_FLOAT_MODE();
    const slw_combination *job = combination;
    if (job->count == 0)
        return SLW_OK;
    writer w = {.job = job, .kernels = slw_kernels_get(), .output = job->output};
    bool exact = is_exact(job);
    if (exact && job->term_count == 1 && job->divisor == 1) {
        copy(&w, job->terms[0].data, job->count * slw_dtype_size(job->dtype));
    } else if (exact && (job->op == SLW_MAX || job->op == SLW_MIN || job->dtype == SLW_FLOAT64 ||
                         !slw_dtype_is_float(job->dtype))) {
        slw_reduce_exactly(job);
    } else {
        SLW_TRY(slw_combine_reserve(job, scratch));
        w.sum = scratch->data;
        slw_sum_open(w.sum, job);
        if (slw_codec_is_sparse(job->codec))
            write_sparse(&w, (uint8_t *)scratch->data + slw_sum_size(job->term_count));
        else
            write_dense(&w);
        if (w.sum->streams_saved)
            w.kernels->fence();
    }
    if (job->crc)
        checksum_to(&w, slw_codec_payload_size(job->codec, job->count, job->dtype));
    return SLW_OK;
}
