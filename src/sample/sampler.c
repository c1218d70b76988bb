#include <stdlib.h>

#include "core/cpu.h"
#include "core/float_mode.h"
#include "core/util.h"
#include "sample/batch.h"

enum { LINE = 64, ARRAYS = 9 };

static void *take(char **memory, size_t bytes)
{
    *memory += bytes;
    return *memory - bytes;
}

slw_status slw_sampler_create(size_t vocab, slw_sampler **sampler)
{
    SLW_REQUIRE(sampler);
    *sampler = NULL;
    SLW_TRY(slw_cpu_check());
    SLW_TRY(slw_check_vocab(vocab));

    size_t bytes = slw_round_up((vocab + SLW_KERNEL_SLACK) * sizeof(float), LINE);
    slw_sampler *made = calloc(1, sizeof *made + LINE + ARRAYS * bytes);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "no memory for a sampler of %zu tokens", vocab);
    char *memory = (char *)(made + 1);
    memory += -(uintptr_t)memory % LINE;
    made->vocab = vocab;
    made->kernels = slw_sample_best_kernels();
    made->every_token = take(&memory, bytes);
    made->repeats = take(&memory, bytes);
    made->edited = take(&memory, bytes);
    made->peaks = take(&memory, bytes);
    made->values = take(&memory, bytes);
    made->tokens = take(&memory, bytes);
    made->spare[0] = take(&memory, bytes);
    made->spare[1] = take(&memory, bytes);
    made->spare_tokens = take(&memory, bytes);
    for (size_t token = 0; token < vocab; token++)
        made->every_token[token] = (int32_t)token;
    *sampler = made;
    return SLW_OK;
}

void slw_sampler_destroy(slw_sampler *sampler)
{
    free(sampler);
}

static slw_status sample_batch(slw_batch *batch, int32_t *tokens)
{
    SLW_DEFAULT_FLOAT_MODE();
    if (batch->logits.rows && !tokens)
        return slw_fail(SLW_ERR_ARG, "tokens is NULL");
    for (size_t i = 0; i < batch->logits.rows; i++) {
        slw_batch_row row;
        tokens[i] = slw_batch_note(batch, i, slw_batch_load(batch, i, &row))
                        ? slw_draw_token(batch->sampler, &row.distribution, &row.settings)
                        : SLW_NO_TOKEN;
    }
    return slw_batch_close(batch);
}

slw_status slw_sample(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                      int32_t *tokens)
{
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    return sample_batch(&batch, tokens);
}

slw_status slw_sample_sources(slw_sampler *sampler, const slw_row_source *sources, size_t rows,
                              slw_dtype dtype, const slw_sampling *settings, int32_t *tokens)
{
    slw_batch batch = slw_batch_of_sources(sampler, sources, rows, dtype, settings);
    return sample_batch(&batch, tokens);
}

slw_status slw_sample_probs(slw_sampler *sampler, const slw_logits *logits, const slw_sampling *settings,
                            float *probs)
{
    SLW_DEFAULT_FLOAT_MODE();
    slw_batch batch;
    SLW_TRY(slw_batch_open(&batch, sampler, logits, settings));
    if (batch.logits.rows)
        SLW_REQUIRE(probs);
    for (size_t i = 0; i < batch.logits.rows; i++, probs += sampler->vocab) {
        slw_batch_row row;
        memset(probs, 0, sampler->vocab * sizeof *probs);
        if (!slw_batch_note(&batch, i, slw_batch_load(&batch, i, &row)))
            continue;
        for (size_t j = 0; j < row.distribution.count; j++)
            probs[row.distribution.tokens[j]] = sampler->values[j] * row.distribution.scale;
    }
    return slw_batch_close(&batch);
}
