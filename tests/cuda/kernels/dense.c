/* Casts, block codecs and exact reductions give the host's bytes. */
#include <float.h>
#include <math.h>
#include <stdio.h>

#include "cuda/kernels/trial.h"

static const char *const codecs[] = {"none", "float32", "float16", "bfloat16", "int8",
                                     "int4", "sign",    "fp8",     "rot3",     "rot8"};
static const slw_dtype floats[] = {SLW_FLOAT32, SLW_FLOAT16, SLW_BFLOAT16, SLW_FLOAT64};

static void every_codec_type_and_pattern(void **state)
{
    (void)state;
    batch b = {.seed = 1};
    FOR_EACH (c, codecs) {
        FOR_EACH (f, floats)
            for (pattern p = 0; p < PATTERN_COUNT; p++) {
                trial t = {.count = 1091, .dtype = floats[f], .codec = codecs[c], .pattern = p};
                batch_add_both_ways(&b, t);
                t.has_residual = true;
                batch_add(&b, t);
            }
        batch_check(&b);
    }
}

/* A small batch of like jobs takes a kernel of its own, and one unlike job must send it back. */
static void direct_kernels(void **state)
{
    (void)state;
    static const char *const direct[] = {"int8", "fp8", "bfloat16"};
    batch b = {.seed = 9};
    FOR_EACH (c, direct)
        for (int f = 0; f < 3; f++)
            for (int decodes = 0; decodes < 2; decodes++) {
                trial t = {.count = 4400, .dtype = floats[f]};
                *(decodes ? &t.terms : &t.codec) = direct[c];
                for (trial each = t; each.pattern < PATTERN_COUNT; each.pattern++) {
                    each.count = 4400 + 101 * each.pattern;
                    each.has_residual = !decodes && each.pattern % 2;
                    each.misalignment = 4 * (size_t)(each.pattern % 3);
                    batch_add(&b, each);
                }
                batch_check(&b);

                t.count = 600;
                trial unlike[] = {t, t, t, t, t, t};
                unlike[0].divisor = 3;
                unlike[1].has_weights = true;
                unlike[2].repeats = 2;
                unlike[3].misalignment = 1;
                unlike[4].has_residual = true;
                *(decodes ? &unlike[5].terms : &unlike[5].codec) = "int8:block=128";
                FOR_EACH (u, unlike) {
                    batch_add(&b, t);
                    batch_add(&b, unlike[u]);
                    batch_check(&b);
                }
            }
}

static void quotients_round_as_true_division_does(void **state)
{
    (void)state;
    batch b = {.seed = 2};
    batch_add(&b, (trial){.count = 200000, .codec = "int8", .pattern = HALFWAY});
    batch_add(&b, (trial){.count = 200000, .codec = "int4", .pattern = HALFWAY});
    batch_add(&b, (trial){.count = 100000, .codec = "fp8", .pattern = EVERY_SIZE});
    batch_add(&b, (trial){.count = 100000, .codec = "sign", .pattern = EVERY_SIZE});
    batch_check(&b);
}

/* Every tie between two E4M3 codes and its neighbours, under scales of every size that are not powers of two.
 */
static void fp8_ties_round_as_on_the_host(void **state)
{
    (void)state;
    enum { BLOCKS = 276, COUNT = 256 * BLOCKS };
    static float x[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int block = i / 256, code = i % 256 / 2 % 126;
        float scale = ldexpf(1 + (float)(block * 37 % 101) / 101, block - 157);
        float tie =
            code < 8 ? ldexpf((float)code + 0.5f, -9) : ldexpf((float)(code % 8) + 8.5f, code / 8 - 10);
        x[i] = i % 256 == 255 ? 448 * scale
               : i % 2        ? -tie * scale
                              : nextafterf(tie * scale, block % 2 ? INFINITY : 0);
    }
    batch b = {0};
    batch_add(&b, (trial){.count = COUNT, .codec = "fp8", .values = x});
    batch_check(&b);
}

static void awkward_counts(void **state)
{
    (void)state;
    static const size_t counts[] = {0, 1, 2, 7, 15, 16, 17, 255, 257, 512, 1001, 4095, 4096, 4097};
    batch b = {.seed = 3};
    FOR_EACH (c, codecs)
        FOR_EACH (n, counts)
            batch_add_both_ways(&b, (trial){.count = counts[n],
                                            .dtype = floats[(c + n) % 3],
                                            .codec = codecs[c],
                                            .has_residual = n % 2,
                                            .has_weights = n % 3 == 0 && c > 0});
    batch_check(&b);
}

static void every_kind_of_block(void **state)
{
    (void)state;
    static const char *const blocked[] = {"int8:block=0",
                                          "int8:block=1",
                                          "int8:block=16",
                                          "int8:block=96",
                                          "int8:block=1000",
                                          "int8:block=4096",
                                          "int8:block=4097",
                                          "int8:block=8192",
                                          "int4:block=0",
                                          "int4:block=3",
                                          "int4:block=8",
                                          "int4:block=128",
                                          "int4:block=2048",
                                          "int4:block=5001",
                                          "sign:block=0",
                                          "sign:block=5",
                                          "sign:block=32",
                                          "sign:block=48",
                                          "sign:block=512",
                                          "sign:block=1024",
                                          "sign:block=4099",
                                          "sign:block=99999",
                                          "fp8:block=0",
                                          "fp8:block=24",
                                          "rot2",
                                          "rot4",
                                          "rot5",
                                          "rot6",
                                          "rot2:row=50",
                                          "rot5:row=80",
                                          "rot6:row=1001",
                                          "rot4:row=32",
                                          "rot8:row=4100"};
    batch b = {.seed = 4};
    FOR_EACH (c, blocked) {
        batch_add_both_ways(&b, (trial){.count = 9001, .codec = blocked[c], .has_residual = true});
        batch_add_both_ways(
            &b, (trial){.count = 701, .dtype = SLW_BFLOAT16, .codec = blocked[c], .pattern = OUTLIERS});
    }
    batch_add(&b, (trial){.count = 9001, .codec = "sign:block=0", .pattern = OUTLIERS, .has_residual = true});
    batch_add(&b, (trial){.count = 9001, .codec = "int8:block=0", .pattern = OUTLIERS, .has_residual = true});
    batch_check(&b);
}

static void every_alignment(void **state)
{
    (void)state;
    static const size_t misalignments[] = {1, 2, 4, 6, 8};
    batch b = {.seed = 5};
    FOR_EACH (c, codecs)
        FOR_EACH (f, floats)
            FOR_EACH (m, misalignments)
                batch_add_both_ways(&b, (trial){.count = 563,
                                                .dtype = floats[f],
                                                .codec = codecs[c],
                                                .has_residual = (c + f + m) % 2,
                                                .misalignment = misalignments[m]});
    batch_check(&b);
}

static void sums_of_payloads(void **state)
{
    (void)state;
    static const char *const terms[] = {"int8 int8 none int8",
                                        "none sign int4:block=7 bfloat16 float16 float32",
                                        "int8:block=0 none int4:block=96", "", "rot4 none fp8 rot6:row=100"};
    static const char *const outputs[] = {"none", "bfloat16",     "int8", "int4:block=100",
                                          "sign", "sign:block=0", "rot4", "fp8"};
    static const pattern patterns[] = {GAUSSIAN, OUTLIERS, FEW_VALUES, EVERY_SIZE};
    batch b = {.seed = 6};
    FOR_EACH (t, terms)
        FOR_EACH (c, outputs)
            FOR_EACH (p, patterns)
                batch_add(&b, (trial){.count = 4500,
                                      .dtype = floats[(t + c + p) % 4],
                                      .codec = outputs[c],
                                      .terms = terms[t],
                                      .divisor = (int)(1 + (c + p) % 4),
                                      .pattern = patterns[p],
                                      .has_residual = p != 3,
                                      .has_weights = t == 1,
                                      .is_in_place = t == 1 && c == 0});
    batch_check(&b);
}

/* An owner's terms are loaded ahead, as many at a time as fit in registers, with its own input at any place.
 */
static void sums_of_one_payload_from_each_rank(void **state)
{
    (void)state;
    static const char *const payloads[] = {"float32", "float16", "bfloat16", "int8",        "int4:block=32",
                                           "sign",    "fp8",     "rot5",     "int8:block=0"};
    static const int ranks[] = {2, 3, 5, 8, 9, 17};
    char terms[SLW_COUNT_OF(ranks)][17 * 16];
    FOR_EACH (c, payloads) {
        batch b = {.seed = 60 + c};
        FOR_EACH (r, ranks) {
            int own = (int)(c + r) % 4 ? (int)(7 * c + r) % ranks[r] : -1;
            for (int rank = 0, used = 0; rank < ranks[r]; rank++)
                used += sprintf(terms[r] + used, "%s%s", rank ? " " : "", rank == own ? "none" : payloads[c]);
            batch_add(&b, (trial){.count = 300,
                                  .dtype = floats[(c + r) % 3],
                                  .codec = r % 2 ? payloads[c] : "none",
                                  .terms = terms[r],
                                  .divisor = ranks[r],
                                  .pattern = (pattern)((c + r) % PATTERN_COUNT),
                                  .has_residual = own >= 0 && r % 3,
                                  .has_weights = c % 2});
        }
        batch_check(&b);
    }
}

static void exact_reductions(void **state)
{
    (void)state;
    static const slw_op ops[] = {SLW_SUM, SLW_MAX, SLW_MIN};
    static const pattern patterns[] = {GAUSSIAN, ANY_BITS, FEW_VALUES};
    batch b = {.seed = 7};
    for (slw_dtype dtype = SLW_FLOAT32; dtype <= SLW_UINT8; dtype++) {
        FOR_EACH (o, ops)
            FOR_EACH (p, patterns)
                batch_add(&b, (trial){.count = p ? 700 : 4200,
                                      .dtype = dtype,
                                      .repeats = 3,
                                      .divisor = ops[o] == SLW_SUM && p != 1 ? 3 : 1,
                                      .op = ops[o],
                                      .pattern = patterns[p],
                                      .is_in_place = o == p,
                                      .misalignment = p});
        batch_add(&b, (trial){.count = 300, .dtype = dtype, .divisor = 2, .pattern = FEW_VALUES});
        batch_add(&b, (trial){.count = 300, .dtype = dtype, .pattern = ANY_BITS, .is_in_place = true});
        batch_add(&b,
                  (trial){.count = 17003, .dtype = dtype, .pattern = ANY_BITS, .misalignment = dtype % 5});
    }
    batch_check(&b);
}

static void extreme_blocks(void **state)
{
    (void)state;
    static const float blocks[][4] = {{0, 0, -0.0f, 0},
                                      {1e-42f, -3e-43f, 0, 1e-45f},
                                      {1e-45f, 0, 0, -1e-45f},
                                      {FLT_MAX, -FLT_MAX, 1, 0},
                                      {1, NAN, -2, 500},
                                      {1, 3e6f, -2, 0.5f},
                                      {40000, 65520, 0x1p-24f, 0x1p-25f}};
    batch b = {.seed = 8};
    FOR_EACH (c, codecs)
        FOR_EACH (v, blocks) {
            batch_add_both_ways(&b, (trial){.count = 4, .codec = codecs[c], .values = blocks[v]});
            batch_add(&b, (trial){.count = 4,
                                  .dtype = SLW_BFLOAT16,
                                  .codec = codecs[c],
                                  .values = blocks[v],
                                  .has_residual = true});
        }
    batch_check(&b);
}

static void half_averages_neither_overflow_nor_vanish(void **state)
{
    (void)state;
    static const uint16_t halves[2] = {0x78e2 /* 40000 */, 0x0001 /* 2^-24 */};
    batch b = {0};
    batch_add(&b, (trial){.count = 2, .dtype = SLW_FLOAT16, .repeats = 4, .divisor = 4});
    for (int rank = 0; rank < 4; rank++)
        gpu_write(b.trials->inputs[rank].device, halves, sizeof halves);
    batch_enqueue(&b, NULL);
    uint16_t got[2];
    gpu_download(got, b.trials->output.device, sizeof got);
    assert_memory_equal(got, halves, sizeof got);
    batch_free(&b);
}

int main(void)
{
    gpu_require();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_codec_type_and_pattern),
        cmocka_unit_test(direct_kernels),
        cmocka_unit_test(quotients_round_as_true_division_does),
        cmocka_unit_test(fp8_ties_round_as_on_the_host),
        cmocka_unit_test(awkward_counts),
        cmocka_unit_test(every_kind_of_block),
        cmocka_unit_test(every_alignment),
        cmocka_unit_test(sums_of_payloads),
        cmocka_unit_test(sums_of_one_payload_from_each_rank),
        cmocka_unit_test(exact_reductions),
        cmocka_unit_test(extreme_blocks),
        cmocka_unit_test(half_averages_neither_overflow_nor_vanish),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
