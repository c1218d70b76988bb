/* Sharded sampling and verification against one sampler that sees whole rows. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "core/half.h"
#include "core/util.h"
#include "decode/team.h"
#include "sample/penalised.h"

enum { VOCAB = 601, ROWS = 1250, REQUESTS = ROWS / 3 };

/* Rows, and what one sampler makes of them. */
struct problem {
    size_t vocab, rows;
    slw_dtype dtype;
    void *logits;
    slw_sampling settings[ROWS];
    int32_t want[ROWS];

    int32_t history[ROWS + 8];
    float bias[4];
    uint32_t allowed[VOCAB / 32 + 1];

    slw_drafts drafts;
    int32_t lengths[REQUESTS], draft_tokens[ROWS], want_counts[REQUESTS];
    int drafter; /* The one rank that has the draft's probabilities. */
};

static void set_logit(struct problem *problem, size_t row, size_t token, float value)
{
    size_t at = row * problem->vocab + token;
    if (problem->dtype == SLW_FLOAT32)
        ((float *)problem->logits)[at] = value;
    else
        ((uint16_t *)problem->logits)[at] =
            problem->dtype == SLW_FLOAT16 ? slw_float_to_fp16(value) : slw_float_to_bf16(value);
}

/* Smooth, or with few ties, or with many, or mostly masked, or with the likeliest tokens side by side. */
static void fill_row(struct problem *problem, size_t row, uint64_t kind, uint64_t *seed)
{
    for (size_t token = 0; token < problem->vocab; token++) {
        uint64_t bits = test_random(seed);
        float value = (float)(bits >> 40) * 0x1p-21f;
        if (kind == 1 || kind == 2)
            value = (float)(bits % (kind == 1 ? 150 : 3)) / 16;
        if (kind == 3 && bits % 50 != 0 && token != 7)
            value = -INFINITY;
        if (kind == 4)
            value = floorf(value) / 8 - fabsf((float)token - (float)(row % VOCAB)) / 8;
        set_logit(problem, row, token, value);
    }
}

static slw_sampling random_settings(const struct problem *problem, size_t row, uint64_t *seed)
{
    static const int32_t top_ks[] = {0, 1, 2, 3, 5, 10, 20, 50, VOCAB};
    static const float temperatures[] = {0, 0.7f, 1, 1, 1, 3};
    slw_sampling settings = SLW_SAMPLING_INIT;
    settings.top_k = top_ks[test_random(seed) % SLW_COUNT_OF(top_ks)];
    settings.temperature = temperatures[test_random(seed) % SLW_COUNT_OF(temperatures)];
    settings.seed = test_random(seed);
    settings.position = row;
    uint64_t bits = test_random(seed);
    settings.top_p = bits & 1 ? 0.8f : 1;
    settings.min_p = bits & 6 ? 0 : 0.1f;
    settings.allowed = bits & 24 ? NULL : problem->allowed;
    if (!(bits & 96)) {
        settings.history = settings.bias_tokens = problem->history + row;
        settings.history_count = 8;
        settings.repetition_penalty = 1.3f;
        settings.frequency_penalty = -0.5f;
        settings.bias_values = problem->bias;
        settings.bias_count = SLW_COUNT_OF(problem->bias);
    }
    if (!(bits & 384)) {
        settings.draw = SLW_DRAW_PHILOX;
        settings.multiprocessors = 132;
        settings.threads_per_multiprocessor = 2048;
    }
    return settings;
}

/* With `top_k`, the rows are smooth and all use it. */
static struct problem *make_problem(size_t vocab, size_t rows, slw_dtype dtype, int32_t top_k, uint64_t *seed)
{
    struct problem *problem = test_alloc(sizeof *problem);
    *problem = (struct problem){vocab, rows, dtype, test_alloc(rows * vocab * slw_dtype_size(dtype)),
                                .bias = {5, -2, 9, 0.5f}};
    for (size_t i = 0; i < SLW_COUNT_OF(problem->history); i++)
        problem->history[i] = (int32_t)(test_random(seed) % vocab);
    for (size_t i = 0; i < SLW_COUNT_OF(problem->allowed); i++)
        problem->allowed[i] = (uint32_t)test_random(seed) | 1u << 7;
    for (size_t row = 0; row < rows; row++) {
        fill_row(problem, row, top_k ? 0 : test_random(seed) % 5, seed);
        problem->settings[row] =
            top_k ? (slw_sampling)SLW_SAMPLING_INIT : random_settings(problem, row, seed);
        if (top_k)
            problem->settings[row].top_k = top_k;
    }
    return problem;
}

static slw_status solve(struct problem *problem)
{
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(problem->vocab, &sampler));
    const slw_logits *logits =
        SLW_LOGITS(.data = problem->logits, .rows = problem->rows, .dtype = problem->dtype);
    slw_status status = problem->drafts.requests
                            ? slw_verify(sampler, logits, problem->settings, &problem->drafts, problem->want,
                                         problem->want_counts)
                            : slw_sample(sampler, logits, problem->settings, problem->want);
    slw_sampler_destroy(sampler);
    return status;
}

static void free_problem(struct problem *problem)
{
    free((void *)problem->drafts.probs);
    free(problem->logits);
    free(problem);
}

static slw_logits shard_of(const struct member *member, size_t row, size_t rows)
{
    const struct problem *problem = member->context;
    size_t offset = (row * problem->vocab + member->first) * slw_dtype_size(problem->dtype);
    return *SLW_LOGITS(.data = member->shard ? (const char *)problem->logits + offset : NULL, .rows = rows,
                       .dtype = problem->dtype, .stride = problem->vocab);
}

/* Layout 0 is even, 1 is a pipeline, 2 has a shard of one token, and the rest are random,
 * with empty shards. */
static struct team make_team(const struct problem *problem, int ranks, int layout, uint64_t *seed)
{
    struct team team = {.ranks = ranks, .options = {.vocab = problem->vocab}, .context = problem};
    size_t left = problem->vocab;
    for (int rank = 0; rank < ranks - 1; rank++) {
        size_t even = left / (size_t)(ranks - rank);
        team.shards[rank] = layout == 1                  ? 0
                            : layout == 2 && rank == 0   ? 1
                            : layout <= 2                ? even
                            : test_random(seed) % 6 == 0 ? 0
                                                         : test_random(seed) % (2 * even);
        left -= team.shards[rank];
    }
    team.shards[ranks - 1] = left;
    return team;
}

static slw_status sample_in_batches(struct member *member)
{
    const struct problem *problem = member->context;
    int32_t tokens[ROWS];
    for (size_t row = 0, batch = 0; row < problem->rows; row += batch, batch = 3 * batch + 1) {
        batch = slw_min(batch, problem->rows - row);
        slw_logits logits = shard_of(member, row, batch);
        SLW_TRY(slw_worker_sample(member->worker, &logits, problem->settings + row, tokens + row));
    }
    for (size_t row = 0; row < problem->rows; row++)
        if (tokens[row] != problem->want[row])
            return slw_fail(SLW_ERR_MISMATCH, "row %zu got token %d, not %d", row, tokens[row],
                            problem->want[row]);
    return SLW_OK;
}

static void a_hundred_thousand_sharded_draws_match_one_rank(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (int ranks = 1; ranks <= TEAM_MAX_RANKS; ranks++) {
        for (int layout = 0; layout < (TEST_IS_SANITIZED ? 4 : 10); layout++) {
            struct problem *problem = make_problem(VOCAB, ROWS, (slw_dtype)((ranks + layout) % 3), 0, &seed);
            assert_ok(solve(problem));
            struct team team = make_team(problem, ranks, layout, &seed);
            team.body = sample_in_batches;
            team_succeeds(&team);
            free_problem(problem);
        }
    }
}

/* What a repeated call costs. */
static slw_status sample_and_count(struct member *member, slw_worker_stats *cost)
{
    const struct problem *problem = member->context;
    slw_logits logits = shard_of(member, 0, problem->rows);
    slw_worker_stats after[2] = {SLW_WORKER_STATS_INIT, SLW_WORKER_STATS_INIT};
    for (int call = 0; call < 2; call++) {
        int32_t tokens[ROWS];
        SLW_TRY(slw_worker_sample(member->worker, &logits, problem->settings, tokens));
        rank_assert(memcmp(tokens, problem->want, problem->rows * sizeof *tokens) == 0);
        SLW_TRY(slw_worker_get_stats(member->worker, &after[call]));
    }
    cost->decision_bytes = after[1].decision_bytes - after[0].decision_bytes;
    cost->exchanges = after[1].exchanges - after[0].exchanges;
    return SLW_OK;
}

static slw_status count_bytes(struct member *member)
{
    slw_worker_stats cost;
    SLW_TRY(sample_and_count(member, &cost));
    member->result = cost.decision_bytes;
    return SLW_OK;
}

static slw_status count_exchanges(struct member *member)
{
    slw_worker_stats cost;
    SLW_TRY(sample_and_count(member, &cost));
    member->result = cost.exchanges;
    return SLW_OK;
}

static void top_k_sends_a_hundredth_of_the_logits(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (slw_dtype dtype = SLW_FLOAT32; dtype <= SLW_FLOAT16; dtype++) {
        struct problem *problem = make_problem(128256, 1, dtype, 50, &seed);
        assert_ok(solve(problem));
        for (int ranks = 2; ranks <= TEAM_MAX_RANKS; ranks++) {
            struct team team = make_team(problem, ranks, 0, &seed);
            team.body = count_bytes;
            team_succeeds(&team);
            uint64_t sent = 0;
            for (int rank = 0; rank < ranks; rank++)
                sent += team.members[rank].result;
            assert_in_range(100 * sent, 1, 128256 * slw_dtype_size(dtype) * (size_t)(ranks - 1));
        }
        free_problem(problem);
    }
}

static void a_mixed_batch_takes_one_exchange_unless_ties_overflow(void **state)
{
    (void)state;
    uint64_t seed = 3;
    struct problem *problem = make_problem(VOCAB, 4, SLW_FLOAT32, 5, &seed);
    problem->settings[1].top_k = 0;
    problem->settings[2].top_k = 1;
    for (uint64_t exchanges = 1; exchanges <= 2; exchanges++) {
        assert_ok(solve(problem));
        struct team team = make_team(problem, 3, 0, &seed);
        team.body = count_exchanges;
        team_succeeds(&team);
        assert_int_equal(team.members[0].result, exchanges);
        fill_row(problem, 3, 2, &seed);
    }
    free_problem(problem);
}

/* Drafts are drawn from the target's rows at another temperature, so that many are accepted. */
static void add_drafts(struct problem *problem, bool with_probs, uint64_t *seed)
{
    slw_sampler *sampler;
    assert_ok(slw_sampler_create(VOCAB, &sampler));
    float *probs = test_alloc(sizeof(float) * ROWS * VOCAB);
    size_t row = 0, drafted = 0;
    for (size_t r = 0; r < 60; r++, row++) {
        problem->lengths[r] = (int32_t)(test_random(seed) % 5);
        for (int32_t j = 0; j < problem->lengths[r]; j++, row++, drafted++) {
            slw_sampling settings = problem->settings[row];
            settings.temperature *= 1.5f;
            slw_logits logits = shard_of(&(struct member){.context = problem, .shard = VOCAB}, row, 1);
            assert_ok(slw_sample(sampler, &logits, &settings, &problem->draft_tokens[drafted]));
            assert_ok(slw_sample_probs(sampler, &logits, &settings, probs + drafted * VOCAB));
        }
    }
    slw_sampler_destroy(sampler);
    problem->rows = row;
    problem->drafts = *SLW_DRAFTS(.requests = 60, .lengths = problem->lengths,
                                  .tokens = problem->draft_tokens, .probs = with_probs ? probs : NULL);
    if (!with_probs)
        free(probs);
}

static slw_status verify(struct member *member)
{
    const struct problem *problem = member->context;
    slw_logits logits = shard_of(member, 0, problem->rows);
    slw_drafts drafts = problem->drafts;
    if (member->rank != problem->drafter)
        drafts.probs = NULL;
    int32_t tokens[ROWS], counts[REQUESTS];
    slw_status status =
        slw_worker_verify(member->worker, &logits, problem->settings, &drafts, tokens, counts);
    rank_assert(memcmp(tokens, problem->want, problem->rows * sizeof *tokens) == 0);
    rank_assert(memcmp(counts, problem->want_counts, drafts.requests * sizeof *counts) == 0);
    return status;
}

static void verification_matches_one_rank(void **state)
{
    (void)state;
    uint64_t seed = 4;
    for (int trial = 0; trial < 24; trial++) {
        int ranks = 2 + trial / 6, layout = trial % 3;
        struct problem *problem = make_problem(VOCAB, 300, (slw_dtype)(ranks % 3), 0, &seed);
        add_drafts(problem, trial % 2, &seed);
        problem->drafter = layout == 0 ? 0 : ranks - 1;
        assert_ok(solve(problem));
        struct team team = make_team(problem, ranks, layout, &seed);
        team.body = verify;
        team_succeeds(&team);

        set_logit(problem, 0, VOCAB - 1, NAN);
        problem->settings[0].allowed = NULL;
        assert_int_equal(solve(problem), SLW_ERR_ARG);
        team_fails(&team, SLW_ERR_ARG, "row 0");
        free_problem(problem);
    }
}

static slw_status verify_penalised(struct member *member)
{
    const penalised *made = member->context;
    int32_t tokens[PENALISED_ROWS], counts[PENALISED_REQUESTS];
    SLW_TRY(slw_worker_verify(
        member->worker,
        SLW_LOGITS(.data = made->logits[0] + member->first, .rows = made->rows, .stride = PENALISED_VOCAB),
        made->settings, &made->drafts, tokens, counts));
    rank_assert(memcmp(tokens, made->want, made->rows * sizeof *tokens) == 0);
    rank_assert(memcmp(counts, made->want_counts, sizeof counts) == 0);
    return SLW_OK;
}

/* A shard's likeliest token is often one that the draft's own tokens have put out of the running. */
static void penalised_drafts_end_as_plain_decoding_does(void **state)
{
    (void)state;
    static const size_t first_shards[] = {PENALISED_VOCAB / 2, PENALISED_VOCAB - 1, 0};
    uint64_t seed = 8;
    for (size_t trial = 0; trial < 45; trial++) {
        penalised *made = penalised_make((history_style)(trial % HISTORY_STYLES), &seed);
        size_t shard = first_shards[trial / HISTORY_STYLES % SLW_COUNT_OF(first_shards)];
        team_succeeds(&(struct team){.ranks = 2,
                                     .options = {.vocab = PENALISED_VOCAB},
                                     .shards = {shard, PENALISED_VOCAB - shard},
                                     .body = verify_penalised,
                                     .context = made});
        free(made);
    }
}

/* Rank 0's generator is seeded as the single rank's. */
static slw_status draw_from_generators(struct member *member)
{
    const struct problem *problem = member->context;
    slw_sampling settings = problem->settings[0];
    SLW_TRY(slw_mt19937_create((uint32_t)member->rank, &settings.generator));
    slw_status status = SLW_OK;
    int32_t tokens[ROWS];
    for (size_t row = 0; row < problem->rows && status == SLW_OK; row++) {
        slw_logits logits = shard_of(member, row, 1);
        status = slw_worker_sample(member->worker, &logits, &settings, &tokens[row]);
    }
    slw_mt19937_destroy(settings.generator);
    SLW_TRY(status);
    rank_assert(memcmp(tokens, problem->want, problem->rows * sizeof *tokens) == 0);
    return SLW_OK;
}

static void the_first_ranks_generator_decides(void **state)
{
    (void)state;
    uint64_t seed = 5;
    struct problem *problem = make_problem(VOCAB, 20, SLW_FLOAT32, 10, &seed);
    slw_mt19937 *generator;
    assert_ok(slw_mt19937_create(0, &generator));
    for (size_t row = 0; row < problem->rows; row++) {
        problem->settings[row].draw = SLW_DRAW_MT19937;
        problem->settings[row].generator = generator;
    }
    assert_ok(solve(problem));
    struct team team = make_team(problem, 3, 0, &seed);
    team.body = draw_from_generators;
    team_succeeds(&team);
    slw_mt19937_destroy(generator);
    free_problem(problem);
}

static slw_status sample_a_bad_row(struct member *member)
{
    const struct problem *problem = member->context;
    slw_logits logits = shard_of(member, 0, problem->rows);
    slw_status status = SLW_OK;
    for (int call = 0; call < 2; call++) {
        int32_t tokens[3];
        status = slw_worker_sample(member->worker, &logits, problem->settings, tokens);
        rank_assert(tokens[0] >= 0 && tokens[1] == SLW_NO_TOKEN &&
                    memcmp(tokens, problem->want, sizeof tokens) == 0);
    }
    return status;
}

static void a_bad_row_fails_every_rank_and_spares_the_others(void **state)
{
    (void)state;
    uint64_t seed = 6;
    static const int32_t top_ks[] = {1, 5, VOCAB};
    for (int trial = 0; trial < 24; trial++) {
        struct problem *problem = make_problem(VOCAB, 3, SLW_FLOAT32, top_ks[trial % 3], &seed);
        int fault = trial / 3 % 4;
        if (fault < 2)
            set_logit(problem, 1, VOCAB - 2, fault ? INFINITY : NAN);
        for (size_t token = 0; fault == 2 && token < VOCAB; token++)
            set_logit(problem, 1, token, -INFINITY);
        if (fault == 3)
            problem->settings[1].top_p = -1;
        assert_fails(solve(problem), SLW_ERR_ARG, "row 1");
        char words[SLW_ERROR_CAPACITY] = "";
        strncpy(words, slw_last_error(), sizeof words - 1);
        struct team team = make_team(problem, 3, trial / 12, &seed);
        team.body = sample_a_bad_row;
        team_fails(&team, SLW_ERR_ARG, words);
        free_problem(problem);
    }
}

static slw_status disagree(struct member *member)
{
    const struct problem *problem = member->context;
    slw_logits logits = shard_of(member, 0, 1), missing = logits;
    missing.data = NULL;
    slw_sampling settings = problem->settings[0];
    int32_t token;
    for (int call = 0; call < 2; call++) {
        rank_assert(slw_worker_sample(member->worker, member->rank == 1 ? &missing : &logits, &settings,
                                      &token) == SLW_ERR_ARG);
        rank_assert(token == SLW_NO_TOKEN && strstr(slw_last_error(), "rank 1: this rank's shard has"));
        SLW_TRY(slw_worker_sample(member->worker, &logits, &settings, &token));
        rank_assert(token == problem->want[0]);
    }
    settings.seed = member->rank == 2;
    return slw_worker_sample(member->worker, &logits, &settings, &token);
}

static slw_status disagree_on_the_size(struct member *member)
{
    const struct problem *problem = member->context;
    slw_logits logits = shard_of(member, 0, 1);
    slw_sampling settings = problem->settings[0];
    settings.top_k += 10 * member->rank;
    rank_assert(slw_worker_sample(member->worker, &logits, &settings, &(int32_t){0}) == SLW_ERR_MISMATCH);
    return SLW_OK;
}

static void ranks_that_disagree_get_an_error(void **state)
{
    (void)state;
    uint64_t seed = 7;
    struct problem *problem = make_problem(VOCAB, 1, SLW_FLOAT32, 5, &seed);
    assert_ok(solve(problem));
    struct team team = make_team(problem, 3, 0, &seed);
    team.body = disagree;
    team_fails(&team, SLW_ERR_MISMATCH, "ranks 0 and 2 differ");
    team.body = disagree_on_the_size;
    team_succeeds(&team);
    free_problem(problem);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_sharded_draws_match_one_rank),
        cmocka_unit_test(top_k_sends_a_hundredth_of_the_logits),
        cmocka_unit_test(a_mixed_batch_takes_one_exchange_unless_ties_overflow),
        cmocka_unit_test(verification_matches_one_rank),
        cmocka_unit_test(penalised_drafts_end_as_plain_decoding_does),
        cmocka_unit_test(the_first_ranks_generator_decides),
        cmocka_unit_test(a_bad_row_fails_every_rank_and_spares_the_others),
        cmocka_unit_test(ranks_that_disagree_get_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
