/* Top-k gives the host's bytes, by each of its three ways of selecting. */
#include <math.h>
#include <stdlib.h>

#include "cuda/kernels/trial.h"

/* For a warp, a thread block, and several thread blocks. */
static const size_t lengths[] = {777, 5003, 35001};

static void every_value_codec_and_type(void **state)
{
    (void)state;
    static const char *const codecs[] = {
        "topk:ratio=0.01", "topk_float16:ratio=0.3", "topk_bfloat16:ratio=0.07", "topk_int8:ratio=0.01",
        "topk_int4",       "topk_sign:ratio=0.1",    "topk_int8:ratio=0.00001",  "topk_sign:ratio=1"};
    batch b = {.seed = 1};
    FOR_EACH (c, codecs)
        FOR_EACH (n, lengths)
            batch_add_both_ways(&b, (trial){.count = lengths[n],
                                            .dtype = (slw_dtype)((c + n) % 4),
                                            .codec = codecs[c],
                                            .pattern = c % 3 == 1 ? OUTLIERS : GAUSSIAN,
                                            .has_residual = c != 0,
                                            .misalignment = c % 5});
    batch_check(&b);
}

static void every_pattern(void **state)
{
    (void)state;
    batch b = {.seed = 2};
    for (pattern p = 0; p < PATTERN_COUNT; p++)
        FOR_EACH (n, lengths) {
            batch_add(&b, (trial){.count = lengths[n], .codec = "topk:ratio=0.002", .pattern = p});
            batch_add(&b, (trial){.count = lengths[n],
                                  .codec = p % 2 ? "topk_int8:ratio=0.7" : "topk_float16:ratio=0.4",
                                  .divisor = 3,
                                  .pattern = p,
                                  .has_residual = true});
        }
    batch_check(&b);
}

static void awkward_counts_and_spans(void **state)
{
    (void)state;
    static const struct {
        const char *codec;
        size_t count;
    } cases[] = {{"topk", 0},
                 {"topk", 1},
                 {"topk_int4", 2},
                 {"topk_sign", 7},
                 {"topk_int8:ratio=0.25", 1024},
                 {"topk_int8:ratio=0.25", 1025},
                 {"topk:ratio=0.03", 32768},
                 {"topk:ratio=0.03", 32769},
                 {"topk:block=1", 19},
                 {"topk_bfloat16:block=4", 130},
                 {"topk_int4:ratio=0.1,block=77", 1000},
                 {"topk_int8:block=1000", 4001},
                 {"topk_sign:ratio=0.24,block=3000", 8999},
                 {"topk_int8:ratio=0.02,block=33001", 66003},
                 {"topk:ratio=0.001,block=40000", 79000}};
    batch b = {.seed = 3};
    FOR_EACH (i, cases)
        batch_add_both_ways(&b,
                            (trial){.count = cases[i].count, .codec = cases[i].codec, .has_residual = true});
    batch_check(&b);
}

static void sums_of_payloads(void **state)
{
    (void)state;
    static const char *const outputs[] = {"topk_int8:ratio=0.02", "none", "int4:block=100", "rot4",
                                          "topk_fp8:ratio=0.1"};
    batch b = {.seed = 4};
    FOR_EACH (c, outputs)
        FOR_EACH (n, lengths)
            batch_add(&b, (trial){.count = lengths[n],
                                  .dtype = (slw_dtype)n,
                                  .codec = outputs[c],
                                  .terms = "topk_int8:ratio=0.02 none topk_sign:block=2001 int8",
                                  .divisor = (int)(2 + n),
                                  .has_residual = true,
                                  .has_weights = c == 1});
    batch_add(&b, (trial){.count = 900, .terms = "topk", .pattern = FEW_VALUES, .has_weights = true});
    batch_check(&b);
}

/* Encodes and decodes on the device. Exactly the positions from `first` up to `end` must come back. */
static void check_kept(trial t, size_t first, size_t end)
{
    batch encoding = {0}, decoding = {0};
    batch_add(&encoding, t);
    batch_add(&decoding, (trial){.count = t.count, .terms = t.codec});
    batch_refill(&encoding);
    batch_refill(&decoding);
    decoding.trials->device_terms->data = encoding.trials->output.device;
    batch_enqueue(&encoding, NULL);
    batch_enqueue(&decoding, NULL);

    float *got = test_alloc(t.count * sizeof *got);
    gpu_download(got, decoding.trials->output.device, t.count * sizeof *got);
    for (size_t i = 0; i < t.count; i++)
        if ((got[i] != 0) != (first <= i && i < end))
            test_fail("%s of %zu gives %g at %zu, but keeps %zu up to %zu", t.codec, t.count, got[i], i,
                      first, end);
    free(got);
    batch_free(&encoding);
    batch_free(&decoding);
}

static void known_selections(void **state)
{
    (void)state;
    check_kept((trial){.count = 5, .codec = "topk:ratio=0.4", .values = (float[]){2, NAN, -INFINITY, 1, 0}},
               1, 3);
    check_kept((trial){.count = 100000, .codec = "topk:ratio=0.01", .pattern = CLOSE}, 99000, 100000);

    enum { COUNT = 70000 };
    float *values = test_alloc(COUNT * sizeof *values);
    for (size_t i = 0; i < COUNT; i++)
        values[i] = i % 3 ? 1 : -1;
    check_kept((trial){.count = 100, .codec = "topk:ratio=0.3", .values = values}, 0, 30);
    check_kept((trial){.count = COUNT, .codec = "topk:ratio=0.3", .values = values}, 0, 21000);
    values[COUNT - 1] = 2;
    check_kept((trial){.count = COUNT, .dtype = SLW_FLOAT16, .codec = "topk:ratio=0.00001", .values = values},
               COUNT - 1, COUNT);
    free(values);
}

/* The damaged term has a weight of 0, so the sum is still known wherever it is finite. */
static void damaged_payloads_stay_within_their_buffers(void **state)
{
    (void)state;
    static const char *const codecs[] = {"topk:ratio=0.01", "topk", "topk_int4:ratio=0.1,block=50"};
    enum { COUNT = 40000 };
    float *got = test_alloc(COUNT * sizeof *got);
    FOR_EACH (c, codecs)
        for (int fill = 0; fill < 3; fill++) {
            batch b = {.seed = 5};
            batch_add(&b, (trial){.count = c == 2 ? 999 : COUNT, .terms = codecs[c]});
            batch_refill(&b);
            twin *payload = b.trials->inputs;
            for (size_t i = 0; i < payload->size; i++)
                payload->host[i] = fill == 0 ? 0 : fill == 1 ? 0xff : (uint8_t)test_random(&b.seed);
            twin_upload(payload);
            b.trials->device_terms->weight = 0;
            batch_enqueue(&b, NULL);
            gpu_download(got, b.trials->output.device, b.trials->output.size);
            for (size_t i = 0; i < b.device->count; i++)
                assert_true(got[i] == 0 || (fill > 0 && isnan(got[i])));
            batch_free(&b);
        }
    free(got);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_value_codec_and_type),
        cmocka_unit_test(every_pattern),
        cmocka_unit_test(awkward_counts_and_spans),
        cmocka_unit_test(sums_of_payloads),
        cmocka_unit_test(known_selections),
        cmocka_unit_test(damaged_payloads_stay_within_their_buffers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
