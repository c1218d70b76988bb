/* An output is cleared while top-k payloads are on their way. However far that gets, the result is the same.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "comm/trial.h"
#include "core/util.h"

/* A shard is a slice and a part of one. */
enum { RANKS = 3, SHARD = 17001, DENSE_SHARD = 2100, LONG = 200000 };

static const char top_percent[] = "topk_int8:ratio=0.01";
static const int node_of[RANKS] = {0, 1, 1};

/* This rank's transport, which is polled in vain so many times, and then finds its transfer done. */
static _Thread_local struct {
    const slw_transport *real;
    int vain_polls;
    const char *watched;
    bool saw_zeros;
} slow;

static slw_status test_slowly(void *context, void *transfer, int *done)
{
    static const char zeros[4096];
    slow.saw_zeros |= slow.watched && memcmp(slow.watched, zeros, sizeof zeros) == 0;
    *done = slow.vain_polls-- <= 0;
    return *done ? slow.real->wait(context, transfer, 120) : SLW_OK;
}

static slw_comm *connect_slowly(const slw_transport *transport, const slw_comm_options *options)
{
    slw_transport wrapped = *transport;
    wrapped.test = test_slowly;
    slow.real = transport;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&wrapped, options, &comm));
    return comm;
}

/* What a greeting carries is never waited for, so a dense call goes first in the group. A send has no group
 * to join, and is long instead. */
static void try_plan(slw_comm *comm, slw_collective collective, const char *algorithm, uint64_t seed)
{
    bool is_send = collective == SLW_SENDRECV;
    bool has_shards = (collective == SLW_ALLREDUCE || collective == SLW_BROADCAST) &&
                      (strcmp(algorithm, "twoshot") == 0 || strcmp(algorithm, "hierarchical") == 0);
    size_t shards = has_shards ? RANKS : 1, first = is_send ? 2 : 0;
    test_trial trials[3];
    rank_ok(slw_group_start(comm));
    for (size_t i = first; i < SLW_COUNT_OF(trials); i++) {
        trials[i] = (test_trial){{collective, (slw_dtype)((seed + i) % (SLW_FLOAT64 + 1)),
                                  .op = collective <= SLW_REDUCE_SCATTER && i % 2 ? SLW_AVG : SLW_SUM,
                                  .count = is_send ? LONG : shards * (i ? SHARD : DENSE_SHARD), .root = 1,
                                  .target = is_send ? 2 : 0, .codec = i ? top_percent : "float32",
                                  .algorithm = algorithm},
                                 .in_place = true,
                                 .has_feedback = (seed + i) % 3 == 0,
                                 .seed = seed + i};
        trial_open(&trials[i], comm, node_of);
        rank_ok(trial_call(&trials[i], NULL));
    }
    rank_ok(slw_group_end(comm, NULL));
    for (size_t i = first; i < SLW_COUNT_OF(trials); i++) {
        trial_check(&trials[i]);
        trial_close(&trials[i]);
    }
}

/* The ranks clear one slice, three, and all, in turn. Rank 2 receives in every plan, but the sum of a
 * reduce-scatter has its own input as a term. */
static void every_plan(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_comm *comm = connect_slowly(transport, options);
    uint64_t seed = options->chunk_bytes;
    for (slw_collective collective = SLW_ALLREDUCE; collective <= SLW_SENDRECV; collective++)
        for (const char *const *algorithm = trial_algorithms(collective); *algorithm; algorithm++, seed++) {
            int polls = (const int[]){1, 3, INT_MAX}[(seed + (uint64_t)transport->rank) % RANKS];
            slow.vain_polls = polls;
            try_plan(comm, collective, *algorithm, seed);
            if (transport->rank == 2 && collective != SLW_REDUCE_SCATTER && slow.vain_polls == polls)
                rank_fail("%s by %s cleared nothing", slw_collective_name(collective), *algorithm);
        }
    test_ranks_barrier();
    slw_comm_destroy(comm);
}

static void every_plan_gives_the_oracles_bits_in_one_batch_and_in_several(void **state)
{
    (void)state;
    test_transports(&(test_world){.ranks = RANKS, .node_of = node_of, .chunk_bytes = 1 << 16}, every_plan,
                    NULL);
    test_transports(&(test_world){.ranks = RANKS, .node_of = node_of, .chunk_bytes = 500}, every_plan, NULL);
}

static void watch(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_comm *comm = connect_slowly(transport, options);
    size_t count = 1 << 19;
    float *values = test_alloc(count * sizeof *values);
    for (int disagrees = 0; disagrees <= 1; disagrees++) {
        for (size_t i = 0; i < count; i++)
            values[i] = 1;
        slow.vain_polls = INT_MAX;
        slow.watched = (const char *)values;
        slow.saw_zeros = false;
        slw_op op = disagrees && transport->rank ? SLW_AVG : SLW_SUM;
        slw_status status =
            slw_allreduce(values, values, count, SLW_FLOAT32, op, comm, SLW_CALL(.codec = top_percent));
        rank_assert(status == (disagrees ? SLW_ERR_MISMATCH : SLW_OK));
        rank_assert(disagrees ? values[0] == 1 && values[count - 1] == 1 : slow.saw_zeros);
    }
    test_ranks_barrier();
    slw_comm_destroy(comm);
    free(values);
}

static void clearing_starts_once_the_ranks_agree(void **state)
{
    (void)state;
    test_transports(&(test_world){.ranks = 2}, watch, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_plan_gives_the_oracles_bits_in_one_batch_and_in_several),
        cmocka_unit_test(clearing_starts_once_the_ranks_agree)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
