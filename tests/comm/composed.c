/* The barrier, and the all-to-all with a count for each rank. */
#include <math.h>
#include <stdatomic.h>
#include <string.h>

#include "comm/exchange.h"

static const char *const codecs[] = {"none", "bfloat16", "int8:block=64"};

static test_exchange open_on(const slw_comm *comm, uint64_t seed, size_t tokens)
{
    return exchange_open(slw_comm_rank(comm), slw_comm_ranks(comm), seed, tokens);
}

static slw_status issue(test_exchange *exchange, slw_comm *comm, const slw_call *call)
{
    return slw_alltoallv(exchange->send, exchange->send_counts, exchange->recv, exchange->recv_counts,
                         SLW_FLOAT32, comm, call);
}

/* Some ranks block while others have two requests under way. */
static void exchanging(slw_comm *comm, void *arg)
{
    (void)arg;
    for (uint64_t round = 0; round < (slw_comm_ranks(comm) > 8 ? 2 : 12); round++) {
        const char *codec = codecs[round % 3];
        bool blocks = round < 6 ? round < 3 : slw_comm_rank(comm) % 2;
        test_exchange exchanges[2];
        slw_request *requests[2] = {0};
        for (size_t i = 0; i < 2; i++) {
            exchanges[i] = open_on(comm, 2 * round + i, slw_comm_ranks(comm) > 8 ? 2 : 90);
            rank_ok(issue(&exchanges[i], comm,
                          SLW_CALL(.codec = codec, .request = blocks ? NULL : &requests[i])));
        }
        for (size_t i = 2; i-- > 0;) {
            rank_ok(slw_request_wait(requests[i]));
            exchange_close(&exchanges[i], codec);
        }
    }
}

static void every_part_arrives_and_a_ranks_own_is_exact(void **state)
{
    (void)state;
    const test_world worlds[] = {{.ranks = 1},
                                 {.ranks = 2},
                                 {.ranks = 4, .per_node = 2, .chunk_bytes = 4096},
                                 {.ranks = 5, .chunk_bytes = 4096, .cannot_poll = true},
                                 {.ranks = 3, .progress_thread = true},
                                 {.ranks = 3, .cannot_poll = true, .progress_thread = true},
                                 {.ranks = 18}};
    for (size_t i = 0; i < sizeof worlds / sizeof *worlds; i++)
        test_ranks(&worlds[i], exchanging, NULL);
}

/* Rank 0 records its sends first, and rank 1 receives outside the group. Neither may be taken for a part. */
static void grouping(slw_comm *comm, void *arg)
{
    int self = slw_comm_rank(comm);
    test_exchange first = open_on(comm, 2, 3), second = open_on(comm, 3, 3);
    float one = 1, sum = 0, note = self == 0 ? 7 : 0, echo = 0;
    slw_request *request = NULL;
    rank_ok(slw_group_start(comm));
    if (self == 0) {
        rank_ok(slw_send(&note, 1, SLW_FLOAT32, 1, comm, NULL));
        rank_ok(slw_send(&note, 1, SLW_FLOAT32, 0, comm, NULL));
    }
    rank_ok(issue(&first, comm, SLW_CALL(.codec = "bfloat16")));
    rank_ok(slw_allreduce(&one, &sum, 1, SLW_FLOAT32, SLW_SUM, comm, NULL));
    rank_ok(slw_barrier(comm, NULL));
    rank_ok(issue(&second, comm, NULL));
    if (self == 0)
        rank_ok(slw_recv(&echo, 1, SLW_FLOAT32, 0, comm, NULL));
    rank_assert(sum == 0);
    rank_ok(slw_group_end(comm, arg ? &request : NULL));
    rank_ok(slw_request_wait(request));
    if (self == 1)
        rank_ok(slw_recv(&echo, 1, SLW_FLOAT32, 0, comm, NULL));
    rank_assert(sum == 3 && echo == (self < 2 ? 7 : 0));
    exchange_close(&first, "bfloat16");
    exchange_close(&second, "none");
}

static void they_share_a_group_with_other_calls(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3}, grouping, NULL);
    test_ranks(&(test_world){.ranks = 3}, grouping, "as a request");
}

/* A token of 96 values is one block, of 96 bytes and a scale of 4. Blocks of 64 would span two tokens. */
static void reporting(slw_comm *comm, void *arg)
{
    (void)arg;
    static const size_t counts[3][3] = {{96, 192, 288}, {0, 96, 96}, {288, 0, 0}};
    int self = slw_comm_rank(comm);
    size_t recv_counts[3] = {counts[0][self], counts[1][self], counts[2][self]};
    float send[576], recv[384];
    for (size_t i = 0; i < 576; i++)
        send[i] = i / 96 % 2 ? 127.f / 1024 : 127;
    slw_report report = SLW_REPORT_INIT;
    rank_ok(slw_alltoallv(send, counts[self], recv, recv_counts, SLW_FLOAT32, comm,
                          SLW_CALL(.codec = "int8", .token_width = 96, .report = &report)));
    for (size_t i = 0; self == 1 && i < 192; i++)
        rank_assert(recv[i] == send[96 + i]);
    rank_assert(strcmp(report.codec, "int8:block=96") == 0 && report.predicted_seconds > 0);
    const size_t wire_bytes[] = {208 + 304, 112, 304} /* Each part is padded to 16 bytes. */;
    rank_assert(report.wire_bytes == wire_bytes[self]);

    slw_codec_info info = {.struct_size = sizeof info};
    rank_ok(slw_codec_inspect(report.codec, &info));
    double encoded_share = (const double[]){3. / 4, 2. / 3, 1}[self];
    rank_assert(fabs(report.expected_error / (info.expected_error * sqrt(encoded_share)) - 1) < 0.01);
}

static void tokens_stay_apart_and_the_report_adds_up_the_parts(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 3}, reporting, NULL);
}

static const struct disagreement {
    size_t sent, expected;
    const char *codec, *words;
} disagreements[] = {
    {64, 128, "none", "rank 1 sends rank 2 64 float32 with none, but rank 2 expects 128 float32"},
    {0, 64, "none", "sends rank 2 0 float32 with none, but rank 2 expects 64 float32"},
    {20000, 0, "none", "sends rank 2 20000 float32 with none, but rank 2 expects 0 float32"},
    {64, 64, "bfloat16", "with bfloat16"},
};

/* Only ranks 1 and 2 disagree. The other parts are too long to travel with a greeting. */
static slw_status disagree(slw_comm *comm, const struct disagreement *how, slw_request **request)
{
    static const float send[4 * 20000];
    static float recv[4][4 * 20000];
    int self = slw_comm_rank(comm);
    size_t send_counts[] = {20000, 20000, 20000, 20000}, recv_counts[] = {20000, 20000, 20000, 20000};
    if (self == 1)
        send_counts[2] = how->sent;
    if (self == 2)
        recv_counts[1] = how->expected;
    return slw_alltoallv(send, send_counts, recv[self], recv_counts, SLW_FLOAT32, comm,
                         SLW_CALL(.codec = self == 1 ? how->codec : "none", .request = request));
}

static void disagreeing(slw_comm *comm, void *arg)
{
    rank_fails(disagree(comm, arg, NULL), SLW_ERR_MISMATCH, ((const struct disagreement *)arg)->words);
    rank_fails(slw_barrier(comm, NULL), SLW_ERR_MISMATCH, "refuses calls");
}

static void every_rank_learns_of_counts_that_disagree(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof disagreements / sizeof *disagreements; i++)
        test_ranks(&(test_world){.ranks = 4, .cannot_poll = i % 2}, disagreeing, (void *)&disagreements[i]);
}

/* In every other case, rank 0 blocks. Rank 1's codec applies to all its parts. */
static void disagreeing_in_requests(slw_comm *comm, void *arg)
{
    const struct disagreement *how = arg;
    slw_request *request = NULL;
    bool blocks = slw_comm_rank(comm) == 0 && (how - disagreements) % 2 == 1;
    slw_status status = disagree(comm, how, blocks ? NULL : &request);
    rank_fails(status == SLW_OK ? slw_request_wait(request) : status, SLW_ERR_MISMATCH,
               strcmp(how->codec, "none") == 0 ? "what rank 1 sends rank 2 differs" : "on several parts");
    rank_fails(slw_barrier(comm, NULL), SLW_ERR_MISMATCH, "refuses calls");
}

static void so_it_does_in_a_request(void **state)
{
    (void)state;
    for (size_t i = 0; i < sizeof disagreements / sizeof *disagreements; i++)
        test_ranks(&(test_world){.ranks = 4}, disagreeing_in_requests, (void *)&disagreements[i]);
}

static void refusing(slw_comm *comm, void *arg)
{
    (void)arg;
    float values[8] = {0}, *out = values + 4;
    const size_t twos[] = {2, 2}, ones[] = {1, 1}, huge[] = {SIZE_MAX, 2};
    slw_feedback *feedback;
    slw_request *request;
    rank_ok(slw_feedback_create(4, NULL, &feedback));
    rank_fails(slw_alltoallv(values, NULL, out, twos, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "are NULL");
    rank_fails(slw_alltoallv(NULL, twos, out, twos, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "add up to 4");
    rank_fails(slw_alltoallv(values, huge, out, huge, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "2^48");
    rank_fails(slw_alltoallv(values, twos, out, ones, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "itself 2");
    rank_fails(slw_alltoallv(values, twos, out - 1, twos, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "overlap");
    rank_fails(slw_alltoallv(values, twos, out, twos, SLW_INT32, comm, SLW_CALL(.codec = "int8")),
               SLW_ERR_ARG, "lossy");
    rank_fails(slw_alltoallv(values, twos, out, twos, SLW_FLOAT32, comm, SLW_CALL(.token_width = 4)),
               SLW_ERR_ARG, "whole number of tokens");
    rank_fails(slw_alltoallv(values, twos, out, twos, SLW_FLOAT32, comm, SLW_CALL(.feedback = feedback)),
               SLW_ERR_ARG, "no feedback");
    slw_feedback_destroy(feedback);
    rank_fails(slw_barrier(NULL, NULL), SLW_ERR_ARG, "NULL");
    rank_ok(slw_group_start(comm));
    rank_ok(slw_alltoallv(values, twos, out, twos, SLW_FLOAT32, comm, NULL));
    rank_fails(slw_barrier(comm, &request), SLW_ERR_ARG, "no request of its own");
    rank_fails(slw_group_end(comm, NULL), SLW_ERR_ARG, "no request of its own");
    rank_ok(slw_alltoallv(NULL, (size_t[2]){0}, NULL, (size_t[2]){0}, SLW_FLOAT32, comm, NULL));

    if (slw_comm_rank(comm) == 0)
        rank_fails(slw_alltoallv(values, twos, out, ones, SLW_FLOAT32, comm, NULL), SLW_ERR_ARG, "itself 2");
    rank_fails(slw_alltoallv(values, twos, out, twos, SLW_FLOAT32, comm, NULL), SLW_ERR_MISMATCH,
               "refused a call");
}

static void bad_arguments_are_refused_and_counted(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, refusing, NULL);
}

static void meeting(slw_comm *comm, void *arg)
{
    atomic_int *arrivals = arg;
    int ranks = slw_comm_ranks(comm), done = 0;
    for (int round = 1; round <= 10; round++) {
        atomic_fetch_add(arrivals, 1);
        rank_ok(slw_barrier(comm, NULL));
        rank_assert(atomic_load(arrivals) >= round * ranks);
    }
    /* The last rank holds back until the others have seen their requests unfinished. */
    slw_request *request = NULL;
    bool is_last = slw_comm_rank(comm) == ranks - 1;
    if (!is_last)
        rank_ok(slw_barrier(comm, &request));
    for (int i = 0; i < 50 && !is_last; i++) {
        rank_ok(slw_request_test(request, &done));
        rank_assert(!done);
    }
    test_ranks_barrier();
    rank_ok(is_last ? slw_barrier(comm, NULL) : slw_request_wait(request));
}

static void no_rank_leaves_a_barrier_before_all_have_come(void **state)
{
    (void)state;
    for (int ranks = 1; ranks < 20; ranks += 6) {
        atomic_int arrivals = 0;
        test_ranks(&(test_world){.ranks = ranks}, meeting, &arrivals);
    }
}

static void mistaking(slw_comm *comm, void *arg)
{
    uint8_t byte = 0;
    bool is_first = slw_comm_rank(comm) == 0;
    if (arg)
        rank_fails(slw_broadcast(&byte, &byte, 1, SLW_UINT8, 0, comm,
                                 SLW_CALL(.element_type = is_first ? "bool" : "int8")),
                   SLW_ERR_MISMATCH, "(for bool)");
    else
        rank_fails(is_first ? slw_barrier(comm, NULL)
                            : slw_allreduce(&byte, &byte, 1, SLW_UINT8, SLW_SUM, comm, NULL),
                   SLW_ERR_MISMATCH, "(for a barrier)");
}

static void calls_that_move_the_same_bytes_are_told_apart(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, mistaking, NULL);
    test_ranks(&(test_world){.ranks = 2}, mistaking, "types");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_part_arrives_and_a_ranks_own_is_exact),
                                       cmocka_unit_test(they_share_a_group_with_other_calls),
                                       cmocka_unit_test(tokens_stay_apart_and_the_report_adds_up_the_parts),
                                       cmocka_unit_test(every_rank_learns_of_counts_that_disagree),
                                       cmocka_unit_test(so_it_does_in_a_request),
                                       cmocka_unit_test(bad_arguments_are_refused_and_counted),
                                       cmocka_unit_test(no_rank_leaves_a_barrier_before_all_have_come),
                                       cmocka_unit_test(calls_that_move_the_same_bytes_are_told_apart)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
