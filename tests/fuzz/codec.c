/* Targets for codec text, frames, plain payloads and residual checkpoints. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/codec.h"
#include "core/dtype.h"
#include "core/util.h"
#include "fuzz/target.h"
#include "link/profile.h"
#include "support/test.h"

enum { POISON = 0xa5, SHAPE_BYTE = 15, SAMPLE_COUNT = 300 };

static const char *const codecs[] = {
    "none",
    "float32",
    "fp16",
    "bfloat16",
    "int8",
    "int4:block=7",
    "fp8",
    "rot3",
    "rot8:row=5",
    "sign:block=0",
    "topk",
    "topk_int8:ratio=0.01",
    "topk_int4:ratio=0.1,block=64",
    "topk_sign:ratio=1",
    " TopK_BF16 : Ratio = 2.5e-2 ",
};

static const float *sample(void)
{
    static float values[2 * SAMPLE_COUNT];
    uint64_t seed = 1;
    for (size_t i = 0; values[SLW_COUNT_OF(values) - 1] == 0; i++)
        values[i] = test_gaussian(&seed);
    return values;
}

static void *poisoned(size_t size)
{
    return memset(test_alloc(size), POISON, size);
}

static bool is_poisoned(const void *memory, size_t size)
{
    const uint8_t *bytes = memory;
    return size == 0 || (bytes[0] == POISON && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static bool same_value(float a, float b)
{
    return a == b || (isnan(a) && isnan(b));
}

static uint8_t *make_frame(const char *codec, const void *values, size_t count, slw_dtype dtype, size_t *size)
{
    fuzz_ok(slw_frame_size(codec, count, dtype, size));
    uint8_t *frame = test_alloc(*size);
    fuzz_ok(slw_encode(values, count, dtype, frame, *size, NULL, SLW_CALL(.codec = codec)));
    return frame;
}

static bool same_codec(const slw_codec *a, const slw_codec *b)
{
    return a->ops == b->ops && a->values == b->values && a->block == b->block && a->ratio == b->ratio;
}

/* The canonical spelling, in any letter case, names the same codec, and a frame carries it. */
static bool check_one_codec(const char *text, size_t length)
{
    slw_codec codec, again;
    if (!fuzz_accepted(slw_codec_parse(text, length, &codec)))
        return false;
    char spelled[SLW_CODEC_TEXT_CAPACITY];
    slw_codec_format(&codec, spelled);
    for (char *c = spelled; *c; c++)
        *c = (char)toupper(*c);
    fuzz_ok(slw_codec_parse(spelled, strlen(spelled), &again));
    fuzz_check(same_codec(&codec, &again));

    size_t size;
    float decoded[SAMPLE_COUNT / 8];
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    uint8_t *frame = make_frame(spelled, sample(), SLW_COUNT_OF(decoded), SLW_FLOAT32, &size);
    fuzz_ok(slw_frame_inspect(frame, size, &info));
    fuzz_check(strcasecmp(info.codec, spelled) == 0);
    fuzz_ok(slw_decode(frame, size, decoded, SLW_COUNT_OF(decoded), SLW_FLOAT32));
    free(frame);
    return true;
}

/* A list is taken if its items are. */
static bool run_codec(const uint8_t *data, size_t size)
{
    char *text = memcpy(test_alloc(size + 1), data, size), folded[8];
    bool is_auto =
        slw_codec_fold("", text, strlen(text), folded, sizeof folded) == SLW_OK && !strcmp(folded, "auto");
    size_t items = 0, good = 0;
    for (const char *item = text; item <= text + strlen(text) && items < 9;
         item += strcspn(item, "/") + 1, items++)
        good += check_one_codec(item, strcspn(item, "/"));

    slw_profile profile;
    slw_profile_init(&profile);
    slw_report report = SLW_REPORT_INIT;
    bool accepted = fuzz_accepted(
        slw_explain(&profile, SLW_QUERY(.count = 1000, .nodes = 2, .codec = text), &report, NULL, NULL));
    fuzz_check(accepted == (is_auto || (good == items && items <= 8)));
    fuzz_check(!accepted || (report.predicted_seconds > 0 && isfinite(report.predicted_seconds)));
    free(text);
    return accepted;
}

static void seed_codec(fuzz_sink sink)
{
    for (size_t i = 0; i < SLW_COUNT_OF(codecs); i++)
        sink(codecs[i], strlen(codecs[i]));
    static const char *const lists[] = {"auto", "\xef\xbb\xbf A uto\r\n",
                                        "none/bf16/int8:block=32/topk:ratio=1e-3"};
    for (size_t i = 0; i < SLW_COUNT_OF(lists); i++)
        sink(lists[i], strlen(lists[i]));
}

const fuzz_target fuzz_codec = {"codec", FUZZ_BYTES, run_codec, seed_codec};

/* Frees `frame`. */
static uint8_t *add_shape(uint8_t *frame, size_t *size, const size_t *shape, int dims)
{
    size_t capacity = *size + 8 * (size_t)dims;
    uint8_t *shaped = memcpy(test_alloc(capacity), frame, *size);
    fuzz_ok(slw_frame_add_shape(shaped, capacity, size, shape, dims));
    free(frame);
    return shaped;
}

static void check_adding(const uint8_t *frame, size_t size, size_t count)
{
    float *values = test_alloc(count * sizeof *values), *sum = test_alloc(count * sizeof *sum);
    for (size_t i = 0; i < count; i++)
        sum[i] = 1;
    fuzz_ok(slw_decode(frame, size, values, count, SLW_FLOAT32));
    fuzz_ok(slw_decode_add(frame, size, -2, sum, count));
    for (size_t i = 0; i < count; i++)
        fuzz_check(same_value(sum[i], 1 + -2 * values[i]));
    free(values);
    free(sum);
}

/* What was decoded makes a valid frame again, and under "none" the very same.
 * With a bit flipped, it is refused. */
static void check_encoding(const uint8_t *frame, const slw_frame_info *info, void *values)
{
    size_t size;
    uint8_t *again = make_frame(info->codec, values, info->count, info->dtype, &size);
    if (frame[SHAPE_BYTE]) {
        size_t shape[SLW_FRAME_MAX_DIMS];
        int dims;
        fuzz_ok(slw_frame_shape(frame, info->size, shape, &dims));
        again = add_shape(again, &size, shape, dims);
    }
    fuzz_check(size == info->size && (strcmp(info->codec, "none") != 0 || memcmp(frame, again, size) == 0));
    fuzz_ok(slw_decode(again, size, values, info->count, info->dtype));
    uint32_t bit;
    memcpy(&bit, again + size - sizeof bit, sizeof bit);
    again[bit / 8 % size] ^= (uint8_t)(1 << bit % 8);
    fuzz_check(slw_decode(again, size, values, info->count, info->dtype) == SLW_ERR_FORMAT);
    free(again);
}

static bool run_frame(const uint8_t *data, size_t size)
{
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    bool valid = fuzz_accepted(slw_frame_check(data, size));
    bool fits = fuzz_accepted(slw_frame_inspect(data, size, &info)) && info.count <= FUZZ_MAX_VALUES;
    if (!fits)
        info = (slw_frame_info){.count = 1};
    size_t bytes = info.count * slw_dtype_size(info.dtype);
    void *values = poisoned(bytes);
    bool accepted = fuzz_accepted(slw_decode(data, size, values, info.count, info.dtype));
    fuzz_check(accepted == (valid && fits) && (accepted || is_poisoned(values, bytes)));
    if (accepted && slw_dtype_is_float(info.dtype))
        check_adding(data, size, info.count);
    if (accepted)
        check_encoding(data, &info, values);
    free(values);
    return accepted;
}

static void seed_frame(fuzz_sink sink)
{
    static const size_t counts[] = {0, 1, 41, SAMPLE_COUNT};
    for (size_t i = 0; i < SLW_COUNT_OF(codecs) * SLW_COUNT_OF(counts); i++) {
        size_t size, codec = i / SLW_COUNT_OF(counts);
        slw_dtype dtype = codec == 0 ? SLW_INT64 : (slw_dtype)((i + codec) % (SLW_FLOAT64 + 1));
        size_t count = counts[i % SLW_COUNT_OF(counts)];
        uint8_t *frame = make_frame(codecs[codec], sample(), count, dtype, &size);
        if (i % 3 == 0)
            frame = add_shape(frame, &size, (size_t[]){1, count}, 2);
        sink(frame, size);
        free(frame);
    }
}

const fuzz_target fuzz_frame = {"frame", FUZZ_ENVELOPE, run_frame, seed_frame};

static const struct plain_mode {
    const char *name;
    size_t value_size; /* 0 if the payload starts with its count. */
    bool has_scale;
} plain_modes[] = {{"float32", 4, false},
                   {"float16", 2, false},
                   {"int8", 1, true},
                   {"topk", 0, false},
                   {"topk_int8", 0, true}};

/* Encoded again with nothing dropped, values come back exactly, or within a step of the scale. */
static void check_plain_encoding(const struct plain_mode *mode, const float *values, size_t count)
{
    size_t size;
    float largest = 0, *again = test_alloc(count * sizeof *again);
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, fabsf(values[i]));
    fuzz_ok(slw_plain_size(mode->name, 1, count, &size));
    void *payload = test_alloc(size);
    bool encoded = fuzz_accepted(slw_plain_encode(mode->name, 1, values, count, payload, size, NULL));
    fuzz_check(encoded == !(mode->has_scale && isinf(largest)));
    fuzz_check(!encoded || slw_plain_decode(mode->name, payload, size, again, count) == SLW_OK);
    double bound = mode->has_scale ? largest / 253.0 + 64 * 0x1p-149 : 0;
    for (size_t i = 0; encoded && i < count; i++)
        fuzz_check(same_value(again[i], values[i]) || fabs((double)again[i] - values[i]) <= bound);
    free(payload);
    free(again);
}

/* A payload names neither its mode nor, if dense, its count,
 * so each mode is tried with the count that fits. */
static bool run_plain(const uint8_t *data, size_t size)
{
    bool any = false;
    for (const struct plain_mode *mode = plain_modes; mode < plain_modes + SLW_COUNT_OF(plain_modes);
         mode++) {
        uint32_t stated = 0;
        memcpy(&stated, data, slw_min(size, sizeof stated));
        size_t count = mode->value_size
                           ? (size - slw_min(size, 4 * (size_t)mode->has_scale)) / mode->value_size
                           : stated % 4096;
        float *values = poisoned((count + 1) * sizeof *values);
        fuzz_check(!fuzz_accepted(slw_plain_decode(mode->name, data, size, values, count + 1)));
        bool accepted = fuzz_accepted(slw_plain_decode(mode->name, data, size, values, count));
        size_t written = accepted ? count : 0;
        fuzz_check(is_poisoned(values + written, (count + 1 - written) * sizeof *values));
        if (accepted)
            check_plain_encoding(mode, values, count);
        any |= accepted;
        free(values);
    }
    return any;
}

static void seed_plain(fuzz_sink sink)
{
    fuzz_seed_golden("codec.json", "encode", "payload", true, sink);
    fuzz_seed_golden("codec.json", "decode", "payload", true, sink);
}

const fuzz_target fuzz_plain = {"plain", FUZZ_BYTES, run_plain, seed_plain};

/* A feedback whose residual is not all zeros. */
static slw_feedback *used_feedback(size_t count)
{
    slw_feedback *feedback;
    fuzz_ok(slw_feedback_create(count, NULL, &feedback));
    float *values = test_alloc(count * sizeof *values);
    memcpy(values, sample(), slw_min(count, SAMPLE_COUNT) * sizeof *values);
    size_t room = 64 + count;
    void *frame = test_alloc(room);
    fuzz_ok(slw_encode(values, count, SLW_FLOAT32, frame, room, NULL,
                       SLW_CALL(.codec = "sign", .feedback = feedback)));
    free(frame);
    free(values);
    return feedback;
}

static uint8_t *save(slw_feedback *feedback, size_t *size)
{
    uint8_t *checkpoint = test_alloc(slw_feedback_checkpoint_size(feedback));
    fuzz_ok(slw_feedback_save(feedback, checkpoint, slw_feedback_checkpoint_size(feedback), size));
    return checkpoint;
}

/* The residual becomes the checkpoint, or stays as it was, and is finite either way. */
static bool run_checkpoint(const uint8_t *data, size_t size)
{
    enum { EMPTY_SIZE = 20 };
    size_t count = (size - slw_min(size, EMPTY_SIZE)) / sizeof(float), saved;
    slw_feedback *feedback = used_feedback(count);
    uint8_t *before = save(feedback, &saved);
    bool accepted = fuzz_accepted(slw_feedback_restore(feedback, data, size));
    uint8_t *after = save(feedback, &saved);
    fuzz_check((!accepted || saved == size) && memcmp(after, accepted ? data : before, saved) == 0);
    float *values = test_alloc(count * sizeof *values);
    fuzz_ok(slw_feedback_read(feedback, values, count));
    for (size_t i = 0; i < count; i++)
        fuzz_check(isfinite(values[i]));
    free(values);
    free(before);
    free(after);
    slw_feedback_destroy(feedback);
    return accepted;
}

static void seed_checkpoint(fuzz_sink sink)
{
    fuzz_seed_files("codec/samples/residual-*.bin", sink);
    for (size_t count = 0, size; count < SAMPLE_COUNT; count = 4 * count + 1) {
        slw_feedback *feedback = used_feedback(count);
        uint8_t *checkpoint = save(feedback, &size);
        sink(checkpoint, size);
        free(checkpoint);
        slw_feedback_destroy(feedback);
    }
}

const fuzz_target fuzz_checkpoint = {"checkpoint", FUZZ_ENVELOPE, run_checkpoint, seed_checkpoint};
