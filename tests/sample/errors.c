/* Bad input names its row or field, and changes no state. */
#include <math.h>

#include <slimwire/sample.h>

#include "support/test.h"

enum { VOCAB = 700, ROWS = 3 };

typedef struct fixture {
    slw_sampler *sampler;
    float values[ROWS][VOCAB];
    slw_logits logits;
    slw_sampling settings[ROWS];
    int32_t tokens[ROWS];
} fixture;

static fixture *f;

static int set_up(void **unused)
{
    static fixture storage;
    (void)unused;
    f = &storage;
    *f = (fixture){.logits = *SLW_LOGITS(.data = f->values, .rows = ROWS)};
    for (size_t row = 0; row < ROWS; row++) {
        f->settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        f->settings[row].position = row;
        f->values[row][row + 10] = 200;
    }
    return (int)slw_sampler_create(VOCAB, &f->sampler);
}

static int tear_down(void **unused)
{
    (void)unused;
    slw_sampler_destroy(f->sampler);
    return 0;
}

static void expect_middle_row_fails(const char *words)
{
    assert_fails(slw_sample(f->sampler, &f->logits, f->settings, f->tokens), SLW_ERR_ARG, words);
    assert_memory_equal(f->tokens, ((const int32_t[]){10, SLW_NO_TOKEN, 12}), sizeof f->tokens);
}

static void bad_logits_name_their_row_and_token(void **unused)
{
    (void)unused;
    for (int mode = 0; mode < 3; mode++) {
        f->settings[1].top_k = mode;
        for (size_t token = 20; token < VOCAB; token++) {
            f->values[1][token] = token % 2 ? NAN : -NAN;
            expect_middle_row_fails("is NaN");
            f->values[1][token] = INFINITY;
            expect_middle_row_fails(token == 699 ? "row 1: the logit of token 699 is +inf" : "is +inf");
            f->values[1][token] = 0;
        }
    }
    f->values[1][5] = 3e38f;
    f->settings[1].temperature = 0.5f;
    expect_middle_row_fails("row 1: the logit of token 5 is 3e+38, which overflows at temperature 0.5");
    for (size_t token = 0; token < VOCAB; token++)
        f->values[1][token] = NAN;
    expect_middle_row_fails("row 1: the logit of token 0 is NaN");
    for (size_t token = 0; token < VOCAB; token++)
        f->values[1][token] = -INFINITY;
    expect_middle_row_fails("row 1: no token is allowed");

    static const uint32_t nothing[VOCAB / 32 + 1];
    f->settings[2].allowed = nothing;
    float logprobs[ROWS];
    assert_fails(slw_logprobs(f->sampler, &f->logits, f->settings, (const int32_t[]){10, 0, 0}, logprobs),
                 SLW_ERR_ARG, "the first of 2 bad rows");
    assert_true(logprobs[0] == 0 && isnan(logprobs[1]) && isnan(logprobs[2]));
}

#define EXPECT_BAD(words, ...)                                                                               \
    do {                                                                                                     \
        slw_sampling *row = &f->settings[1];                                                                 \
        *row = (slw_sampling)SLW_SAMPLING_INIT;                                                              \
        __VA_ARGS__;                                                                                         \
        expect_middle_row_fails("row 1: " words);                                                            \
    } while (0)

static void bad_settings_name_their_row_and_field(void **unused)
{
    (void)unused;
    const int32_t tokens[] = {3, VOCAB}, negative = -1;
    const float values[] = {NAN, 0, 0};
    EXPECT_BAD("temperature is -1", row->temperature = -1);
    EXPECT_BAD("top_k is -2", row->top_k = -2, row->temperature = 0);
    EXPECT_BAD("top_p is 0", row->top_p = 0);
    EXPECT_BAD("min_p is 1.5", row->min_p = 1.5f);
    EXPECT_BAD("repetition_penalty is 0", row->repetition_penalty = 0);
    EXPECT_BAD("frequency_penalty is nan", row->frequency_penalty = NAN);
    EXPECT_BAD("presence_penalty is -inf", row->presence_penalty = -INFINITY);
    EXPECT_BAD("draw is 3", row->draw = (slw_draw)3);
    EXPECT_BAD("generator is NULL", row->draw = SLW_DRAW_MT19937);
    EXPECT_BAD("threads_per_multiprocessor is 0", row->draw = SLW_DRAW_PHILOX, row->multiprocessors = 1);
    EXPECT_BAD("history is NULL", row->history_count = 1);
    EXPECT_BAD("history[0] is -1", row->history = &negative, row->history_count = 1);
    EXPECT_BAD("bias_tokens[1] is 700", row->bias_tokens = tokens, row->bias_values = values + 1,
               row->bias_count = 2);
    EXPECT_BAD("bias_values is NULL", row->bias_tokens = tokens, row->bias_count = 1);
    EXPECT_BAD("bias_values[0] is nan", row->bias_tokens = tokens, row->bias_values = values,
               row->bias_count = 1);
    EXPECT_BAD("slw_sampling.struct_size is 0", row->struct_size = 0);
}

static void bad_calls_are_refused(void **unused)
{
    (void)unused;
    slw_sampler *sampler;
    assert_fails(slw_sampler_create(SLW_MAX_VOCAB + 1, &sampler), SLW_ERR_ARG, "16777217 tokens");
    assert_fails(slw_sample(NULL, &f->logits, NULL, f->tokens), SLW_ERR_ARG, "sampler is NULL");
    assert_fails(slw_sample(f->sampler, NULL, NULL, f->tokens), SLW_ERR_ARG, "logits is NULL");
    assert_fails(slw_sample(f->sampler, &f->logits, NULL, NULL), SLW_ERR_ARG, "tokens is NULL");
    assert_fails(slw_sample(f->sampler, SLW_LOGITS(.rows = 1), NULL, f->tokens), SLW_ERR_ARG, "data is NULL");
    assert_fails(slw_sample(f->sampler, SLW_LOGITS(.dtype = SLW_INT32), NULL, NULL), SLW_ERR_ARG, "int32");
    assert_fails(slw_sample(f->sampler, SLW_LOGITS(.stride = 699), NULL, NULL), SLW_ERR_ARG, "stride is 699");
    assert_ok(slw_sample(f->sampler, SLW_LOGITS(.rows = 0), NULL, NULL));
    assert_ok(slw_verify(f->sampler, SLW_LOGITS(.rows = 0), NULL, SLW_DRAFTS(.requests = 0), NULL, NULL));
}

/* A request with one draft token, and one with none. */
static slw_status verify_two(int32_t length, int32_t draft, const float *probs, int32_t *counts)
{
    return slw_verify(
        f->sampler, &f->logits, f->settings,
        SLW_DRAFTS(.requests = 2, .lengths = (const int32_t[]){length, 0}, .tokens = &draft, .probs = probs),
        f->tokens, counts);
}

static void a_bad_draft_fails_its_request_alone(void **unused)
{
    (void)unused;
    int32_t counts[2];
    float probs[VOCAB] = {[4] = 1, [10] = NAN};
    assert_fails(verify_two(2, 10, NULL, counts), SLW_ERR_ARG, "need 4 rows");
    assert_fails(verify_two(-1, 10, NULL, counts), SLW_ERR_ARG, "request 0 has a draft of -1");
    assert_fails(verify_two(1, VOCAB, NULL, counts), SLW_ERR_ARG, "row 0: the draft token is 700");
    assert_fails(verify_two(1, 3, probs, counts), SLW_ERR_ARG,
                 "row 0: draft token 3 was drawn with probability 0");
    assert_fails(verify_two(1, 4, probs, counts), SLW_ERR_ARG,
                 "row 0: the draft's probability of token 10 is nan");
    f->settings[1].position = 0;
    assert_fails(verify_two(1, 10, NULL, counts), SLW_ERR_ARG, "row 1: position 0 is also");
    assert_true(counts[0] == 0 && counts[1] == 1);
    assert_memory_equal(f->tokens, ((const int32_t[]){SLW_NO_TOKEN, SLW_NO_TOKEN, 12}), sizeof f->tokens);
}

static void failures_leave_generators_and_codebooks_as_they_were(void **unused)
{
    (void)unused;
    slw_codebooks *codebooks;
    assert_ok(slw_codebooks_create(ROWS, NULL, &codebooks));
    slw_sampling *used = f->settings, fresh;
    assert_ok(slw_mt19937_create(1, &used->generator));
    used->draw = SLW_DRAW_MT19937;
    fresh = used[1] = *used;
    assert_ok(slw_mt19937_create(1, &fresh.generator));

    int32_t counts[2], codes[ROWS] = {5, 5, 5};
    int done;
    f->values[1][0] = NAN;
    assert_fails(slw_sample(f->sampler, SLW_LOGITS(.data = f->values[1], .rows = 1), used, f->tokens),
                 SLW_ERR_ARG, "row 0");
    assert_fails(verify_two(1, 10, NULL, counts), SLW_ERR_ARG, "row 1");
    assert_fails(slw_codebooks_step(codebooks, f->sampler, &f->logits, used, codes, &done), SLW_ERR_ARG,
                 "row 1");
    assert_true(slw_codebooks_step_count(codebooks) == 0 && slw_codebooks_last(codebooks)[0] == 0 &&
                codes[0] == 5);

    f->values[0][10] = 0;
    for (int draw = 0; draw < 4; draw++) {
        assert_ok(slw_sample(f->sampler, SLW_LOGITS(.data = f->values, .rows = 1), used, &codes[0]));
        assert_ok(slw_sample(f->sampler, SLW_LOGITS(.data = f->values, .rows = 1), &fresh, &codes[1]));
        assert_int_equal(codes[0], codes[1]);
    }
    slw_mt19937_destroy(used->generator);
    slw_mt19937_destroy(fresh.generator);
    slw_codebooks_destroy(codebooks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(bad_logits_name_their_row_and_token, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_settings_name_their_row_and_field, set_up, tear_down),
        cmocka_unit_test_setup_teardown(bad_calls_are_refused, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_bad_draft_fails_its_request_alone, set_up, tear_down),
        cmocka_unit_test_setup_teardown(failures_leave_generators_and_codebooks_as_they_were, set_up,
                                        tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
