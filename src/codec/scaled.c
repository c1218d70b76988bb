/* Payloads of the scaled codecs, and the block kernels that speed them up. */
#include "codec/dense.h"

#include "codec/stream.h"
#include "core/error.h"
#include "core/util.h"

slw_dense_layout slw_scaled_arrange(const slw_codec_ops *ops, size_t block, size_t count)
{
    slw_dense_layout layout = {.ops = ops, .count = count};
    layout.block = block && block < count ? block : slw_max(count, 1);
    layout.block_bytes = slw_div_up(layout.block * ops->bits, 8);
    size_t whole = count / layout.block, rest = count % layout.block;
    layout.code_bytes = whole * layout.block_bytes + slw_div_up(rest * ops->bits, 8);
    layout.scales = slw_round_up(layout.code_bytes, 4);
    layout.size = layout.scales + sizeof(float) * (whole + (rest != 0));
    return layout;
}

static const slw_block_kernels *short_cuts(const slw_kernels *kernels, const slw_dense_layout *layout)
{
    size_t block = layout->block;
    const slw_block_kernels *fast = kernels->blocks[layout->ops->id];
    return fast && block >= fast->least_block && block <= SLW_DEFAULT_BLOCK && !(block & (block - 1)) ? fast
                                                                                                      : NULL;
}

/* These two require a block size that is a power of two, as it is whenever short_cuts() is not NULL. */
static size_t block_at(const slw_dense_layout *layout, size_t position)
{
    return position >> __builtin_ctzll(layout->block);
}

static size_t in_whole_blocks(const slw_dense_layout *layout, size_t count)
{
    return count & -layout->block;
}

/* Kernels must start on a byte boundary, so a run that starts `skip` codes into a byte is decoded through a
 * temporary buffer. */
static void decode_within_byte(slw_decode_kernel *decode, const uint8_t *byte, size_t skip, size_t count,
                               float scale, const slw_f32 *base, slw_f32 *out)
{
    float values[8];
    decode(byte, skip + count, scale, NULL, values);
    for (size_t i = 0; i < count; i++)
        out[i] = base ? slw_canonical(0 + base[i] + values[skip + i]) : values[skip + i];
}

void slw_scaled_decode(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                       size_t start, size_t count, const slw_f32 *base, slw_f32 *out)
{
    slw_decode_kernel *decode = kernels->decode[layout->ops->id];
    size_t bits = layout->ops->bits;
    const slw_f32 *scales = (const slw_f32 *)(payload + layout->scales);
    const slw_block_kernels *fast = short_cuts(kernels, layout);
    size_t done = fast && in_whole_blocks(layout, start) == start ? in_whole_blocks(layout, count) : 0;
    if (done)
        fast->decode(layout->block, payload + start * bits / 8, scales + block_at(layout, start), done, base,
                     out);
    if (done == count)
        return;
    size_t block = (start + done) / layout->block, within = (start + done) % layout->block;
    for (size_t run; done < count; done += run) {
        const uint8_t *codes = payload + block * layout->block_bytes + within * bits / 8;
        const slw_f32 *addend = base ? base + done : NULL;
        float scale = slw_canonical(scales[block]);
        run = slw_min(count - done, layout->block - within);
        if (within * bits % 8 == 0) {
            decode(codes, run, scale, addend, out + done);
        } else {
            size_t skip = within * bits % 8 / bits;
            run = slw_min(run, 8 / bits - skip);
            decode_within_byte(decode, codes, skip, run, scale, addend, out + done);
        }
        within += run;
        if (within == layout->block) {
            block++;
            within = 0;
        }
    }
}

size_t slw_dense_stream(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                        const uint8_t *other, float divisor, slw_f32 *out)
{
    enum { TURN = 2 * SLW_DEFAULT_BLOCK };
    slw_dense_layout blocked = *layout;
    if (layout->ops->family == SLW_FAMILY_CAST)
        blocked.block = SLW_DEFAULT_BLOCK;
    const slw_block_kernels *fast = short_cuts(kernels, &blocked);
    if (!fast || (other && !fast->stream_sum) || (uintptr_t)out % 16)
        return 0;
    size_t count = in_whole_blocks(&blocked, layout->count), bits = layout->ops->bits, done = 0;
    if (other) {
        fast->stream_sum(payload, other, count, divisor, out);
        return count;
    }

    /* A core has separate limits on its outstanding non-temporal and ordinary stores, so it writes faster
     * with both. The tail of a large output, up to about a core's share of the cache, is therefore written
     * with ordinary stores, alternating with non-temporal stores to its start. */
    bool uses_both = fast->decode && count * sizeof(float) >= SLW_SMALLEST_STREAM;
    size_t cached = uses_both ? slw_min(count / 2, SLW_SMALLEST_STREAM / sizeof(float)) / TURN * TURN : 0;
    const slw_f32 *scales = (const slw_f32 *)(payload + layout->scales);
    for (size_t end = count - cached; done < cached; done += TURN, end += TURN) {
        fast->stream(blocked.block, payload + done * bits / 8, scales + block_at(layout, done), TURN,
                     out + done);
        fast->decode(blocked.block, payload + end * bits / 8, scales + block_at(layout, end), TURN, NULL,
                     out + end);
    }
    fast->stream(blocked.block, payload + done * bits / 8, scales + block_at(&blocked, done),
                 count - 2 * cached, out + done);
    return count;
}

static float measure(const slw_kernels *kernels, const slw_codec_ops *ops, const slw_f32 *x, size_t count)
{
    slw_block_stats stats = {.count = count, .largest = slw_bits_float(kernels->largest(x, count))};
    if (!slw_is_finite(stats.largest))
        return slw_bits_float(SLW_NAN_BITS);
    if (ops->needs_units)
        stats.units = kernels->count_units(x, count, slw_last_place(stats.largest));
    return ops->scale(&stats);
}

void slw_dense_encode_codes(const slw_kernels *kernels, const slw_codec_ops *ops, const slw_f32 *x,
                            size_t count, float scale, uint8_t *codes)
{
    if (scale == scale)
        kernels->encode[ops->id](x, count, scale, codes);
    else
        memset(codes, 0, slw_div_up(count * ops->bits, 8));
}

size_t slw_dense_encode_quickly(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                                size_t start, size_t count, const slw_f32 *sums, float divisor,
                                slw_f32 *residual)
{
    const slw_block_kernels *fast = short_cuts(kernels, layout);
    if (!fast || count < layout->block || !slw_has_exact_reciprocal(divisor))
        return 0;
    size_t first = block_at(layout, start);
    return fast->encode(layout->block, sums, in_whole_blocks(layout, count), divisor,
                        payload + first * layout->block_bytes, (slw_f32 *)(payload + layout->scales) + first,
                        residual ? residual + start : NULL);
}

void slw_scaled_encode(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                       size_t start, size_t count, const slw_f32 *x)
{
    const slw_codec_ops *ops = layout->ops;
    size_t done = slw_dense_encode_quickly(kernels, layout, payload, start, count, x, 1, NULL);
    if (done == count)
        return;
    size_t block = layout->block, first = (start + done) / block;
    slw_f32 *scales = (slw_f32 *)(payload + layout->scales) + first;
    uint8_t *codes = payload + first * layout->block_bytes;
    /* Each scale is computed one block early, so that its latency overlaps with encoding the previous
     * block. */
    *scales = measure(kernels, ops, x + done, slw_min(block, count - done));
    for (; done < count; done += block, codes += layout->block_bytes, scales++) {
        size_t run = slw_min(block, count - done), left = count - done - run;
        if (left)
            scales[1] = measure(kernels, ops, x + done + run, slw_min(block, left));
        slw_dense_encode_codes(kernels, ops, x + done, run, scales[0], codes);
    }
}

void slw_dense_pad(const slw_dense_layout *layout, uint8_t *payload)
{
    memset(payload + layout->code_bytes, 0, layout->scales - layout->code_bytes);
}

slw_status slw_dense_check(const slw_dense_layout *layout, const uint8_t *payload)
{
    const slw_f32 *scales = (const slw_f32 *)(payload + layout->scales);
    for (size_t i = 0; layout->ops->scale && i < (layout->size - layout->scales) / sizeof(float); i++)
        if (slw_float_bits(scales[i]) == SLW_INFINITY_BITS || slw_float_bits(scales[i]) >> 31)
            return slw_fail(SLW_ERR_FORMAT,
                            "the scale of block %zu is %g, but must not be negative or infinite", i,
                            (double)scales[i]);
    return SLW_OK;
}
