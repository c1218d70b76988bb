#include "cuda/kernels/trial.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "core/dtype.h"
#include "core/half.h"

enum { GUARD = 16, GUARD_BYTE = 0xa5, MAX_TRIALS = 2000 };

static size_t whole_size(const twin *t)
{
    return t->host ? t->before + t->size + GUARD : 0;
}

static void twin_make(twin *t, size_t size, size_t misalignment)
{
    size_t before = GUARD + misalignment, whole = before + size + GUARD;
    *t = (twin){.host = (uint8_t *)memset(test_alloc(whole), GUARD_BYTE, whole) + before,
                .device = (uint8_t *)gpu_alloc(whole) + before,
                .size = size,
                .before = before};
    twin_upload(t);
}

static void twin_free(twin *t)
{
    if (!t->host)
        return;
    free(t->host - t->before);
    assert_cuda(cudaFree(t->device - t->before));
}

/* Copies are awaited together, since each wait makes the emulator reprotect every allocation. */
void twin_upload(const twin *t)
{
    assert_cuda(cudaMemcpyAsync(t->device - t->before, t->host - t->before, whole_size(t),
                                cudaMemcpyHostToDevice, NULL));
}

/* @return the end of the copy. */
static uint8_t *twin_download(const twin *t, uint8_t *to)
{
    if (t->host)
        assert_cuda(cudaMemcpyAsync(to, t->device - t->before, whole_size(t), cudaMemcpyDeviceToHost, NULL));
    return to + whole_size(t);
}

/* @return the end of what was compared. */
static const uint8_t *twin_compare(const twin *t, const uint8_t *got, const trial *of, const char *what)
{
    if (!t->host)
        return got;
    const uint8_t *want = t->host - t->before;
    if (memcmp(got, want, whole_size(t)) == 0)
        return got + whole_size(t);
    size_t at = 0;
    while (got[at] == want[at])
        at++;
    test_fail("byte %td of the %s of %zu is %02x, not %02x: %zu of %s, terms \"%s\", codec \"%s\", %s, "
              "divisor %d, pattern %d, misalignment %zu",
              (ptrdiff_t)(at - t->before), what, t->size, got[at], want[at], of->count,
              slw_dtype_name(of->dtype), of->terms, of->codec, slw_op_name(of->op), of->divisor, of->pattern,
              of->misalignment);
    return NULL;
}

static const twin *output_of(const staged_trial *s)
{
    return s->trial.is_in_place ? s->inputs : &s->output;
}

static float halfway(size_t i, uint64_t block_seed, uint64_t bits)
{
    uint64_t block = test_random(&block_seed);
    float peak = slw_bits_float(block % slw_float_bits(FLT_MAX)), limit = block >> 63 ? 127 : 7;
    if (i % 256 == 0)
        return peak;
    float point = ((float)(bits % (uint64_t)limit) + 0.5f) * (peak / limit);
    return slw_bits_float((slw_float_bits(point) + (bits >> 8) % 3 - (point > 0)) | (uint32_t)(bits >> 63)
                                                                                        << 31);
}

static float pattern_value(pattern kind, size_t i, uint64_t salt, uint64_t *seed)
{
    static const float few[] = {-1, -0.0f, 0, 1},
                       outliers[] = {NAN, INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 3e6f};
    uint64_t bits = test_random(seed), block_seed = salt + i / 256;
    float bell = (float)((int16_t)bits + (int16_t)(bits >> 16) + (int16_t)(bits >> 32)) / 32771;
    switch (kind) {
    case ANY_BITS:
        return slw_bits_float((uint32_t)bits);
    case EVERY_SIZE:
        return ldexpf(bell, (int)(test_random(&block_seed) % 279) - 152);
    case HALFWAY:
        return halfway(i, block_seed, bits);
    case FEW_VALUES:
        return few[bits % SLW_COUNT_OF(few)];
    case CLOSE:
        return 1 + (float)i * 0x1p-23f;
    case OUTLIERS:
        return bits >> 55 ? bell : outliers[bits % SLW_COUNT_OF(outliers)];
    default:
        return bell;
    }
}

static void combine_on_host(const slw_combination *combination)
{
    slw_buffer scratch = {0};
    assert_ok(slw_combine(combination, &scratch));
    slw_buffer_free(&scratch);
}

static void fill_term(const trial *t, const float *given, const slw_codec *codec, twin *data, uint64_t *seed)
{
    if (slw_codec_is_none(codec) && (t->pattern == ANY_BITS || !slw_dtype_is_float(t->dtype))) {
        for (size_t i = 0; i < data->size; i++)
            data->host[i] = (uint8_t)test_random(seed);
    } else {
        float *values = test_alloc(t->count * sizeof *values);
        uint64_t salt = test_random(seed);
        for (size_t i = 0; i < t->count; i++)
            values[i] = given ? given[i] : pattern_value(t->pattern, i, salt, seed);
        slw_codec float32 = slw_codec_float32();
        combine_on_host(
            &(slw_combination){.count = t->count,
                               .dtype = t->dtype,
                               .divisor = 1,
                               .terms = &(slw_term){.codec = &float32, .data = values, .weight = 1},
                               .term_count = 1,
                               .codec = codec,
                               .output = data->host});
        free(values);
    }
    twin_upload(data);
}

static size_t parse_terms(const trial *t, slw_codec **codecs)
{
    size_t count = 0;
    *codecs = test_alloc(t->repeats * strlen(t->terms) * sizeof **codecs);
    for (int i = 0; i < t->repeats; i++)
        for (const char *at = t->terms; *at; at += strspn(at, " ")) {
            size_t length = strcspn(at, " ");
            assert_ok(slw_codec_parse(at, length, &(*codecs)[count++]));
            at += length;
        }
    return count;
}

static size_t stage_terms(staged_trial *s)
{
    static const float weights[] = {-0.3f, 1, 2.5f, 0};
    const trial *t = &s->trial;
    size_t count = parse_terms(t, &s->term_codecs);
    s->inputs = test_alloc(count * sizeof *s->inputs);
    s->host_terms = test_alloc(count * sizeof *s->host_terms);
    s->device_terms = test_alloc(count * sizeof *s->device_terms);
    bool has_input = false;
    for (size_t i = 0; i < count; i++) {
        const slw_codec *codec = &s->term_codecs[i];
        twin_make(&s->inputs[i], slw_codec_payload_size(codec, t->count, t->dtype), t->misalignment);
        s->host_terms[i] = (slw_term){.codec = codec,
                                      .data = s->inputs[i].host,
                                      .weight = t->has_weights ? weights[i % SLW_COUNT_OF(weights)] : 1,
                                      .is_input = !has_input && slw_codec_is_none(codec)};
        has_input |= s->host_terms[i].is_input;
        s->device_terms[i] = s->host_terms[i];
        s->device_terms[i].data = s->inputs[i].device;
    }
    return count;
}

void batch_add(batch *b, trial t)
{
    if (!b->trials) {
        b->trials = test_alloc(MAX_TRIALS * sizeof *b->trials);
        b->device = test_alloc(MAX_TRIALS * sizeof *b->device);
    }
    assert_true(b->count < MAX_TRIALS);
    t.codec = t.codec ? t.codec : "none";
    t.terms = t.terms ? t.terms : "none";
    t.repeats = t.repeats ? t.repeats : 1;
    t.divisor = t.divisor ? t.divisor : 1;

    staged_trial *s = &b->trials[b->count];
    s->trial = t;
    assert_ok(slw_codec_parse(t.codec, strlen(t.codec), &s->codec));
    size_t term_count = stage_terms(s);
    if (!t.is_in_place)
        twin_make(&s->output, slw_codec_payload_size(&s->codec, t.count, t.dtype), t.misalignment);
    if (t.has_residual) {
        /* The residual, room to save it in, and what it is multiplied by. */
        twin_make(&s->residual, (2 * t.count + 1) * sizeof(float), t.misalignment);
        memcpy(s->residual.host + 2 * t.count * sizeof(float), &(float){0.7f}, sizeof(float));
        for (size_t i = 0; i < t.count; i++) {
            float error = t.pattern == FEW_VALUES ? 0 : 0.01f * pattern_value(GAUSSIAN, i, 0, &b->seed);
            memcpy(s->residual.host + i * sizeof error, &error, sizeof error);
        }
        twin_upload(&s->residual);
    }

    const twin *output = output_of(s);
    s->host = (slw_combination){.count = t.count,
                                .dtype = t.dtype,
                                .op = t.op,
                                .divisor = t.divisor,
                                .terms = s->host_terms,
                                .term_count = term_count,
                                .residual = (void *)s->residual.host,
                                .codec = &s->codec,
                                .output = output->host};
    slw_combination *device = &b->device[b->count++];
    *device = s->host;
    device->terms = s->device_terms;
    device->residual = (void *)s->residual.device;
    device->output = output->device;
    slw_combination *sides[] = {&s->host, device};
    for (int i = 0; i < 2 && t.has_residual && b->count % 3; i++) {
        sides[i]->saved = sides[i]->residual + t.count;
        sides[i]->keep = t.misalignment % 4 || b->count % 2 ? NULL : sides[i]->saved + t.count;
    }
}

void batch_add_both_ways(batch *b, trial encoding)
{
    batch_add(b, encoding);
    trial decoding = encoding;
    decoding.terms = encoding.codec, decoding.codec = NULL, decoding.has_residual = false;
    batch_add(b, decoding);
}

void batch_free(batch *b)
{
    for (staged_trial *s = b->trials; s < b->trials + b->count; s++) {
        for (size_t i = 0; i < s->host.term_count; i++)
            twin_free(&s->inputs[i]);
        twin_free(&s->output);
        twin_free(&s->residual);
        free(s->inputs), free(s->term_codecs), free(s->host_terms), free(s->device_terms);
    }
    free(b->trials), free(b->device);
    assert_cuda(cudaFree(b->scratch));
    *b = (batch){.seed = b->seed};
}

void batch_refill(batch *b)
{
    for (staged_trial *s = b->trials; s < b->trials + b->count; s++)
        for (size_t i = 0; i < s->host.term_count; i++)
            fill_term(&s->trial, i ? NULL : s->trial.values, &s->term_codecs[i], &s->inputs[i], &b->seed);
    if (!b->scratch) {
        b->scratch_size = slw_cuda_combine_scratch_size(b->device, b->count);
        b->scratch = b->scratch_size ? gpu_alloc(b->scratch_size) : NULL;
    }
    assert_cuda(cudaDeviceSynchronize());
}

void batch_enqueue(batch *b, cudaStream_t stream)
{
    assert_ok(slw_cuda_combine(b->device, b->count, b->scratch, b->scratch_size, stream));
}

void batch_compare(batch *b)
{
    staged_trial *end = b->trials + b->count;
    size_t size = 0;
    for (staged_trial *s = b->trials; s < end; s++)
        size += whole_size(output_of(s)) + whole_size(&s->residual);
    uint8_t *copies;
    assert_cuda(cudaMallocHost((void **)&copies, size));
    assert_cuda(cudaDeviceSynchronize());
    uint8_t *to = copies;
    for (staged_trial *s = b->trials; s < end; s++)
        to = twin_download(&s->residual, twin_download(output_of(s), to));
    assert_cuda(cudaDeviceSynchronize());

    const uint8_t *got = copies;
    for (staged_trial *s = b->trials; s < end; s++) {
        combine_on_host(&s->host);
        got = twin_compare(output_of(s), got, &s->trial, "output");
        got = twin_compare(&s->residual, got, &s->trial, "residual");
    }
    assert_cuda(cudaFreeHost(copies));
}

void batch_check(batch *b)
{
    for (int order = 0; order < gpu_order_count(); order++) {
        gpu_set_order(order);
        batch_refill(b);
        batch_enqueue(b, NULL);
        batch_compare(b);
    }
    batch_free(b);
}
