#include "codec/patch.h"

#include "core/util.h"

/* From here on, nearly every cache line would be written twice. */
static const double most_kept = 1.0 / 16;

/* Values are written this many at a time, by when their lines have been fetched. */
enum { BATCH = 128 };

/* Sums that wait to be cast and written. */
struct batch {
    size_t count;
    size_t positions[BATCH];
    float sums[BATCH];
};

bool slw_patch_suits(const slw_combination *combination)
{
    double kept = 0;
    for (size_t i = 0; i < combination->term_count; i++) {
        const slw_term *term = &combination->terms[i];
        if (!slw_codec_is_sparse(term->codec) || !(term->weight > 0))
            return false;
        kept += term->codec->ratio;
    }
    return kept > 0 && kept <= most_kept && slw_codec_is_none(combination->codec) && !combination->residual &&
           !combination->crc;
}

static void write_batch(const slw_sum *sum, const slw_codec_ops *ops, struct batch *batch, uint8_t *output)
{
    uint8_t codes[BATCH * sizeof(double)];
    sum->kernels->encode[ops->id](batch->sums, batch->count, sum->divisor, codes);
    for (size_t i = 0; i < batch->count; i++)
        if (ops->bits == 32)
            memcpy(output + 4 * batch->positions[i], codes + 4 * i, 4);
        else if (ops->bits == 16)
            memcpy(output + 2 * batch->positions[i], codes + 2 * i, 2);
        else
            memcpy(output + 8 * batch->positions[i], codes + 8 * i, 8);
    batch->count = 0;
}

void slw_patch(slw_sum *sum, const slw_codec_ops *ops, size_t count, uint8_t *output)
{
    slw_places places = {0};
    struct batch batch = {0};
    float *tile = memset(sum->partial, 0, sizeof sum->partial);
    size_t width = ops->bits / 8;
    for (size_t start = 0; start < count; start += SLW_TILE) {
        for (slw_source *source = sum->sources; source < sum->sources + sum->source_count; source++)
            slw_sparse_scatter_and_list(&source->sparse, start, slw_min(count - start, SLW_TILE),
                                        source->term.weight, sum->source_count > 1, tile, &places);
        for (size_t i = 0; i < places.count; i++) {
            size_t offset = places.offsets[i];
            __builtin_prefetch(output + (start + offset) * width, 1);
            batch.positions[batch.count] = start + offset;
            batch.sums[batch.count++] = tile[offset];
            tile[offset] = 0;
            places.is_listed[offset] = false;
            if (batch.count == BATCH)
                write_batch(sum, ops, &batch, output);
        }
        places.count = 0;
    }
    write_batch(sum, ops, &batch, output);
}
