/* Agreement on settings, seeds and lengths; activations; and the link's effect on drafts. */
#include <math.h>
#include <string.h>

#include "core/half.h"
#include "core/util.h"
#include "decode/team.h"

static slw_cost_table *floor_table(double at_one, double at_two)
{
    slw_cost_table *table;
    assert_ok(slw_cost_table_create_floor((int64_t[]){1, 2}, (double[]){at_one, at_two}, 2, 1024, &table));
    return table;
}

static slw_status schedule_one(struct member *member, const float *confidences, size_t width, int32_t *length)
{
    return slw_worker_schedule(
        member->worker, SLW_CONFIDENCES(.values = confidences, .requests = 1, .width = width), length, NULL);
}

static slw_status schedule_near_a_tie(struct member *member)
{
    static const float pays = 0.811f, does_not = 0.810f;
    int32_t length;
    SLW_TRY(schedule_one(member, member->rank == 0 ? &pays : &does_not, 1, &length));
    rank_assert(length == 1);
    SLW_TRY(schedule_one(member, member->rank == 0 ? &does_not : &pays, 1, &length));
    rank_assert(length == 0);

    slw_forecast forecast = SLW_FORECAST_INIT;
    SLW_TRY(slw_worker_schedule(member->worker,
                                member->rank == 1
                                    ? SLW_CONFIDENCES(.values = &pays, .requests = 1, .width = 1)
                                    : SLW_CONFIDENCES(.requests = 1),
                                &length, &forecast));
    rank_assert(length == 1 && fabs(forecast.tokens_per_sec - 1.811 * 55.23) < 1e-4);
    return slw_worker_schedule(member->worker, SLW_CONFIDENCES(.requests = 0), NULL, NULL);
}

static void the_first_rank_with_confidences_decides(void **state)
{
    (void)state;
    slw_cost_table *table = floor_table(100, 55.23);
    team_succeeds(&(struct team){.ranks = 2,
                                 .options = {.vocab = 2, .scheduler = SLW_SCHEDULER_OPTIONS(.table = table)},
                                 .body = schedule_near_a_tie});
    slw_cost_table_destroy(table);
}

static slw_status schedule_bad_confidences(struct member *member)
{
    static const float likely[] = {0.9f, 0.9f}, hopeless[] = {0.1f, 0.1f}, bad[] = {0.5f, NAN};
    int32_t length;
    SLW_TRY(schedule_one(member, likely, 2, &length));
    length = -7;
    rank_assert(schedule_one(member, member->rank == 2 ? bad : hopeless, 2, &length) == SLW_ERR_ARG &&
                length == -7);
    rank_assert(schedule_one(member, likely, 2, member->rank == 1 ? NULL : &length) == SLW_ERR_ARG);
    rank_assert(strstr(slw_last_error(), "rank 1: there are 1 requests, but lengths is NULL"));
    rank_assert(schedule_one(member, NULL, 2, &length) == SLW_ERR_ARG &&
                strstr(slw_last_error(), "no rank gave"));
    /* The budget still comes from the last step that succeeded. */
    SLW_TRY(schedule_one(member, hopeless, 2, &length));
    rank_assert(length == 2);
    return schedule_one(member, member->rank == 2 ? bad : likely, 2, &length);
}

static void bad_confidences_on_one_rank_fail_all_and_leave_no_trace(void **state)
{
    (void)state;
    slw_cost_table *table = floor_table(100, 50);
    team_fails(&(struct team){.ranks = 3,
                              .options = {.vocab = 2,
                                          .scheduler = SLW_SCHEDULER_OPTIONS(.table = table,
                                                                             .policy = SLW_POLICY_LAGGED)},
                              .body = schedule_bad_confidences},
               SLW_ERR_ARG, "rank 2: request 0: the confidence at position 1 is nan");
    slw_cost_table_destroy(table);
}

static slw_status flip_coins(struct member *member)
{
    static const float logits[2] = {0, 0};
    for (int step = 0; step < 64; step++) {
        int32_t token;
        SLW_TRY(slw_worker_sample(member->worker, SLW_LOGITS(.data = logits, .rows = 1), NULL, &token));
        member->result = member->result << 1 | (uint64_t)token;
    }
    rank_assert(slw_worker_sequence_seed(member->worker, 0) != slw_worker_sequence_seed(member->worker, 1));
    return SLW_OK;
}

static void give_each_rank_a_seed(int rank, slw_worker_options *options)
{
    options->seed = 7 + (uint64_t)rank;
}

static uint64_t coins(size_t shard, void (*adjust)(int, slw_worker_options *))
{
    struct team team = {
        .ranks = 2, .options = {.vocab = 2}, .shards = {shard, shard}, .adjust = adjust, .body = flip_coins};
    team_succeeds(&team);
    uint64_t result = team.members[0].result;
    assert_true(result == team.members[1].result && result != 0 && result != UINT64_MAX);
    return result;
}

static void ranks_share_a_seed_when_none_is_given(void **state)
{
    (void)state;
    for (size_t shard = 0; shard <= 2; shard++) {
        assert_true(coins(shard, NULL) != coins(shard, NULL));
        assert_true(coins(shard, give_each_rank_a_seed) == coins(0, give_each_rank_a_seed));
    }
}

static void misspell_the_codec(int rank, slw_worker_options *options)
{
    options->codec = rank == 1 ? "int9" : "int8";
}

static void widen_the_vocabulary(int rank, slw_worker_options *options)
{
    options->vocab += rank == 2;
}

static void bad_options_fail_every_rank(void **state)
{
    (void)state;
    team_fails(&(struct team){.ranks = 3, .options = {.vocab = 9}, .adjust = misspell_the_codec}, SLW_ERR_ARG,
               "int9");
    team_fails(&(struct team){.ranks = 3, .options = {.vocab = 9}, .adjust = widen_the_vocabulary},
               SLW_ERR_MISMATCH, "rank 2 has vocab 10");
    team_fails(&(struct team){.ranks = 2, .options = {.vocab = 9}, .shards = {4, 4}}, SLW_ERR_ARG,
               "add up to 8, but vocab is 9");
    team_fails(&(struct team){.ranks = 2, .options = {.vocab = 9}, .shards = {0, 10}}, SLW_ERR_ARG,
               "rank 1: shard is 10");
    team_fails(&(struct team){.ranks = 2, .options = {.vocab = 9, .sends_per_step = 1}}, SLW_ERR_ARG,
               "width is 0");
    team_fails(&(struct team){.ranks = 2, .options = {.vocab = 9, .width = 1, .allreduces_per_step = -1}},
               SLW_ERR_ARG, "allreduces_per_step is -1");
}

enum { WIDTH = 512, TOKENS = 8, VALUES = WIDTH * TOKENS };

static float activation(int rank, size_t index)
{
    return sinf((float)index + 100 * (float)rank);
}

static slw_status move_activations(struct member *member)
{
    float own[VALUES], got[2][VALUES];
    for (size_t i = 0; i < VALUES; i++)
        own[i] = activation(member->rank, i);
    SLW_TRY(slw_worker_allgather(member->worker, own, got, TOKENS));
    SLW_TRY(member->rank == 0 ? slw_worker_send(member->worker, own, TOKENS, 1)
                              : slw_worker_recv(member->worker, own, TOKENS, 0));
    for (size_t i = 0; i < VALUES; i++) {
        rank_assert(fabsf(own[i] - activation(0, i)) <= 1 / 253.0f);
        for (int rank = 0; rank < 2; rank++)
            rank_assert(fabsf(got[rank][i] - activation(rank, i)) <= 1 / 253.0f);
    }
    slw_worker_stats stats = SLW_WORKER_STATS_INIT;
    SLW_TRY(slw_worker_get_stats(member->worker, &stats));
    uint64_t payload = VALUES + 4 * VALUES / 256;
    if (stats.activation_bytes != (member->rank == 0 ? 2 : 1) * payload)
        rank_fail("%llu bytes were sent, for payloads of %llu", (unsigned long long)stats.activation_bytes,
                  (unsigned long long)payload);
    return SLW_OK;
}

static void activations_go_through_the_codec(void **state)
{
    (void)state;
    team_succeeds(&(struct team){
        .ranks = 2, .options = {.vocab = 2, .width = WIDTH, .codec = "int8"}, .body = move_activations});
}

enum { BATCH = 33, MAX_WIDTH = 576, LARGEST_BATCH = BATCH * MAX_WIDTH };

/* Batches that hold the same tokens, of very different sizes, each starting `shift` tokens further on. */
static void fill_batch(float *batch, size_t width, size_t shift)
{
    for (size_t i = 0; i < BATCH * width; i++) {
        size_t token = (i / width + shift) % BATCH;
        batch[i] = ldexpf(activation((int)token, i % width), (int)token % 20);
    }
}

static slw_status move_shifted_batches(struct member *member)
{
    static const size_t shifts[] = {0, 5};
    size_t width = *(const size_t *)member->context, count = BATCH * width;
    float own[LARGEST_BATCH] = {0}, gathered[2 * LARGEST_BATCH];
    fill_batch(own, width, shifts[member->rank]);
    SLW_TRY(slw_worker_allgather(member->worker, own, gathered, BATCH));
    rank_assert(memcmp(&gathered[(size_t)member->rank * count], own, count * sizeof *own) != 0);
    for (size_t i = 0; i < count; i++)
        rank_assert(gathered[count + i] == gathered[(i + shifts[1] * width) % count]);

    /* All but the first token, so that the batch has another size too. */
    SLW_TRY(member->rank == 0 ? slw_worker_send(member->worker, &own[width], BATCH - 1, 1)
                              : slw_worker_recv(member->worker, own, BATCH - 1, 0));
    for (size_t i = 0; member->rank == 1 && i < count - width; i++)
        rank_assert(own[i] == gathered[width + i]);
    for (size_t i = 0; i < count; i++)
        member->result = member->result * 31 + slw_float_bits(gathered[i]);
    return SLW_OK;
}

static void a_token_arrives_the_same_wherever_it_sits_in_the_batch(void **state)
{
    (void)state;
    static const size_t widths[] = {7, 100, MAX_WIDTH};
    static const char *const codecs[] = {"auto",         "rot8", "bfloat16", "rot3", "int8",
                                         "int8:block=0", "fp8",  "int4",     "sign", "topk_int8:ratio=0.3"};
    for (size_t w = 0; w < SLW_COUNT_OF(widths); w++) {
        uint64_t digests[SLW_COUNT_OF(codecs)];
        for (size_t c = 0; c < SLW_COUNT_OF(codecs); c++) {
            struct team team = {.ranks = 2,
                                .options = {.vocab = 2, .width = widths[w], .codec = codecs[c]},
                                .bandwidth = 1e6,
                                .body = move_shifted_batches,
                                .context = &widths[w]};
            team_succeeds(&team);
            digests[c] = team.members[0].result;
            assert_int_equal(team.members[1].result, digests[c]);
        }
        /* On so slow a link, "auto" is "rot8", unless padding a token to 64 values makes that larger. */
        assert_int_equal(digests[0], digests[widths[w] == 7 ? 2 : 1]);
    }
}

/* Neighbouring tokens differ in size by 2^10, so a block that spanned two would wipe out the smaller. */
static slw_status sum_unlike_tokens(struct member *member)
{
    size_t width = *(const size_t *)member->context;
    int ranks = slw_comm_ranks(member->comm);
    float own[LARGEST_BATCH], sum[LARGEST_BATCH];
    for (size_t i = 0; i < BATCH * width; i++)
        own[i] = ldexpf(activation(member->rank, i), (int)(i / width % 3) * 10);
    SLW_TRY(slw_worker_allreduce(member->worker, own, sum, BATCH));
    SLW_TRY(slw_worker_allreduce(member->worker, own, own, BATCH));
    for (size_t i = 0; i < BATCH * width; i++) {
        float want = 0;
        for (int rank = 0; rank < ranks; rank++)
            want += activation(rank, i);
        rank_assert(fabsf(ldexpf(sum[i], (int)(i / width % 3) * -10) - want) <= 0.03f * (float)ranks);
        rank_assert(own[i] == sum[i]);
        member->result = member->result * 31 + slw_float_bits(sum[i]);
    }
    slw_worker_stats stats = SLW_WORKER_STATS_INIT;
    SLW_TRY(slw_worker_get_stats(member->worker, &stats));
    rank_assert((stats.activation_bytes > 0) == (ranks > 1));
    return SLW_OK;
}

static void a_sum_keeps_tokens_apart_and_is_the_same_on_all_ranks(void **state)
{
    (void)state;
    static const size_t widths[] = {7, 100, MAX_WIDTH};
    static const char *const codecs[] = {"none", "auto", "rot8", "int8"};
    for (int ranks = 1; ranks <= 4; ranks++)
        for (size_t i = 0; i < SLW_COUNT_OF(widths) * SLW_COUNT_OF(codecs); i++) {
            const size_t *width = &widths[i % SLW_COUNT_OF(widths)];
            struct team team = {
                .ranks = ranks,
                .options = {.vocab = 2, .width = *width, .codec = codecs[i / SLW_COUNT_OF(widths)]},
                .bandwidth = 1e6,
                .body = sum_unlike_tokens,
                .context = width};
            team_succeeds(&team);
            for (int rank = 1; rank < ranks; rank++)
                assert_int_equal(team.members[rank].result, team.members[0].result);
        }
}

static slw_status work_inside_a_group(struct member *member)
{
    float own[VALUES] = {0}, got[2][VALUES];
    const slw_logits *logits = SLW_LOGITS(.data = (float[]){0, 1}, .rows = 1);
    int32_t token;
    slw_worker *worker = member->worker, *other;
    SLW_TRY(slw_group_start(member->comm));
    rank_fails(slw_worker_send(worker, own, TOKENS, 1 - member->rank), SLW_ERR_ARG, "inside a group");
    rank_fails(slw_worker_recv(worker, own, TOKENS, 1 - member->rank), SLW_ERR_ARG, "inside a group");
    rank_fails(slw_worker_allgather(worker, own, got, TOKENS), SLW_ERR_ARG, "inside a group");
    rank_fails(slw_worker_sample(worker, logits, NULL, &token), SLW_ERR_ARG, "inside a group");
    rank_fails(slw_worker_schedule(worker, SLW_CONFIDENCES(.requests = 0), NULL, NULL), SLW_ERR_ARG,
               "inside a group");
    rank_fails(slw_worker_create(member->comm, SLW_WORKER_OPTIONS(.vocab = 2), &other), SLW_ERR_ARG,
               "inside a group");
    SLW_TRY(slw_group_end(member->comm, NULL));
    return slw_worker_sample(worker, logits, NULL, &token);
}

static void a_worker_is_refused_inside_a_group_and_works_after_it(void **state)
{
    (void)state;
    team_succeeds(
        &(struct team){.ranks = 2, .options = {.vocab = 2, .width = WIDTH}, .body = work_inside_a_group});
}

static slw_status schedule_a_long_draft(struct member *member)
{
    float confidences[16];
    for (size_t j = 0; j < SLW_COUNT_OF(confidences); j++)
        confidences[j] = 0.8f;
    int32_t length;
    SLW_TRY(schedule_one(member, confidences, SLW_COUNT_OF(confidences), &length));
    member->result = (uint64_t)length;
    return SLW_OK;
}

static uint64_t draft_length(double bandwidth, const char *codec, slw_collective collective)
{
    slw_cost_table *table = floor_table(100, 100);
    struct team team = {.ranks = 2,
                        .options = {.vocab = 2,
                                    .scheduler = SLW_SCHEDULER_OPTIONS(.table = table),
                                    .width = 4096,
                                    .codec = codec,
                                    .sends_per_step = collective == SLW_SENDRECV,
                                    .gathers_per_step = collective == SLW_ALLGATHER,
                                    .allreduces_per_step = collective == SLW_ALLREDUCE},
                        .bandwidth = bandwidth,
                        .body = schedule_a_long_draft};
    team_succeeds(&team);
    slw_cost_table_destroy(table);
    assert_int_equal(team.members[0].result, team.members[1].result);
    return team.members[0].result;
}

/* A step takes 10 ms. At 2.5 MB/s a token adds 6.55 ms as float32, and 1.66 ms as int8. With n tokens in the
 * step, 5 (1 - 0.8^n) / (10 + n t) is greatest at n = 3 and n = 6. */
static void a_slow_link_shortens_drafts_and_a_codec_lengthens_them(void **state)
{
    (void)state;
    static const slw_collective collectives[] = {SLW_SENDRECV, SLW_ALLGATHER, SLW_ALLREDUCE};
    for (size_t i = 0; i < SLW_COUNT_OF(collectives); i++) {
        assert_int_equal(draft_length(1e10, NULL, collectives[i]), 16);
        assert_int_equal(draft_length(2.5e6, NULL, collectives[i]), 2);
        assert_int_equal(draft_length(2.5e6, "int8", collectives[i]), 5);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_rank_with_confidences_decides),
        cmocka_unit_test(bad_confidences_on_one_rank_fail_all_and_leave_no_trace),
        cmocka_unit_test(ranks_share_a_seed_when_none_is_given),
        cmocka_unit_test(bad_options_fail_every_rank),
        cmocka_unit_test(activations_go_through_the_codec),
        cmocka_unit_test(a_token_arrives_the_same_wherever_it_sits_in_the_batch),
        cmocka_unit_test(a_sum_keeps_tokens_apart_and_is_the_same_on_all_ranks),
        cmocka_unit_test(a_worker_is_refused_inside_a_group_and_works_after_it),
        cmocka_unit_test(a_slow_link_shortens_drafts_and_a_codec_lengthens_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
