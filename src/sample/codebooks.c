/* Sampling for models with several codebooks in a delay pattern: each codebook starts one step after the one
 * before, and the end code starts a countdown to the end of the stream. See slw_codebooks. */
#include <stdlib.h>

#include "core/float_mode.h"
#include "core/options.h"
#include "sample/batch.h"

enum { MAX_CODEBOOKS = 65536 };

struct slw_codebooks {
    slw_codebook_options options;
    size_t count, countdown;
    uint64_t steps;
    bool done;
    int32_t *drawn;
    int32_t last[];
};

slw_status slw_codebooks_create(size_t count, const slw_codebook_options *options, slw_codebooks **codebooks)
{
    SLW_REQUIRE(codebooks);
    *codebooks = NULL;
    slw_codebook_options ours = SLW_CODEBOOK_OPTIONS_INIT;
    SLW_TRY(slw_options_read(options, &ours, sizeof ours, "slw_codebook_options"));
    if (count < 1 || count > MAX_CODEBOOKS)
        return slw_fail(SLW_ERR_ARG, "there are %zu codebooks, but must be 1 to %d", count, MAX_CODEBOOKS);

    slw_codebooks *made = calloc(1, sizeof *made + 2 * count * sizeof(int32_t));
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "no memory for %zu codebooks", count);
    made->options = ours;
    made->count = count;
    made->drawn = made->last + count;
    *codebooks = made;
    return SLW_OK;
}

void slw_codebooks_destroy(slw_codebooks *codebooks)
{
    free(codebooks);
}

/* Codebooks that have not started yet are drawn too, because a draw advances the generator. */
static slw_status draw_all(slw_codebooks *codebooks, slw_batch *batch)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_batch_generators(batch, 0, codebooks->count, slw_mt19937_mark);
    for (size_t c = 0; c < codebooks->count; c++) {
        slw_batch_row row;
        if (!slw_batch_note(batch, c, slw_batch_load(batch, c, &row))) {
            slw_batch_generators(batch, 0, codebooks->count, slw_mt19937_rewind);
            break;
        }
        row.settings.position += codebooks->steps * codebooks->count + c;
        codebooks->drawn[c] = slw_draw_token(batch->sampler, &row.distribution, &row.settings);
    }
    return slw_batch_close(batch);
}

static void advance(slw_codebooks *codebooks)
{
    uint64_t step = codebooks->steps++;
    if (step < codebooks->count) {
        for (size_t c = step + 1; c < codebooks->count; c++)
            codebooks->drawn[c] = codebooks->options.begin_code;
    } else if (codebooks->countdown) {
        codebooks->done = --codebooks->countdown == 0;
    } else if (codebooks->drawn[0] == codebooks->options.end_code) {
        codebooks->done = codebooks->count <= 2;
        codebooks->countdown = codebooks->done ? 0 : codebooks->count - 2;
    }
    if (!codebooks->done)
        memcpy(codebooks->last, codebooks->drawn, codebooks->count * sizeof(int32_t));
}

slw_status slw_codebooks_step(slw_codebooks *codebooks, slw_sampler *sampler, const slw_logits *logits,
                              const slw_sampling *settings, int32_t *codes, int *done)
{
    SLW_REQUIRE(codebooks);
    SLW_REQUIRE(codes);
    SLW_REQUIRE(done);
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    if (batch.logits.rows != codebooks->count)
        return slw_fail(SLW_ERR_ARG, "there are %zu rows of logits for %zu codebooks", batch.logits.rows,
                        codebooks->count);

    bool stopped = codebooks->done;
    if (!stopped) {
        SLW_TRY(draw_all(codebooks, &batch));
        advance(codebooks);
    }
    for (size_t c = 0; c < codebooks->count; c++)
        codes[c] = stopped ? codebooks->options.stop_code : codebooks->drawn[c];
    *done = codebooks->done;
    return SLW_OK;
}

uint64_t slw_codebooks_step_count(const slw_codebooks *codebooks)
{
    return codebooks ? codebooks->steps : 0;
}

const int32_t *slw_codebooks_last(const slw_codebooks *codebooks)
{
    return codebooks ? codebooks->last : NULL;
}
