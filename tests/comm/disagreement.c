/* Ranks that make different calls all get an error that says so, long before any timeout. */

#include "comm/trial.h"
#include "core/util.h"

static const struct disagreement {
    oracle_call most, odd;
    const char *words[2];
} cases[] = {
    {{.count = 1000}, {.count = 1001}, {"1000 float32", "1001 float32"}},
    {{.count = 1000, .codec = "int8"}, {.count = 1000, .codec = "int4"}, {"with int8", "with int4"}},
    {{.count = 0}, {.count = 30000}, {"of 0 float32", "30000 float32"}},
    {{.count = 9, .dtype = SLW_INT32}, {.count = 9}, {"int32", "float32"}},
    {{.count = 9, .op = SLW_AVG}, {.count = 9}, {"(avg)", "(sum)"}},
    {{.count = 9, .codec = "int8:block=48"}, {.count = 9, .codec = "int8"}, {"int8:block=48 by", "int8 by"}},
    {{SLW_ALLGATHER, .count = 9}, {SLW_ALLTOALL, .count = 9}, {"allgather", "alltoall"}},
    {{SLW_BROADCAST, .count = 9}, {SLW_BROADCAST, .count = 9, .root = 1}, {"from rank 0", "from rank 1"}},
    {{SLW_BROADCAST, .count = 3000, .algorithm = "tree"}, {.count = 9}, {"broadcast", "allreduce"}},
    {{.count = 9, .algorithm = "tree"}, {.count = 9, .algorithm = "gather"}, {"by tree", "by gather"}},
    {{.count = 9, .algorithm = "gather"}, {.count = 9, .algorithm = "tree"}, {"by tree", "by gather"}},
    {{.count = 9, .algorithm = "tree"}, {.count = 3000, .algorithm = "tree"}, {"of 9 ", "of 3000 "}},
    {{.count = 3000, .algorithm = "hierarchical"},
     {.count = 3000, .algorithm = "twoshot"},
     {"by hier", "by twoshot"}},
};

struct scene {
    const struct disagreement *what;
    int odd_rank;
};

static void disagree(slw_comm *comm, void *arg)
{
    const struct scene *scene = arg;
    test_trial trial = {.call =
                            slw_comm_rank(comm) == scene->odd_rank ? scene->what->odd : scene->what->most};
    trial.has_feedback = trial.call.codec != NULL;
    trial_open(&trial, comm, NULL);
    rank_fails(trial_call(&trial, NULL), SLW_ERR_MISMATCH, scene->what->words[0]);
    rank_fails(SLW_ERR_MISMATCH, SLW_ERR_MISMATCH, scene->what->words[1]);
    if (trial.feedback)
        trial_check_residual(&trial);
    rank_fails(slw_allreduce(NULL, NULL, 0, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_MISMATCH,
               "refuses calls");
    trial_close(&trial);
}

static void every_rank_names_both_sides(void **state)
{
    (void)state;
    static const test_world worlds[] = {{.ranks = 2},
                                        {.ranks = 5, .per_node = 2, .chunk_bytes = 1024, .cannot_poll = true},
                                        {.ranks = 18, .per_node = 4, .chunk_bytes = 1024}};
    for (size_t w = 0; w < SLW_COUNT_OF(worlds); w++)
        for (size_t c = 0; c < SLW_COUNT_OF(cases); c++)
            for (int odd = 0; odd < worlds[w].ranks; odd += worlds[w].ranks > 5 ? 17 - (int)c % 2 * 11 : 1)
                test_ranks(&worlds[w], disagree, &(struct scene){&cases[c], odd});
}

static void mismatched_pair(slw_comm *comm, void *arg)
{
    static _Thread_local float x[40000];
    const size_t *counts = arg;
    slw_status status = slw_comm_rank(comm) == 0 ? slw_send(x, counts[0], SLW_FLOAT32, 1, comm, NULL)
                                                 : slw_recv(x, counts[1], SLW_FLOAT32, 0, comm, NULL);
    rank_fails(status, SLW_ERR_MISMATCH, "of 40000 float32");
    rank_fails(status, SLW_ERR_MISMATCH, "of 7 float32");
}

static void a_sender_and_a_receiver_both_notice(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, mismatched_pair, (size_t[]){40000, 7});
    test_ranks(&(test_world){.ranks = 2, .cannot_poll = true}, mismatched_pair, (size_t[]){7, 40000});
}

static void mismatched_groups(slw_comm *comm, void *arg)
{
    (void)arg;
    float x[2][4] = {{0}};
    rank_ok(slw_group_start(comm));
    rank_ok(slw_allreduce(x[0], x[0], 4, SLW_FLOAT32, SLW_SUM, comm, NULL));
    rank_ok(slw_allreduce(x[1], x[1], 4, SLW_FLOAT32, slw_comm_rank(comm) ? SLW_SUM : SLW_MAX, comm, NULL));
    rank_fails(slw_group_end(comm, NULL), SLW_ERR_MISMATCH, "a later call in it differs");
}

static void a_groups_later_calls_must_agree_too(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3}, mismatched_groups, NULL);
}

static void skipping(slw_comm *comm, void *arg)
{
    (void)arg;
    float x = 1;
    if (slw_comm_rank(comm) == 1)
        rank_fails(slw_allreduce(NULL, &x, 1, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_ARG, "NULL");
    rank_fails(slw_allreduce(&x, &x, 1, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_MISMATCH,
               "refused a call");
}

static void a_call_that_one_rank_refused_does_not_meet_its_next(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3}, skipping, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_rank_names_both_sides),
                                       cmocka_unit_test(a_sender_and_a_receiver_both_notice),
                                       cmocka_unit_test(a_groups_later_calls_must_agree_too),
                                       cmocka_unit_test(a_call_that_one_rank_refused_does_not_meet_its_next)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
