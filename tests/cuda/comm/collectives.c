/* The host's collective tests, on the GPU. */
#include <math.h>
#include <string.h>

#include "core/util.h"
#include "cuda/comm/twin.h"

/* The emulator is slow under a sanitizer, which needs fewer calls to find what it can. */
enum { RANKS_FOR_EVERY_TYPE = TEST_IS_SANITIZED ? 1 : 3, RANDOM_ROUNDS = TEST_IS_SANITIZED ? 8 : 20 };

static void try_twice(gpu_member *self, test_trial trial)
{
    gpu_twin twin;
    twin_open(&twin, self, trial, NULL);
    for (int call = 0; call <= trial.has_feedback; call++)
        twin_run(&twin);
    twin_close(&twin);
}

static void sweep_plan(gpu_member *self, slw_collective collective, const char *algorithm, uint64_t *state)
{
    bool reduces = collective <= SLW_REDUCE_SCATTER;
    for (const char *const *codec = oracle_codecs; *codec; codec++)
        for (slw_dtype dtype = SLW_FLOAT32; dtype <= (codec == oracle_codecs ? SLW_UINT8 : SLW_FLOAT64);
             dtype++) {
            uint64_t bits = test_random(state);
            /* The other worlds take the lossy codecs in one type each. */
            if (self->ranks != RANKS_FOR_EVERY_TYPE && codec != oracle_codecs &&
                dtype != (codec - oracle_codecs + collective + self->ranks) % 4)
                continue;
            test_trial trial = {.call = {collective, dtype, .count = 257 + bits % 300,
                                         .root = (int)(bits >> 10 & 0xff) % self->ranks, .codec = *codec,
                                         .algorithm = algorithm},
                                .in_place = bits >> 20 & 1,
                                .has_feedback = dtype <= SLW_FLOAT64 && (bits >> 21 & 3) == 0,
                                .seed = bits};
            trial.call.op = reduces ? (slw_op)(bits >> 24 & (codec == oracle_codecs ? 3 : 1)) : SLW_SUM;
            trial.call.target = collective == SLW_SENDRECV ? (trial.call.root + 1) % self->ranks : 0;
            gpu_set_order((int)(bits >> 32 & 0xff));
            try_twice(self, trial);
        }
}

static void sweep(gpu_member *self)
{
    uint64_t state = (uint64_t)self->ranks;
    for (slw_collective collective = 0; collective < SLW_SENDRECV + (self->ranks > 1); collective++)
        for (const char *const *algorithm = trial_algorithms(collective); *algorithm; algorithm++)
            sweep_plan(self, collective, *algorithm, &state);
}

static void every_plan_codec_and_type(void **state)
{
    (void)state;
    static const gpu_world worlds[] = {{1, .way = GPU_UNIQUE_ID},
                                       {2, .way = GPU_BORROWED},
                                       {3, GPU_UNIQUE_ID, .node_of = {0, 1, 0}},
                                       {4, GPU_ATTACHED, .node_of = {0, 0, 1, 1}}};
    for (size_t i = 0; i < SLW_COUNT_OF(worlds); i++)
        gpu_run_world(&worlds[i], sweep);
}

enum { MOST_IN_FLIGHT = 4 };

static void run_together(gpu_member *self, gpu_twin *twins, int count, uint64_t *state)
{
    enum { ENQUEUED, REQUESTS, GROUP, GROUP_REQUEST } manner = test_random(state) % 4;
    slw_request *requests[MOST_IN_FLIGHT] = {0};
    for (int i = 0; i < count; i++)
        twin_draw(&twins[i]);
    if (manner >= GROUP)
        rank_ok(slw_group_start(self->comm));
    for (int i = 0; i < count; i++)
        rank_ok(twin_issue(&twins[i], manner == REQUESTS ? &requests[i] : NULL));
    if (manner >= GROUP)
        rank_ok(slw_group_end(self->comm, manner == GROUP_REQUEST ? &requests[0] : NULL));

    for (int i = 0; i < count; i++) {
        slw_request *request = requests[(i + self->rank) % count];
        int done = 0;
        if (self->rank % 2)
            rank_ok(slw_request_test(request, &done));
        if (!done)
            rank_ok(slw_request_wait(request));
    }
    if (manner == ENQUEUED || manner == GROUP)
        rank_ok(slw_comm_synchronize(self->comm, self->stream));
    for (int i = 0; i < count; i++)
        twin_check(&twins[i]);
}

static void play(gpu_member *self)
{
    uint64_t state = 8 * (uint64_t)self->ranks + self->world->way;
    for (int round = 0; round < RANDOM_ROUNDS; round++) {
        gpu_twin twins[MOST_IN_FLIGHT];
        int count = 1 + (int)(test_random(&state) % MOST_IN_FLIGHT);
        gpu_set_order(round);
        for (int i = 0; i < count; i++)
            twin_open(&twins[i], self, trial_random(&state, self->ranks, 3000), NULL);
        for (int repeat = 0; repeat < 2; repeat++)
            run_together(self, twins, count, &state);
        for (int i = 0; i < count; i++)
            twin_close(&twins[i]);
    }
}

static void random_calls_in_chunks_groups_and_requests(void **state)
{
    (void)state;
    static const gpu_world worlds[] = {
        {1, GPU_STAGED, .chunk_bytes = 512},
        {2, GPU_UNIQUE_ID, .chunk_bytes = 512},
        {2, GPU_STAGED, .chunk_bytes = 512},
        {3, GPU_ATTACHED, {0, 0, 1}, .chunk_bytes = 1024, .checks = true},
        {4, GPU_BORROWED, {0, 1, 1, 0}, .chunk_bytes = 512},
        {4, GPU_STAGED, {0, 0, 0, 1}, .chunk_bytes = 1024},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(worlds); i++)
        gpu_run_world(&worlds[i], play);
}

static void spoil_one_step(gpu_member *self)
{
    static const float extremes[] = {INFINITY, NAN, 3.4e38f, 1e-42f};
    static const char *const codecs[] = {"bfloat16", "int8", "sign", "topk_int8:ratio=0.01"};
    for (size_t i = 0; i < 2 * SLW_COUNT_OF(codecs); i++) {
        gpu_twin twin;
        twin_open(&twin, self, twin_allreduce(1100, codecs[i / 2], i % 2 ? "gather" : "twoshot"), NULL);
        twin.is_beyond_oracle = true;
        trial_draw(&twin.host);
        for (size_t at = 0; at < SLW_COUNT_OF(extremes) && self->rank == 1; at++)
            ((float *)twin.host.send)[256 * at + 1] = extremes[at];
        twin_upload(&twin);
        rank_ok(twin_issue(&twin, NULL));
        twin_check(&twin);
        rank_assert(!isfinite(((float *)twin.host.recv)[1]));
        twin_run(&twin);
        rank_assert(isfinite(((float *)twin.host.recv)[1]));
        twin_close(&twin);
    }

    gpu_twin twin;
    twin_open(&twin, self, (test_trial){.call = {.op = SLW_MAX, .count = 2}}, NULL);
    twin.is_beyond_oracle = true;
    memcpy(twin.host.send, &extremes[self->rank], 2 * sizeof(float));
    twin_upload(&twin);
    rank_ok(twin_issue(&twin, NULL));
    twin_check(&twin);
    rank_assert(isnan(((float *)twin.host.recv)[0]) && isnan(((float *)twin.host.recv)[1]));
    twin_close(&twin);
}

static void nan_and_inf_show_and_spoil_no_later_call(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){.ranks = 2}, spoil_one_step);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_codec_and_type),
                                       cmocka_unit_test(random_calls_in_chunks_groups_and_requests),
                                       cmocka_unit_test(nan_and_inf_show_and_spoil_no_later_call)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
