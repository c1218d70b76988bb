/* slw_combine() against the reference, bit for bit. */
#include "codec/combine.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "reference.h"
#include "support/test.h"

enum { MOST_TERMS = 4 };

#define PICK(random, ...)                                                                                    \
    ((const double[]){__VA_ARGS__})[test_random(random) % SLW_COUNT_OF(((const double[]){__VA_ARGS__}))]

typedef struct both_codecs {
    ref_codec reference;
    slw_codec parsed;
    char text[SLW_CODEC_TEXT_CAPACITY];
} both_codecs;

static both_codecs make_codec(ref_codec reference)
{
    static const char *const names[] = {"none", "float32", "float16", "bfloat16", "int8",
                                        "int4", "sign",    "topk",    "fp8",      "rot2",
                                        "rot3", "rot4",    "rot5",    "rot6",     "rot8"};
    both_codecs codec = {.reference = reference};
    if (reference.id == REF_TOPK)
        snprintf(codec.text, sizeof codec.text, "topk_%s:block=%zu,ratio=%.17g", names[reference.values],
                 reference.block, reference.ratio);
    else if (reference.id >= REF_INT8)
        snprintf(codec.text, sizeof codec.text, "%s:%s=%zu", names[reference.id],
                 reference.id >= REF_ROT2 ? "row" : "block", reference.block);
    else
        snprintf(codec.text, sizeof codec.text, "%s", names[reference.id]);
    assert_ok(slw_codec_parse(codec.text, strlen(codec.text), &codec.parsed));
    return codec;
}

static both_codecs random_codec(uint64_t *random, slw_dtype dtype)
{
    ref_codec codec = {.id = (int)PICK(random, 0, 0, 1, 2, 3, 4, 4, 5, 6, 7, 7, 7, 8, 8, 9, 9, 9),
                       .dtype = dtype};
    if (codec.id == REF_ROT2)
        codec.id += (int)(test_random(random) % 6);
    if (codec.id >= REF_INT8)
        codec.block = (size_t)PICK(random, 0, 0, 0, 256, 256, 256, 256, 1, 3, 7, 32, 100, 2048, 2049, 4500);
    if (codec.id == REF_TOPK) {
        codec.values = (int)PICK(random, 1, 2, 3, 4, 5, 6, 8);
        codec.ratio = PICK(random, 1e-9, 0.001, 0.003, 0.01, 0.01, 0.1, 0.2, 0.25, 0.5, 0.9, 1);
    }
    return make_codec(codec);
}

static float *random_values(uint64_t *random, size_t count)
{
    float *x = test_alloc(count * sizeof *x);
    float scale = (float)PICK(random, 1, 1, 1, 1, 1e-3, 3e4, 1e-42, 1e-38, 1e38);
    double zeros = PICK(random, 0, 0, 0, 0.5, 0.999, 1), oddities = PICK(random, 0, 0, 0, 0.001, 0.2);
    bool ties = test_random(random) % 5 == 0;
    for (size_t i = 0; i < count; i++) {
        x[i] = ties ? rintf(2 * test_gaussian(random)) * scale : test_gaussian(random) * scale;
        if (test_uniform(random) < zeros)
            x[i] *= 0;
        if (test_uniform(random) < oddities)
            x[i] = (float)PICK(random, NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 65520, 0x1p-149);
    }
    return x;
}

/* Copies and frees `data`. The copy is `shift` bytes into an allocation that ends where it does. */
static uint8_t *misalign(void *data, size_t size, size_t shift)
{
    uint8_t *copy = test_alloc(size + shift);
    memcpy(copy + shift, data, size);
    free(data);
    return copy + shift;
}

/* Random tensors and payloads, and their sum by the reference. */
typedef struct inputs {
    both_codecs codecs[MOST_TERMS];
    slw_term terms[MOST_TERMS];
    uint8_t *input;
    float *sum;
} inputs;

static void make_inputs(uint64_t *random, const slw_combination *job, const both_codecs *output,
                        const float *residual, size_t shift, inputs *in)
{
    size_t input_at = test_random(random) % (job->term_count + 1), count = job->count;
    bool alike = test_random(random) % 2,
         weighted = !slw_codec_is_none(job->codec) && test_random(random) % 3 == 0;
    both_codecs usual = test_random(random) % 2 ? *output : random_codec(random, job->dtype);
    in->sum = test_alloc(count * sizeof(float));
    in->input = NULL;
    for (size_t t = 0; t < job->term_count; t++) {
        in->codecs[t] = t == input_at ? make_codec((ref_codec){.dtype = job->dtype})
                        : alike       ? usual
                                      : random_codec(random, job->dtype);
        const ref_codec *codec = &in->codecs[t].reference;
        float *x = random_values(random, count);
        uint8_t *payload = misalign(ref_encode(codec, x, count), ref_size(codec, count), shift);
        float weight = weighted || codec->id != REF_NONE ? (float)PICK(random, 1, 1, 1, 1, 0.3, -2) : 1;
        float *values = ref_decode(codec, payload, count);
        in->terms[t] = (slw_term){&in->codecs[t].parsed, payload, weight, t == input_at};
        in->input = t == input_at ? payload : in->input;
        for (size_t i = 0; i < count; i++) {
            float value = weight * (t == input_at && residual ? values[i] + residual[i] : values[i]);
            in->sum[i] = job->term_count == 1 ? value : in->sum[i] + value;
        }
        free(x);
        free(values);
    }
}

static void expect_same(const void *got, const void *want, size_t size, const char *what, uint64_t seed,
                        const char *codec)
{
    for (size_t i = 0; i < size; i++)
        if (((const uint8_t *)got)[i] != ((const uint8_t *)want)[i])
            test_fail("seed %llu, %s: byte %zu of %zu of the %s differs", (unsigned long long)seed, codec, i,
                      size, what);
}

static void check_random_combination(uint64_t seed, slw_buffer *scratch)
{
    uint64_t state = seed, *random = &state;
    size_t count = 1 + test_random(random) % (size_t)PICK(random, 9, 70, 600, 600, 3000, 3000, 14000),
           shift = test_random(random) % 64 & (seed % 3 ? 63 : 48);
    slw_dtype dtype =
        (slw_dtype)PICK(random, SLW_FLOAT32, SLW_FLOAT32, SLW_FLOAT16, SLW_BFLOAT16, SLW_FLOAT64);
    both_codecs codec = random_codec(random, dtype);
    bool is_tensor = codec.reference.id == REF_NONE;
    float *residual =
        (is_tensor && dtype == SLW_FLOAT64) || test_random(random) % 2 ? random_values(random, count) : NULL;
    for (size_t i = 0; residual && i < count; i++)
        residual[i] = isfinite(residual[i]) ? residual[i] : 1;
    inputs in;
    uint32_t crc = 0;
    float *before = test_alloc(3 * count * sizeof(float)), *decayed = before + count,
          *saved = decayed + count, keep = 0.7f;
    bool decays = seed % 5 < 2;
    slw_combination job = {count,
                           dtype,
                           SLW_SUM,
                           (int)PICK(random, 1, 1, 2, 3),
                           in.terms,
                           1 + test_random(random) % MOST_TERMS,
                           residual,
                           &codec.parsed,
                           NULL,
                           seed % 4 == 1 ? &crc : NULL,
                           seed % 2 ? 0 : 1 << 30,
                           .saved = saved,
                           .keep = decays ? &keep : NULL};
    if (residual)
        memcpy(before, residual, count * sizeof *before);
    for (size_t i = 0; residual && i < count; i++)
        decayed[i] = before[i] * (decays ? keep : 1);
    make_inputs(random, &job, &codec, residual ? decayed : NULL, shift, &in);
    /* Without an input term, the residual is never read. */
    job.saved = in.input ? saved : NULL;

    float *quotient = test_alloc(count * sizeof(float)), *want_residual = test_alloc(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        quotient[i] = in.sum[i] / (float)job.divisor;
    size_t size = ref_size(&codec.reference, count);
    uint8_t *want = ref_encode(&codec.reference, quotient, count), *output = test_alloc(size + shift);
    float *decoded = ref_decode(&codec.reference, want, count);
    for (size_t i = 0; residual && !is_tensor && i < count; i++) {
        float error = in.sum[i] - (float)job.divisor * decoded[i];
        want_residual[i] = isfinite(error)                                         ? error
                           : codec.reference.id == REF_TOPK && isfinite(in.sum[i]) ? 0
                           : in.input                                              ? decayed[i]
                                                                                   : before[i];
    }

    memset(output, 0xa5, size + shift);
    job.output = is_tensor && in.input && test_random(random) % 2 ? in.input : output + shift;
    assert_int_equal(slw_codec_payload_size(&codec.parsed, count, dtype), size);
    assert_ok(slw_combine(&job, scratch));
    expect_same(job.output, want, size, "output", seed, codec.text);
    expect_same(residual, want_residual, residual ? count * sizeof(float) : 0, "residual", seed, codec.text);
    expect_same(saved, before, residual && in.input ? count * sizeof(float) : 0, "saved residual", seed,
                codec.text);
    assert_int_equal(crc, job.crc ? ref_crc32c(want, size) : 0);

    for (size_t t = 0; t < job.term_count; t++)
        free((uint8_t *)in.terms[t].data - shift);
    void *owned[] = {in.sum, before, residual, quotient, want_residual, want, output, decoded};
    for (size_t i = 0; i < SLW_COUNT_OF(owned); i++)
        free(owned[i]);
}

static void random_combinations_match_the_reference(void **state)
{
    for (uint64_t seed = 0; seed < (TEST_IS_SANITIZED ? 600 : 1500); seed++)
        check_random_combination(seed, *state);
}

static void combine_one(const slw_codec *from, const void *data, size_t count, const slw_codec *to,
                        void *output, slw_buffer *scratch)
{
    slw_term term = {.codec = from, .data = data, .weight = 1};
    slw_combination job = {
        .count = count, .divisor = 1, .terms = &term, .term_count = 1, .codec = to, .output = output};
    assert_ok(slw_combine(&job, scratch));
}

/* The sample sees almost none of the third pattern's large values, and only those of the last. */
static float misleading_value(int pattern, size_t i, size_t count, const bool *sampled)
{
    switch (pattern) {
    case 0:
        return (float)i;
    case 1:
        return (float)(count - i);
    case 2:
        return sampled[i] ? 0 : (float)(i % 1000);
    default:
        return sampled[i] ? (float)(1000 + i) : (float)(i % 1000);
    }
}

static void selection_is_exact_when_the_sample_misleads(void **state)
{
    enum { COUNT = 40000, RUNS = 48, STRIDE = COUNT / RUNS };
    static bool sampled[COUNT];
    static float x[COUNT], sums[COUNT], residual[COUNT];
    static uint8_t payload[COUNT];
    uint32_t random = 0;
    for (size_t run = 0; run < RUNS; run++) {
        random = random * 1664525 + 1013904223;
        memset(sampled + STRIDE * run + 8 * ((uint64_t)random * (STRIDE / 8) >> 32), true, 8);
    }
    both_codecs codec = make_codec((ref_codec){REF_TOPK, REF_FLOAT32, .ratio = 0.02});
    slw_codec none = slw_codec_none();
    /* From the fifth trial there is a residual, and from the ninth a NaN, after which the sum is no longer
     * stored as it is read. */
    for (int trial = 0; trial < 12; trial++) {
        for (size_t i = 0; i < COUNT; i++) {
            sums[i] = trial >= 8 && i == COUNT / 2 ? NAN : misleading_value(trial % 4, i, COUNT, sampled);
            residual[i] = trial >= 4 ? 3 : 0;
            x[i] = sums[i] - residual[i];
        }
        slw_combination job = {.count = COUNT,
                               .divisor = 1,
                               .terms = &(slw_term){&none, x, 1, true},
                               .term_count = 1,
                               .residual = trial >= 4 ? residual : NULL,
                               .codec = &codec.parsed,
                               .output = payload};
        assert_ok(slw_combine(&job, *state));
        uint8_t *want = ref_encode(&codec.reference, sums, COUNT);
        float *decoded = ref_decode(&codec.reference, want, COUNT);
        expect_same(payload, want, ref_size(&codec.reference, COUNT), "payload", (uint64_t)trial, codec.text);
        for (size_t i = 0; i < COUNT && job.residual; i++)
            assert_true(residual[i] == (isnan(sums[i]) ? 3 : sums[i] - decoded[i]));
        free(want);
        free(decoded);
    }
}

/* The buffers have their exact sizes, for ASan; the guards see a stray write in any build. */
static void garbage_payloads_stay_within_their_buffers(void **state)
{
    uint64_t random = 1;
    slw_codec none = slw_codec_none();
    for (int trial = 0; trial < 1000; trial++) {
        both_codecs codec = random_codec(&random, SLW_FLOAT32);
        size_t count = 1 + test_random(&random) % 3000, size = ref_size(&codec.reference, count);
        uint8_t *payload = test_alloc(size), mask = (uint8_t)PICK(&random, 0, 1, 255, 255),
                fill = (uint8_t)PICK(&random, 0, 0, 255);
        float *out = test_alloc((count + 2) * sizeof *out);
        for (size_t i = 0; i < size; i++)
            payload[i] = (uint8_t)((test_random(&random) & mask) | fill);
        out[0] = out[count + 1] = 12345;
        combine_one(&codec.parsed, payload, count, &none, out + 1, *state);
        assert_true(out[0] == 12345 && out[count + 1] == 12345);
        free(payload);
        free(out);
    }
}

static void block_codecs_need_no_more_scratch_for_more_values(void **state)
{
    (void)state;
    slw_buffer scratch = {0};
    both_codecs whole = make_codec((ref_codec){.id = REF_SIGN});
    assert_ok(slw_combine_reserve(
        &(slw_combination){.count = 1ull << 40, .term_count = 4, .codec = &whole.parsed}, &scratch));
    assert_in_range(scratch.capacity, 1, 128 * 1024);
    slw_buffer_free(&scratch);
}

#define ROWS(type, ...)                                                                                      \
    (const type[])                                                                                           \
    {                                                                                                        \
        __VA_ARGS__                                                                                          \
    }

/* Three terms of two values, then the result. */
static const struct {
    const char *name;
    slw_dtype dtype;
    slw_op op;
    int divisor;
    const void *rows;
} exact_cases[] = {
    {"int32 wraps", SLW_INT32, SLW_SUM, 1, ROWS(int32_t, INT32_MAX, 1, 1, 2, 1, 3, INT32_MIN + 1, 6)},
    {"int32 rounds toward zero", SLW_INT32, SLW_SUM, 3, ROWS(int32_t, -3, 3, -3, 3, -2, 2, -2, 2)},
    {"int64 keeps every bit", SLW_INT64, SLW_SUM, 3,
     ROWS(int64_t, 3ll << 60, -7, 3, 0, 3, 0, (1ll << 60) + 2, -2)},
    {"int64 minimum", SLW_INT64, SLW_MIN, 1, ROWS(int64_t, 1, 5, INT64_MIN, 4, 0, 3, INT64_MIN, 3)},
    {"uint8 wraps, then divides", SLW_UINT8, SLW_SUM, 2, ROWS(uint8_t, 200, 1, 100, 2, 0, 4, 22, 3)},
    {"uint8 maximum", SLW_UINT8, SLW_MAX, 1, ROWS(uint8_t, 200, 1, 100, 2, 0, 4, 200, 4)},
    {"fp64 keeps every bit", SLW_FLOAT64, SLW_SUM, 2,
     ROWS(double, 1, INFINITY, 0x1p-50, -INFINITY, 1, 0, 1 + 0x1p-51, NAN)},
    {"fp64 maximum", SLW_FLOAT64, SLW_MAX, 1, ROWS(double, 1, -NAN, 1 + 0x1p-52, 2, 0, 3, 1 + 0x1p-52, NAN)},
    {"fp32 minimum", SLW_FLOAT32, SLW_MIN, 1, ROWS(float, 0.0f, 1, -0.0f, -NAN, 1, 0, 0.0f, NAN)},
    {"fp16 of 40000 and 2^-24", SLW_FLOAT16, SLW_SUM, 3,
     ROWS(uint16_t, 0x78e2, 1, 0x78e2, 1, 0x78e2, 1, 0x78e2, 1)},
    {"bf16 maximum", SLW_BFLOAT16, SLW_MAX, 1,
     ROWS(uint16_t, 0xbf80, 0, 0xc000, 0xffc1, 0xbf00, 1, 0xbf00, 0x7fc0)},
};

static void tensors_are_reduced_exactly(void **state)
{
    enum { REPEATS = 700 };
    static uint8_t rows[4][REPEATS * 16 + 1];
    slw_codec none = slw_codec_none();
    for (size_t c = 0; c < SLW_COUNT_OF(exact_cases); c++) {
        size_t pair = 2 * slw_dtype_size(exact_cases[c].dtype);
        slw_term terms[4];
        for (size_t row = 0; row < 4; row++) {
            terms[row] = (slw_term){&none, rows[row] + 1, 1, row == 2};
            for (size_t i = 0; i < REPEATS; i++)
                memcpy(rows[row] + 1 + i * pair, (const uint8_t *)exact_cases[c].rows + row * pair, pair);
        }
        slw_combination job = {
            2 * REPEATS, exact_cases[c].dtype, exact_cases[c].op,    exact_cases[c].divisor, terms,
            3,           .codec = &none,       .output = rows[2] + 1};
        assert_ok(slw_combine(&job, *state));
        expect_same(rows[2] + 1, rows[3] + 1, REPEATS * pair, "result", c, exact_cases[c].name);
    }
}

/* Some distances within a page are copied in pieces. */
static void a_copy_is_whole_at_every_distance(void **state)
{
    enum { COUNT = 1300, PAGES = 8192 };
    static uint8_t memory[2 * PAGES], want[PAGES];
    slw_codec none = slw_codec_none();
    for (size_t distance = 0; distance < 40; distance++) {
        for (size_t i = 0; i < PAGES; i++) {
            memory[i] = (uint8_t)(i % 251 + 1);
            memory[PAGES + i] = 0;
            want[i] = i - distance < COUNT * sizeof(float) ? memory[i - distance] : 0;
        }
        combine_one(&none, memory, COUNT, &none, memory + PAGES + distance, *state);
        assert_memory_equal(memory + PAGES, want, PAGES);
    }
}

/* Two casts have a kernel of their own, so this tries every way to be nearly that. */
static void two_terms_are_summed_past_the_cache(void **state)
{
    enum { COUNT = 600, CODECS = REF_INT8 + 1, CASES = CODECS * CODECS * 4 * 3 };
    uint64_t random = 1;
    slw_codec none = slw_codec_none();
    for (int n = 0; n < CASES; n++) {
        int ids[] = {n % CODECS, n / CODECS % CODECS}, rest = n / CODECS / CODECS, divisor = 1 + rest / 4;
        _Alignas(64) float got[COUNT], want[COUNT] = {0};
        both_codecs codecs[2];
        slw_term terms[2];
        uint8_t *payloads[2];
        for (int t = 0; t < 2; t++) {
            codecs[t] = make_codec((ref_codec){.id = ids[t], .block = 256, .dtype = SLW_FLOAT32});
            float *x = random_values(&random, COUNT);
            payloads[t] = ref_encode(&codecs[t].reference, x, COUNT);
            bool is_weighted = (rest >> t & 1) && ids[t] != REF_NONE;
            terms[t] = (slw_term){&codecs[t].parsed, payloads[t], is_weighted ? 0.3f : 1, false};
            float *values = ref_decode(&codecs[t].reference, payloads[t], COUNT);
            for (size_t i = 0; i < COUNT; i++)
                want[i] += terms[t].weight * values[i];
            free(x);
            free(values);
        }
        for (size_t i = 0; i < COUNT; i++)
            want[i] = isnan(want[i]) ? NAN : want[i] / (float)divisor;
        slw_combination job = {.count = COUNT,
                               .divisor = divisor,
                               .terms = terms,
                               .term_count = 2,
                               .codec = &none,
                               .output = got,
                               .tensor_count = 1 << 30};
        assert_ok(slw_combine(&job, *state));
        expect_same(got, want, sizeof want, "sum", (uint64_t)n, codecs[0].text);
        free(payloads[0]);
        free(payloads[1]);
    }
}

static void only_a_copy_keeps_an_odd_nan(void **state)
{
    uint32_t odd[100], got[100];
    for (size_t i = 0; i < SLW_COUNT_OF(odd); i++)
        odd[i] = 0xff800001 + (uint32_t)i;
    slw_codec none = slw_codec_none(), float32 = slw_codec_float32();
    combine_one(&none, odd, SLW_COUNT_OF(odd), &none, got, *state);
    assert_memory_equal(got, odd, sizeof odd);
    combine_one(&none, odd, SLW_COUNT_OF(odd), &float32, got, *state);
    for (size_t i = 0; i < SLW_COUNT_OF(odd); i++)
        assert_int_equal(got[i], 0x7fc00000);
}

int main(void)
{
    slw_buffer scratch = {0};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(random_combinations_match_the_reference, &scratch),
        cmocka_unit_test_prestate(two_terms_are_summed_past_the_cache, &scratch),
        cmocka_unit_test_prestate(selection_is_exact_when_the_sample_misleads, &scratch),
        cmocka_unit_test_prestate(garbage_payloads_stay_within_their_buffers, &scratch),
        cmocka_unit_test(block_codecs_need_no_more_scratch_for_more_values),
        cmocka_unit_test_prestate(tensors_are_reduced_exactly, &scratch),
        cmocka_unit_test_prestate(a_copy_is_whole_at_every_distance, &scratch),
        cmocka_unit_test_prestate(only_a_copy_keeps_an_odd_nan, &scratch),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    slw_buffer_free(&scratch);
    return failures;
}
