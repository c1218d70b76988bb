/* The kernels take whole blocks. A block that the end of a row or of the tensor cuts short is padded with
 * zeros. */
#include "codec/rotated.h"

#include "core/util.h"

enum { TILE_BLOCKS = SLW_TILE / SLW_ROT_BLOCK };

static size_t bytes_of_block(const slw_codec_ops *ops)
{
    return SLW_ROT_BLOCK * ops->bits / 8;
}

static size_t block_at(const slw_dense_layout *layout, size_t position)
{
    size_t row = layout->block;
    return position / row * slw_div_up(row, SLW_ROT_BLOCK) + position % row / SLW_ROT_BLOCK;
}

slw_dense_layout slw_rotated_arrange(const slw_codec_ops *ops, size_t row, size_t count)
{
    slw_dense_layout layout = {.ops = ops, .count = count};
    layout.block = row % SLW_ROT_BLOCK && row < count ? row : SLW_ROT_BLOCK;
    layout.block_bytes = slw_div_up(layout.block, SLW_ROT_BLOCK) * bytes_of_block(ops);
    size_t blocks = count ? block_at(&layout, count - 1) + 1 : 0;
    layout.scales = layout.code_bytes = blocks * bytes_of_block(ops);
    layout.size = layout.scales + blocks * sizeof(uint16_t);
    return layout;
}

size_t slw_rotated_codes_at(const slw_dense_layout *layout, size_t position)
{
    return block_at(layout, position) * bytes_of_block(layout->ops);
}

/* How many of the `count` values from `start` lie in whole blocks that follow each other with no padding. */
static size_t unpadded(const slw_dense_layout *layout, size_t start, size_t count)
{
    return layout->block == SLW_ROT_BLOCK && start % SLW_ROT_BLOCK == 0 ? count - count % SLW_ROT_BLOCK : 0;
}

/* Values of one row, and where they lie in a tile of padded blocks. */
typedef struct piece {
    size_t at, count, padded_end;
} piece;

/* Finds the pieces of as many of the `count` values from `start` as one tile takes. Gives how many there
 * are, which is at least one. */
static size_t cut_tile(const slw_dense_layout *layout, size_t start, size_t count, piece pieces[TILE_BLOCKS])
{
    size_t found = 0, within_row = start % layout->block, at = within_row % SLW_ROT_BLOCK;
    do {
        size_t length = slw_min(slw_min(count, layout->block - within_row), SLW_TILE - at);
        pieces[found] = (piece){at, length, slw_round_up(at + length, SLW_ROT_BLOCK)};
        at = pieces[found++].padded_end;
        count -= length;
        within_row = 0;
    } while (count > 0 && at < SLW_TILE);
    return found;
}

static void encode_blocks(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                          size_t start, size_t padded_count, const slw_f32 *x)
{
    size_t first = block_at(layout, start);
    kernels->rotated[layout->ops->id].encode(x, padded_count / SLW_ROT_BLOCK,
                                             payload + first * bytes_of_block(layout->ops),
                                             (slw_u16 *)(payload + layout->scales) + first);
}

void slw_rotated_encode(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                        size_t start, size_t count, const slw_f32 *x)
{
    size_t done = unpadded(layout, start, count);
    encode_blocks(kernels, layout, payload, start, done, x);
    while (done < count) {
        _Alignas(SLW_LINE) float tile[SLW_TILE];
        piece pieces[TILE_BLOCKS];
        size_t position = start + done, found = cut_tile(layout, position, count - done, pieces), end = 0;
        for (const piece *p = pieces; p < pieces + found; done += p->count, end = p->padded_end, p++) {
            memcpy(tile + p->at, x + done, p->count * sizeof(float));
            memset(tile + p->at + p->count, 0, (p->padded_end - p->at - p->count) * sizeof(float));
        }
        encode_blocks(kernels, layout, payload, position, end, tile);
    }
}

static void decode_blocks(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                          size_t start, size_t padded_count, const slw_f32 *base, slw_f32 *out)
{
    size_t first = block_at(layout, start);
    kernels->rotated[layout->ops->id].decode(payload + first * bytes_of_block(layout->ops),
                                             (const slw_u16 *)(payload + layout->scales) + first,
                                             padded_count / SLW_ROT_BLOCK, base, out);
}

void slw_rotated_decode(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                        size_t start, size_t count, const slw_f32 *base, slw_f32 *out)
{
    size_t done = unpadded(layout, start, count);
    decode_blocks(kernels, layout, payload, start, done, base, out);
    while (done < count) {
        _Alignas(SLW_LINE) float tile[SLW_TILE];
        piece pieces[TILE_BLOCKS];
        size_t found = cut_tile(layout, start + done, count - done, pieces);
        decode_blocks(kernels, layout, payload, start + done, pieces[found - 1].padded_end, NULL, tile);
        for (const piece *p = pieces; p < pieces + found; done += p->count, p++)
            if (base)
                kernels->decode[SLW_CODEC_FLOAT32]((const uint8_t *)(tile + p->at), p->count, 1, base + done,
                                                   out + done);
            else
                memcpy(out + done, tile + p->at, p->count * sizeof(float));
    }
}
