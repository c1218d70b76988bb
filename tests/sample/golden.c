#include "support/golden.h"

#include <stdlib.h>

#include "core/util.h"
#include "sample/sampler.h"

static json_int_t integer(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

static uint64_t seed_of(const json_t *object)
{
    const char *text = json_string_value(json_object_get(object, "seed"));
    return text ? strtoull(text, NULL, 16) : 0;
}

static float real_or(const json_t *object, const char *key, float fallback)
{
    const json_t *text = json_object_get(object, key);
    return json_is_string(text) ? (float)golden_real(text) : fallback;
}

/* The caller destroys the generator. */
static slw_sampling settings_of(const json_t *options)
{
    slw_sampling settings = SLW_SAMPLING_INIT;
    const char *draw = json_string_value(json_object_get(options, "draw"));
    settings.temperature = real_or(options, "temperature", 1);
    settings.top_p = real_or(options, "top_p", 1);
    settings.top_k = (int32_t)integer(options, "top_k");
    settings.seed = seed_of(options);
    settings.multiprocessors = (int32_t)integer(options, "multiprocessors");
    settings.threads_per_multiprocessor = (int32_t)integer(options, "threads_per_multiprocessor");
    if (draw && strcmp(draw, "philox") == 0)
        settings.draw = SLW_DRAW_PHILOX;
    if (draw && strcmp(draw, "mt19937") == 0) {
        settings.draw = SLW_DRAW_MT19937;
        assert_ok(slw_mt19937_create((uint32_t)settings.seed, &settings.generator));
    }
    return settings;
}

static uint32_t recipe_next(uint32_t *state)
{
    *state = *state * 1664525u + 1013904223u;
    return *state >> 20;
}

static float *logits_of(const json_t *recipe, size_t *count)
{
    if (json_is_string(recipe))
        return golden_floats(recipe, count);
    *count = (size_t)integer(recipe, "n");
    float *logits = test_alloc(*count * sizeof *logits);
    uint32_t state = (uint32_t)integer(recipe, "state"), shift = (uint32_t)integer(recipe, "shift");
    for (size_t i = 0; i < *count; i++) {
        uint32_t product = recipe_next(&state);
        product *= recipe_next(&state);
        logits[i] = (float)(product >> shift << shift) * 0x1p-20f;
    }
    const json_t *set = json_object_get(recipe, "set");
    for (size_t i = 0; i < json_array_size(set); i++) {
        const json_t *pair = json_array_get(set, i);
        logits[json_integer_value(json_array_get(pair, 0))] = (float)golden_real(json_array_get(pair, 1));
    }
    return logits;
}

static void expect_integers(const json_t *want, const int32_t *got, size_t count)
{
    assert_int_equal(json_array_size(want), count);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(got[i], json_integer_value(json_array_get(want, i)));
}

static void expect_floats(const json_t *hex, const float *got, size_t count, uint32_t last_places)
{
    size_t wanted;
    float *want = golden_floats(hex, &wanted);
    assert_int_equal(wanted, count);
    for (size_t i = 0; i < count; i++)
        if (slw_key(got[i]) - slw_key(want[i]) + last_places > 2 * last_places)
            test_fail("value %zu is %a, not %a", i, got[i], want[i]);
    free(want);
}

static uint32_t zlib_crc(const void *data, size_t size)
{
    uint32_t crc = UINT32_MAX;
    for (size_t i = 0; i < size; i++) {
        crc ^= ((const uint8_t *)data)[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1) * 0xedb88320u;
    }
    return ~crc;
}

static void check_hash(const golden_case *test)
{
    uint32_t prefix = slw_hash_prefix(seed_of(test->in), (uint64_t)integer(test->in, "position"));
    uint32_t hash = slw_hash_token(prefix, (uint32_t)integer(test->in, "token"));
    assert_int_equal(hash, integer(test->want, "hash"));
    double want = golden_real(json_object_get(test->want, "gumbel"));
    assert_true(fabs(-log(slw_gumbel_wait(hash)) - want) <= 0x1p-51 * fmax(1, fabs(want)));
}

static void check_exponential(const golden_case *test)
{
    slw_sampling settings = settings_of(test->in);
    settings.position = (uint64_t)integer(test->in, "position");
    const json_t *tokens = json_object_get(test->in, "tokens");
    size_t count = json_array_size(tokens);
    uint32_t vocab = (uint32_t)integer(test->in, "vocab"), span = slw_philox_span(&settings, vocab);
    float *values = test_alloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) {
        uint32_t token = (uint32_t)json_integer_value(json_array_get(tokens, i));
        slw_philox counter = slw_philox_locate(&settings, vocab, span, token);
        values[i] = (float)slw_philox_wait(slw_philox_word(counter, token));
    }
    expect_floats(json_object_get(test->want, "values"), values, count, 1);
    free(values);
}

static void check_probs(const json_t *want, slw_sampler *sampler, const float *logits,
                        const slw_sampling *settings)
{
    float *probs = test_alloc(sampler->vocab * sizeof *probs);
    assert_ok(slw_sample_probs(sampler, SLW_LOGITS(.data = logits, .rows = 1), settings, probs));
    size_t support = 0;
    for (size_t i = 0; i < sampler->vocab; i++)
        support += probs[i] > 0;
    assert_int_equal(support, integer(want, "support"));
    if (json_object_get(want, "probs"))
        expect_floats(json_object_get(want, "probs"), probs, sampler->vocab, 0);
    assert_int_equal(zlib_crc(probs, sampler->vocab * sizeof *probs), integer(want, "probs_crc32"));
    free(probs);
}

static void check_row(const golden_case *test)
{
    const json_t *positions = json_object_get(test->in, "positions");
    size_t vocab, count = json_array_size(positions);
    float *logits = logits_of(json_object_get(test->in, "logits"), &vocab);
    int32_t *tokens = test_alloc(count * sizeof *tokens);
    slw_sampling settings = settings_of(json_object_get(test->in, "options"));
    slw_sampler *sampler;
    slw_status status = slw_sampler_create(vocab, &sampler);
    for (size_t i = 0; i < count && status == SLW_OK; i++) {
        settings.position = (uint64_t)json_integer_value(json_array_get(positions, i));
        status = slw_sample(sampler, SLW_LOGITS(.data = logits, .rows = 1), &settings, &tokens[i]);
    }
    if (golden_succeeded(test, status)) {
        expect_integers(json_object_get(test->want, "tokens"), tokens, count);
        if (json_object_get(test->want, "support"))
            check_probs(test->want, sampler, logits, &settings);
    }
    slw_sampler_destroy(sampler);
    slw_mt19937_destroy(settings.generator);
    free(tokens);
    free(logits);
}

enum { MOST_CODEBOOKS = 8 };

static slw_status run_steps(const golden_case *test, slw_codebooks *codebooks, slw_sampler *sampler,
                            const slw_sampling *settings)
{
    const json_t *steps = json_object_get(test->in, "logits");
    for (size_t step = 0; step < json_array_size(steps); step++) {
        size_t count;
        float *logits = logits_of(json_array_get(steps, step), &count);
        int32_t codes[MOST_CODEBOOKS];
        int done;
        size_t rows = count % sampler->vocab ? 0 : count / sampler->vocab; /* The API has no part of a row. */
        slw_status status = slw_codebooks_step(codebooks, sampler, SLW_LOGITS(.data = logits, .rows = rows),
                                               settings, codes, &done);
        free(logits);
        SLW_TRY(status);
        expect_integers(json_array_get(json_object_get(test->want, "codes"), step), codes, rows);
        assert_int_equal(done, json_is_true(json_array_get(json_object_get(test->want, "done"), step)));
    }
    return SLW_OK;
}

static void check_stream(const golden_case *test)
{
    size_t count = (size_t)integer(test->in, "codebooks");
    assert_true(count <= MOST_CODEBOOKS);
    slw_sampling settings[MOST_CODEBOOKS] = {settings_of(json_object_get(test->in, "options"))};
    for (size_t c = 1; c < count; c++)
        settings[c] = settings[0];

    slw_sampler *sampler = NULL;
    slw_codebooks *codebooks;
    slw_status status = slw_codebooks_create(count, NULL, &codebooks);
    if (status == SLW_OK)
        status = slw_sampler_create((size_t)integer(test->in, "vocab"), &sampler);
    if (status == SLW_OK)
        status = run_steps(test, codebooks, sampler, settings);
    if (golden_succeeded(test, status)) {
        expect_integers(json_object_get(test->want, "last_codes"), slw_codebooks_last(codebooks), count);
        assert_int_equal(slw_codebooks_step_count(codebooks), integer(test->want, "steps"));
    }
    slw_codebooks_destroy(codebooks);
    slw_sampler_destroy(sampler);
    slw_mt19937_destroy(settings[0].generator);
}

int main(void)
{
    static const golden_op ops[] = {{"hash", check_hash},
                                    {"exponential", check_exponential},
                                    {"row", check_row},
                                    {"stream", check_stream}};
    return golden_run("sampler.json", ops, SLW_COUNT_OF(ops));
}
