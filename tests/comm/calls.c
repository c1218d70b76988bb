/* Arguments, groups, requests, and ranks that run late. */
#include <unistd.h>

#include "comm/trial.h"
#include "core/util.h"

static const int apart[] = {0, 1, 2, 3};

static void refusals(slw_comm *comm, void *arg)
{
    (void)arg;
    float x[8] = {0}, y[8];
    slw_feedback *feedback;
    slw_request *request = (slw_request *)x;
    rank_ok(slw_feedback_create(3, NULL, &feedback));
#define REDUCE(...) slw_allreduce(x, y, 4, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(__VA_ARGS__))
    rank_fails(REDUCE(.codec = "int9", .request = &request), SLW_ERR_ARG, "int9");
    rank_assert(!request);
    rank_fails(REDUCE(.codec = "none/"), SLW_ERR_ARG, "codec");
    rank_fails(REDUCE(.codec = "none/none/none/none/none/none/none/none/none"), SLW_ERR_ARG, "more than 8");
    rank_fails(REDUCE(.algorithm = "ring"), SLW_ERR_ARG, "unknown algorithm \"ring\"");
    rank_fails(REDUCE(.algorithm = "direct"), SLW_ERR_ARG, "no plan for allreduce");
    rank_fails(REDUCE(.intra_codec = "auto"), SLW_ERR_ARG, "single codec");
    rank_fails(REDUCE(.feedback = feedback), SLW_ERR_ARG, "holds 3 values");
    rank_fails(slw_allreduce(x, y, 4, SLW_INT32, SLW_SUM, comm, SLW_CALL(.codec = "int8")), SLW_ERR_ARG,
               "int32 is always exact");
    rank_fails(slw_allreduce(x, y, 4, SLW_FLOAT32, SLW_MAX, comm, SLW_CALL(.codec = "int8")), SLW_ERR_ARG,
               "max is always exact");
    rank_fails(slw_allreduce(x, x + 1, 4, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_ARG, "overlap");
    rank_fails(slw_allreduce(NULL, y, 4, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_ARG, "send buffer");
    rank_fails(slw_allgather(x, NULL, 4, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "receive buffer");
    rank_fails(slw_allreduce(x, y, 4, (slw_dtype)99, SLW_SUM, comm, NULL), SLW_ERR_ARG, "99");
    rank_fails(slw_allreduce(x, y, 4, SLW_FLOAT32, (slw_op)99, comm, NULL), SLW_ERR_ARG, "99");
    rank_fails(slw_allgather(x, y, SIZE_MAX / 2, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "2^48");
    rank_fails(slw_allreduce(x, y, 4, SLW_FLOAT32, SLW_SUM, NULL, NULL), SLW_ERR_ARG, "communicator");
    rank_fails(slw_allreduce(x, y, 4, SLW_FLOAT32, SLW_SUM, comm, &(slw_call){.codec = "int8"}), SLW_ERR_ARG,
               "struct_size");
    rank_fails(slw_broadcast(x, y, 4, SLW_FLOAT32, 2, comm, NULL), SLW_ERR_ARG, "root is 2");
    rank_fails(slw_send(x, 4, SLW_FLOAT32, -1, comm, NULL), SLW_ERR_ARG, "peer is -1");
    rank_fails(slw_send(x, 4, SLW_FLOAT32, slw_comm_rank(comm), comm, NULL), SLW_ERR_ARG, "only in a group");
    rank_fails(slw_group_end(comm, NULL), SLW_ERR_ARG, "no slw_group_start");

    /* A group with a refused call does nothing, and gives its feedback back. */
    y[0] = 5;
    rank_ok(slw_group_start(comm));
    rank_ok(slw_allreduce(x, y, 3, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(.feedback = feedback)));
    rank_fails(slw_allreduce(x, y, 3, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(.feedback = feedback)),
               SLW_ERR_ARG, "in use");
    rank_fails(REDUCE(.request = &request), SLW_ERR_ARG, "no request of its own");
    rank_fails(slw_comm_probe(comm, 0), SLW_ERR_ARG, "inside a group");
    rank_fails(slw_group_end(comm, NULL), SLW_ERR_ARG, "in use");
    rank_assert(y[0] == 5);
    rank_ok(slw_feedback_reset(feedback));
    slw_feedback_destroy(feedback);

    x[0] = 2;
    rank_ok(REDUCE(.codec = " BF16 ", .algorithm = " TwoShot "));
    rank_assert(y[0] == 4);
}

static void bad_arguments_are_named_and_do_no_harm(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, refusals, NULL);
}

static void rollbacks(slw_comm *comm, void *arg)
{
    (void)arg;
    slw_feedback *feedback;
    rank_ok(slw_feedback_create(2, SLW_FEEDBACK_OPTIONS(.rollback = 1), &feedback));
    const slw_call *lossy = SLW_CALL(.codec = "topk", .algorithm = "gather", .feedback = feedback);
    enum { GOOD, REFUSED, DISCARDED, EXACT, UNUSED };
    for (int last = GOOD; last <= UNUSED; last++) {
        float x[2] = {4, 1}, y[2], residual[2];
        rank_ok(slw_feedback_reset(feedback));
        rank_ok(slw_allreduce(x, y, 2, SLW_FLOAT32, SLW_SUM, comm, lossy));
        if (last == GOOD)
            rank_ok(slw_allreduce(x, y, 2, SLW_FLOAT32, SLW_SUM, comm, lossy));
        if (last == DISCARDED) {
            rank_ok(slw_group_start(comm));
            rank_ok(slw_allreduce(x, y, 2, SLW_FLOAT32, SLW_SUM, comm, lossy));
        }
        if (last == REFUSED || last == DISCARDED)
            rank_fails(slw_allreduce(NULL, y, 2, SLW_FLOAT32, SLW_SUM, comm, last == REFUSED ? lossy : NULL),
                       SLW_ERR_ARG, "NULL");
        if (last == DISCARDED)
            rank_fails(slw_group_end(comm, NULL), SLW_ERR_ARG, "NULL");
        if (last == EXACT)
            rank_ok(slw_allreduce(x, y, 2, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(.feedback = feedback)));
        if (last == UNUSED)
            rank_ok(slw_broadcast(x, y, 2, SLW_FLOAT32, 0, comm, lossy));
        rank_ok(slw_feedback_rollback(feedback));
        rank_ok(slw_feedback_read(feedback, residual, 2));
        rank_assert(residual[0] == 0 && residual[1] == 1);
    }
    slw_feedback_destroy(feedback);
}

static void a_rollback_never_reaches_past_the_last_call(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, rollbacks, NULL);
}

static void bad_options(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    slw_comm_options ours = *options;
    bool lacks_profile = *(const int *)arg == 0;
    ours.profile = NULL;
    ours.profile_path = lacks_profile ? "/no/such/profile.json" : NULL;
    ours.timeout_seconds = !lacks_profile && transport->rank == 1 ? -1 : ours.timeout_seconds;
    slw_comm *comm;
    rank_fails(slw_comm_from_transport(transport, &ours, &comm), lacks_profile ? SLW_ERR_IO : SLW_ERR_ARG,
               lacks_profile ? "/no/such/profile.json" : "timeout_seconds is -1");
    rank_assert(!comm);
}

static void one_ranks_bad_option_fails_the_constructor_on_all(void **state)
{
    (void)state;
    for (int rank = 0; rank < 2; rank++)
        test_transports(&(test_world){.ranks = 3}, bad_options, &rank);
}

/* Every rank sends to every rank, itself too, and receives from each, all at once. */
static void exchange(slw_comm *comm, void *arg)
{
    enum { RANKS = 4, COUNT = 5000 };
    static _Thread_local float out[RANKS][COUNT], in[RANKS][COUNT];
    int self = slw_comm_rank(comm), in_group = *(const int *)arg;
    slw_request *requests[2 * RANKS] = {0};
    if (in_group)
        rank_ok(slw_group_start(comm));
    for (int peer = 0; peer < RANKS; peer++) {
        for (int i = 0; i < COUNT; i++)
            out[peer][i] = (float)(i % 16 * 16 + self * RANKS + peer);
        if (peer == self && !in_group)
            continue;
        rank_ok(slw_send(out[peer], COUNT, SLW_FLOAT32, peer, comm,
                         SLW_CALL(.codec = "bfloat16", .request = in_group ? NULL : &requests[peer])));
        rank_ok(
            slw_recv(in[peer], COUNT, SLW_FLOAT32, peer, comm,
                     SLW_CALL(.codec = "bfloat16", .request = in_group ? NULL : &requests[RANKS + peer])));
    }
    if (in_group)
        rank_ok(slw_group_end(comm, NULL));
    for (int i = 0; i < 2 * RANKS; i++)
        rank_ok(slw_request_wait(requests[i]));
    for (int peer = 0; peer < RANKS; peer++)
        for (int i = 0; (in_group || peer != self) && i < COUNT; i++)
            rank_assert(in[peer][i] == (float)(i % 16 * 16 + peer * RANKS + self));
}

static void exchanges_do_not_deadlock(void **state)
{
    (void)state;
    for (int in_group = 0; in_group <= 1; in_group++)
        for (int cannot_poll = 0; cannot_poll <= 1; cannot_poll++)
            for (size_t chunk = 500; chunk <= 50000; chunk *= 10)
                test_ranks(&(test_world){.ranks = 4, .chunk_bytes = chunk, .cannot_poll = cannot_poll},
                           exchange, &in_group);
}

static void pending(slw_comm *comm, void *arg)
{
    (void)arg;
    test_trial trial = {.call = {.count = 3000, .codec = "int8"}, .has_feedback = true};
    slw_request *request;
    int done = 1;
    trial_open(&trial, comm, apart);
    if (slw_comm_rank(comm) == 0) {
        rank_ok(trial_call(&trial, &request));
        rank_ok(slw_request_test(request, &done));
        rank_assert(!done);
        rank_fails(slw_feedback_reset(trial.feedback), SLW_ERR_ARG, "in use");
        test_ranks_barrier();
    } else {
        test_ranks_barrier();
        rank_ok(trial_call(&trial, &request));
    }
    for (done = 0; !done; usleep(50))
        rank_ok(slw_request_test(request, &done));
    trial_check(&trial);
    trial_close(&trial);
}

static void polling_alone_completes_a_request(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2, .chunk_bytes = 256}, pending, NULL);
}

static void late(slw_comm *comm, void *arg)
{
    (void)arg;
    for (int i = 0; i < 48; i++) {
        test_trial trial = {
            .call = {i % 3 ? SLW_ALLREDUCE : SLW_BROADCAST, .count = i % 2 ? 20000 : 30, .codec = "int8"},
            .seed = (uint64_t)i};
        trial_open(&trial, comm, apart);
        if (slw_comm_rank(comm) == i / 16)
            usleep(2000);
        rank_ok(trial_call(&trial, NULL));
        trial_check(&trial);
        trial_close(&trial);
    }
}

static void alternating_sizes_survive_a_late_rank(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3, .chunk_bytes = 1024}, late, NULL);
}

static slw_transport inner[2];
static int sends[2];

static slw_status counting_send(void *context, const void *data, size_t size, int peer, int tag,
                                void **transfer)
{
    sends[1 - peer]++;
    return inner[1 - peer].send(context, data, size, peer, tag, transfer);
}

static void fused(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_transport counting = inner[transport->rank] = *transport;
    counting.send = counting_send;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&counting, options, &comm));
    test_trial trials[12];
    sends[transport->rank] = 0;
    rank_ok(slw_group_start(comm));
    for (size_t i = 0; i < SLW_COUNT_OF(trials); i++) {
        trials[i] = (test_trial){.call = {.count = 10 + i, .codec = oracle_codecs[i], .algorithm = "gather"}};
        trial_open(&trials[i], comm, apart);
        rank_ok(slw_group_start(comm));
        rank_ok(trial_call(&trials[i], NULL));
        rank_ok(slw_group_end(comm, NULL));
    }
    rank_ok(slw_group_end(comm, NULL));
    rank_assert(sends[transport->rank] == 1);
    for (size_t i = 0; i < SLW_COUNT_OF(trials); i++) {
        trial_check(&trials[i]);
        trial_close(&trials[i]);
    }
    slw_comm_destroy(comm);
}

static void a_group_of_small_tensors_is_one_message(void **state)
{
    (void)state;
    test_transports(&(test_world){.ranks = 2}, fused, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(bad_arguments_are_named_and_do_no_harm),
                                       cmocka_unit_test(a_rollback_never_reaches_past_the_last_call),
                                       cmocka_unit_test(one_ranks_bad_option_fails_the_constructor_on_all),
                                       cmocka_unit_test(exchanges_do_not_deadlock),
                                       cmocka_unit_test(polling_alone_completes_a_request),
                                       cmocka_unit_test(alternating_sizes_survive_a_late_rank),
                                       cmocka_unit_test(a_group_of_small_tensors_is_one_message)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
