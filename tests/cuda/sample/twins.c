#include "cuda/sample/twins.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/util.h"

static void *copies[4 * TWINS_MAX_ROWS + 8];
static size_t copy_count;

static void *reserve(size_t size)
{
    return copies[copy_count++] = gpu_alloc(size);
}

static void *upload(const void *data, size_t size)
{
    return data && size ? copies[copy_count++] = gpu_upload(data, size) : NULL;
}

twins *twins_create(size_t vocab)
{
    twins *pair = test_alloc(sizeof *pair);
    pair->vocab = vocab;
    assert_ok(slw_sampler_create(vocab, &pair->cpu));
    assert_ok(slw_cuda_sampler_create(vocab, TWINS_MAX_ROWS, &pair->gpu));
    return pair;
}

void twins_destroy(twins *pair)
{
    slw_sampler_destroy(pair->cpu);
    slw_cuda_sampler_destroy(pair->gpu);
    free(pair);
}

static slw_logits upload_logits(const twins *pair, slw_logits logits)
{
    size_t count = (logits.rows - 1) * slw_max(logits.stride, pair->vocab) + pair->vocab;
    size_t size = count * slw_dtype_size(logits.dtype);
    char *data = (char *)reserve(pair->offset + size) + pair->offset;
    gpu_write(data, logits.data, size);
    logits.data = data;
    return logits;
}

/* Only settings of this version's size may point to arrays. */
static slw_sampling *upload_settings(const twins *pair, const slw_sampling *settings, size_t rows)
{
    if (!settings || settings->struct_size != sizeof *settings)
        return upload(settings, settings ? rows * slw_max(settings->struct_size, sizeof(size_t)) : 0);
    slw_sampling *moved = memcpy(test_alloc(rows * sizeof *moved), settings, rows * sizeof *moved);
    for (slw_sampling *row = moved; row < moved + rows; row++) {
        row->history = upload(row->history, row->history_count * sizeof *row->history);
        row->bias_tokens = upload(row->bias_tokens, row->bias_count * sizeof *row->bias_tokens);
        row->bias_values = upload(row->bias_values, row->bias_count * sizeof *row->bias_values);
        row->allowed = upload(row->allowed, slw_div_up(pair->vocab, 32) * sizeof *row->allowed);
    }
    slw_sampling *device = upload(moved, rows * sizeof *moved);
    free(moved);
    return device;
}

static slw_drafts upload_drafts(const twins *pair, slw_drafts drafts, size_t rows)
{
    size_t count = rows - drafts.requests;
    drafts.lengths = upload(drafts.lengths, drafts.requests * sizeof *drafts.lengths);
    drafts.tokens = upload(drafts.tokens, count * sizeof *drafts.tokens);
    drafts.probs = upload(drafts.probs, count * pair->vocab * sizeof *drafts.probs);
    return drafts;
}

static void assert_device_holds(const char *what, const int32_t *device, const int32_t *want, size_t count)
{
    int32_t got[TWINS_MAX_ROWS];
    gpu_download(got, device, count * sizeof *got);
    for (size_t i = 0; i < count; i++)
        if (got[i] != want[i])
            test_fail("%s[%zu] is %d on the GPU, but %d on the CPU", what, i, got[i], want[i]);
}

slw_status twins_run(twins *pair, const slw_logits *logits, const slw_sampling *settings,
                     const slw_drafts *drafts)
{
    /* For bad lengths the CPU writes nothing, and the GPU these. */
    size_t rows = logits->rows;
    for (size_t row = 0; row < rows; row++) {
        pair->tokens[row] = SLW_NO_TOKEN;
        pair->counts[row] = 0;
    }
    slw_status want = drafts ? slw_verify(pair->cpu, logits, settings, drafts, pair->tokens, pair->counts)
                             : slw_sample(pair->cpu, logits, settings, pair->tokens);
    char message[SLW_ERROR_CAPACITY];
    snprintf(message, sizeof message, "%s", slw_last_error());

    slw_logits device_logits = upload_logits(pair, *logits);
    slw_sampling *device_settings = upload_settings(pair, settings, rows);
    int32_t *tokens = reserve(rows * sizeof *tokens), *counts = NULL;
    if (drafts) {
        slw_drafts device_drafts = upload_drafts(pair, *drafts, rows);
        counts = reserve(drafts->requests * sizeof *counts);
        assert_ok(slw_cuda_verify(pair->gpu, &device_logits, device_settings, &device_drafts, tokens, counts,
                                  NULL));
    } else {
        assert_ok(slw_cuda_sample(pair->gpu, &device_logits, device_settings, tokens, NULL));
    }
    assert_int_equal(slw_cuda_sampler_synchronize(pair->gpu, NULL), want);
    if (want != SLW_OK)
        assert_string_equal(slw_last_error(), message);
    assert_device_holds("tokens", tokens, pair->tokens, rows);
    if (drafts)
        assert_device_holds("counts", counts, pair->counts, drafts->requests);
    while (copy_count)
        assert_cuda(cudaFree(copies[--copy_count]));
    return want;
}
