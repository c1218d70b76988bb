/* Every collective, plan, codec and type gives the oracle's bits, on every shape of cluster. */
#include "comm/trial.h"
#include "core/util.h"

static const int uneven[] = {0, 1, 0, 2, 0, 1, 0};

static void nodes_of(const test_world *world, int node_of[ORACLE_MAX_RANKS])
{
    for (int rank = 0; rank < world->ranks; rank++)
        node_of[rank] =
            world->node_of ? world->node_of[rank] : rank / (world->per_node ? world->per_node : 1);
}

static void sweep(slw_comm *comm, void *arg)
{
    int node_of[ORACLE_MAX_RANKS];
    nodes_of(arg, node_of);
    uint64_t seed = 0;
    for (slw_collective collective = SLW_ALLREDUCE; collective <= SLW_SENDRECV; collective++)
        for (const char *const *algorithm = trial_algorithms(collective); *algorithm; algorithm++)
            for (const char *const *codec = oracle_codecs; *codec; codec++)
                for (slw_dtype dtype = SLW_FLOAT32; dtype <= SLW_FLOAT64; dtype++) {
                    bool is_whole = collective == SLW_ALLREDUCE || collective >= SLW_BROADCAST;
                    test_trial trial = {{collective, dtype, .count = is_whole ? 1301 : 301, .root = 1,
                                         .codec = *codec, .algorithm = *algorithm},
                                        .in_place = seed % 3 == 0,
                                        .has_feedback = true,
                                        .seed = seed};
                    trial.call.op = collective <= SLW_REDUCE_SCATTER && seed++ % 5 < 2 ? SLW_AVG : SLW_SUM;
                    trial_open(&trial, comm, node_of);
                    for (int step = 0; step < 2; step++) {
                        rank_ok(trial_call(&trial, NULL));
                        trial_check(&trial);
                    }
                    trial_close(&trial);
                }
}

static void every_plan_codec_and_type(void **state)
{
    (void)state;
    test_world world = {.ranks = 3, .per_node = 2, .chunk_bytes = 300};
    test_ranks(&world, sweep, &world);
}

/* From 8 MiB, an output goes past the cache, while later chunks are encoded or their arenas are needed again.
 */
static void stream(slw_comm *comm, void *arg)
{
    enum { COUNT = (1 << 21) + 77 };
    int node_of[ORACLE_MAX_RANKS];
    nodes_of(arg, node_of);
    test_trial trials[] = {
        {{SLW_ALLREDUCE, .op = SLW_AVG, .count = COUNT, .codec = "int8", .algorithm = "twoshot"},
         .in_place = true,
         .has_feedback = true},
        {{SLW_ALLREDUCE, .count = COUNT, .codec = "int4", .algorithm = "twoshot"}, .seed = 1},
        {{SLW_ALLGATHER, .count = 1 << 20, .codec = "sign"}, .seed = 2},
    };
    rank_ok(slw_group_start(comm));
    for (size_t i = 0; i < SLW_COUNT_OF(trials); i++) {
        trial_open(&trials[i], comm, node_of);
        rank_ok(trial_call(&trials[i], NULL));
    }
    rank_ok(slw_group_end(comm, NULL));
    for (size_t i = 0; i < SLW_COUNT_OF(trials); i++) {
        trial_check(&trials[i]);
        trial_close(&trials[i]);
    }
}

static void large_outputs_of_several_codecs_in_a_group(void **state)
{
    (void)state;
    test_world world = {.ranks = 2, .chunk_bytes = 8192};
    test_ranks(&world, stream, &world);
}

static void long_exact_payloads(slw_comm *comm, void *arg)
{
    enum { COUNT = (1 << 19) + 77 };
    int node_of[ORACLE_MAX_RANKS];
    nodes_of(arg, node_of);
    test_trial trials[] = {
        {{SLW_ALLREDUCE, .count = COUNT, .codec = "float32", .algorithm = "twoshot"}, .misalignment = 4},
        {{SLW_ALLREDUCE, .op = SLW_AVG, .count = COUNT, .codec = "none", .algorithm = "gather"},
         .in_place = true},
        {{SLW_ALLTOALL, SLW_BFLOAT16, .count = COUNT, .codec = "float32"}, .has_feedback = true},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(trials); i++) {
        trial_open(&trials[i], comm, node_of);
        rank_ok(trial_call(&trials[i], NULL));
        trial_check(&trials[i]);
        trial_close(&trials[i]);
    }
}

static void long_exact_payloads_within_a_node(void **state)
{
    (void)state;
    test_world world = {.ranks = 2, .per_node = 2, .chunk_bytes = 70000};
    test_ranks(&world, long_exact_payloads, &world);
}

static struct scene {
    test_world world;
    int calls;
    size_t largest_count;
} scenes[] = {
    {{.ranks = 1}, 400, 1000},
    {{.ranks = 2}, 2000, 1000},
    {{.ranks = 2, .per_node = 2, .chunk_bytes = 64}, 2000, 600},
    {{.ranks = 2, .chunk_bytes = 9000}, 40, 50000},
    {{.ranks = 3, .chunk_bytes = 256, .cannot_poll = true}, 2000, 800},
    {{.ranks = 4, .per_node = 2}, 1800, 800},
    {{.ranks = 4, .per_node = 2, .chunk_bytes = 9000, .cannot_poll = true}, 20, 50000},
    {{.ranks = 5, .per_node = 3, .chunk_bytes = 128}, 1100, 600},
    {{.ranks = 7, .node_of = uneven, .chunk_bytes = 128}, 500, 600},
    {{.ranks = 16, .per_node = 4}, 60, 1000},
    {{.ranks = 19, .per_node = 5, .chunk_bytes = 64, .cannot_poll = true}, 60, 400},
    {{.ranks = 32, .per_node = 8, .chunk_bytes = 256}, 40, 600},
};

/* The oracle is slow under a sanitizer, which needs fewer calls to find what it can. */
enum { THINNING = TEST_IS_SANITIZED ? 10 : 1 };

static void play(slw_comm *comm, void *arg)
{
    const struct scene *scene = arg;
    int node_of[ORACLE_MAX_RANKS];
    nodes_of(&scene->world, node_of);
    trial_run_random(comm, node_of, (uint64_t)(scene - scenes), scene->calls / THINNING,
                     scene->largest_count);
}

static void ten_thousand_random_calls(void **state)
{
    (void)state;
    int calls = 0;
    for (size_t i = 0; i < SLW_COUNT_OF(scenes); i++) {
        test_ranks(&scenes[i].world, play, &scenes[i]);
        calls += scenes[i].calls;
    }
    assert_true(calls >= 10000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_plan_codec_and_type),
                                       cmocka_unit_test(large_outputs_of_several_codecs_in_a_group),
                                       cmocka_unit_test(long_exact_payloads_within_a_node),
                                       cmocka_unit_test(ten_thousand_random_calls)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
