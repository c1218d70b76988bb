/* The GPU worker's results against the host's, in every layout. */
#include <stdlib.h>

#include "core/util.h"
#include "cuda/decode/pair.h"

enum { VOCAB = 601, LIMIT = 20 };

struct layout {
    int ranks;
    size_t shards[MOST_RANKS];
};

static const struct layout layouts[] = {
    {1, {VOCAB}},     {2, {300, 301}},       {2, {VOCAB, VOCAB}},     {3, {0, 0, VOCAB}},
    {3, {1, 593, 7}}, {4, {129, 0, 472, 0}}, {4, {0, 200, 201, 200}},
};

static uint64_t bytes_sent(const slw_worker *worker)
{
    slw_worker_stats stats = SLW_WORKER_STATS_INIT;
    rank_ok(slw_worker_get_stats(worker, &stats));
    return stats.decision_bytes;
}

static void run_every_call(gpu_member *self)
{
    static const struct {
        slw_worker_call call;
        int32_t limit;
        bool has_settings, has_probs;
    } cases[] = {
        {SLW_CALL_SAMPLE, 0, true, false},   {SLW_CALL_SAMPLE, LIMIT, true, false},
        {SLW_CALL_SAMPLE, 0, false, false},  {SLW_CALL_VERIFY, LIMIT, true, false},
        {SLW_CALL_VERIFY, 0, true, true},    {SLW_CALL_LOGPROBS, LIMIT, false, false},
        {SLW_CALL_VERIFY, 0, false, false},  {SLW_CALL_SAMPLE, 1, true, false},
        {SLW_CALL_LOGPROBS, 0, true, false}, {SLW_CALL_TOP_LOGPROBS, 0, true, false},
    };
    static const slw_dtype dtypes[] = {SLW_FLOAT32, SLW_BFLOAT16, SLW_FLOAT16};
    const struct layout *layout = self->world->arg;
    uint64_t seed = (uint64_t)(layout - layouts) * 8 + self->world->way;
    pair both = pair_open(self, layout->shards, (slw_worker_options){.vocab = VOCAB, .seed = 11});
    size_t good_calls = 0;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++) {
        gpu_set_order((int)i);
        size_t rows = cases[i].limit == 1 && self->ranks == 3 ? 0 : 5 + test_random(&seed) % 4;
        problem *given =
            problem_make(cases[i].call, VOCAB, rows, dtypes[test_random(&seed) % 3], cases[i].limit, &seed);
        given->has_settings = cases[i].has_settings;
        /* The last rank alone has the drafts' probabilities, unless every rank has all the logits. */
        given->has_probs = cases[i].has_probs && (self->rank == self->ranks - 1 || both.shard == VOCAB);
        rank_ok(slw_worker_set_top_k_limit(both.gpu, (size_t)cases[i].limit));
        good_calls += pair_run(&both, given) == SLW_OK;
        free(given);
    }
    rank_assert(good_calls > SLW_COUNT_OF(cases) / 2);
    pair_close(&both);
}

static void every_layout_gives_the_hosts_results(gpu_way way)
{
    for (size_t i = 0; i < SLW_COUNT_OF(layouts); i++)
        gpu_run_world(&(gpu_world){layouts[i].ranks, way, .arg = &layouts[i]}, run_every_call);
}

static void over_nccl(void **state)
{
    (void)state;
    every_layout_gives_the_hosts_results(GPU_UNIQUE_ID);
}

static void staged(void **state)
{
    (void)state;
    every_layout_gives_the_hosts_results(GPU_STAGED);
}

enum { LARGE_VOCAB = 9001, TIED_ROWS = 4 };

/* Row r has r tokens above a tie of all the others, which no list of candidates could hold. */
static void draw_among_ties(gpu_member *self)
{
    uint64_t seed = 1;
    pair both = pair_open(self, (size_t[]){8500, 501}, (slw_worker_options){.vocab = LARGE_VOCAB});
    problem *given = problem_make(SLW_CALL_SAMPLE, LARGE_VOCAB, TIED_ROWS, SLW_BFLOAT16, 0, &seed);
    for (size_t row = 0; row < TIED_ROWS; row++) {
        given->settings[row] = (slw_sampling)SLW_SAMPLING_INIT;
        given->settings[row].top_k = 5;
        given->settings[row].top_p = row % 2 ? 0.9f : 1;
        given->settings[row].position = row;
        for (size_t token = 0; token < LARGE_VOCAB; token++)
            problem_set_logit(given, row, token, token >= LARGE_VOCAB - row ? 2 : 1);
    }
    rank_ok(pair_run(&both, given));
    uint64_t for_logits = bytes_sent(both.gpu);
    rank_ok(slw_worker_set_top_k_limit(both.gpu, 5));
    rank_ok(pair_run(&both, given));
    uint64_t for_candidates = bytes_sent(both.gpu) - for_logits;
    rank_assert(for_logits >= sizeof(uint16_t) * TIED_ROWS * 8500 && for_candidates < for_logits / 100);
    for (size_t row = 0; row < TIED_ROWS; row++)
        rank_assert(given->outputs[0][row] > 5 && given->outputs[0][row] < LARGE_VOCAB - row);
    free(given);
    pair_close(&both);
}

static void candidates_are_exact_however_many_logits_tie(void **state)
{
    (void)state;
    gpu_run_world(&(gpu_world){2, .way = GPU_ATTACHED}, draw_among_ties);
}

int main(void)
{
    gpu_require_for_ranks();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_nccl),
        cmocka_unit_test(staged),
        cmocka_unit_test(candidates_are_exact_however_many_logits_tie),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
