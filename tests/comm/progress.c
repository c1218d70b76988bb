/* Requests move while their program does other things: on a progress thread, or in waits on other
 * communicators. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "core/util.h"
#include "support/ranks.h"

enum { COUNT = 200000 };

static float *filled(size_t count, float value)
{
    float *x = test_alloc(count * sizeof *x);
    for (size_t i = 0; i < count; i++)
        x[i] = value;
    return x;
}

static void expect_and_free(float *x, size_t count, float want)
{
    for (size_t i = 0; i < count; i++)
        if (x[i] != want)
            rank_fail("value %zu is %g, not %g", i, x[i], want);
    free(x);
}

static slw_request *start_sum(slw_comm *comm, float *x, size_t count)
{
    slw_request *request;
    rank_ok(slw_allreduce(x, x, count, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(.request = &request)));
    return request;
}

static void in_each_world(test_world world, void (*body)(slw_comm *, void *))
{
    for (int cannot_poll = 0; cannot_poll < 2; cannot_poll++) {
        world.cannot_poll = cannot_poll;
        test_ranks(&world, body, NULL);
    }
}

/* Rank 0 stays outside the library until its peers have their results, which need every chunk of its own. */
static void stay_away(slw_comm *comm, void *arg)
{
    (void)arg;
    for (int round = 0; round < 3; round++) {
        float *x = filled(COUNT, (float)(1 + slw_comm_rank(comm)));
        slw_request *request = start_sum(comm, x, COUNT);
        if (slw_comm_rank(comm) == 0)
            test_ranks_barrier();
        rank_ok(slw_request_wait(request));
        if (slw_comm_rank(comm) != 0)
            test_ranks_barrier();
        expect_and_free(x, COUNT, 6);
    }
}

static void a_request_moves_while_its_program_is_away(void **state)
{
    (void)state;
    in_each_world((test_world){.ranks = 3, .progress_thread = true, .timeout = 60}, stay_away);
}

static void stay_away_after_a_send(slw_comm *comm, void *arg)
{
    (void)arg;
    int self = slw_comm_rank(comm);
    float *x = filled(COUNT, (float)(1 + self)), *note = filled(1, (float)(7 * !self));
    slw_request *sum = NULL, *send = NULL;
    if (self == 0) {
        sum = start_sum(comm, x, COUNT);
        rank_ok(slw_send(note, 1, SLW_FLOAT32, 1, comm, SLW_CALL(.request = &send)));
    }
    test_ranks_barrier();
    if (self == 1)
        rank_ok(slw_allreduce(x, x, COUNT, SLW_FLOAT32, SLW_SUM, comm, NULL));
    test_ranks_barrier();
    rank_ok(self == 0 ? slw_request_wait(send) : slw_recv(note, 1, SLW_FLOAT32, 0, comm, NULL));
    rank_ok(slw_request_wait(sum));
    expect_and_free(x, COUNT, 3);
    expect_and_free(note, 1, 7);
}

static void a_later_send_does_not_hold_a_request_up(void **state)
{
    (void)state;
    in_each_world((test_world){.ranks = 2, .progress_thread = true, .chunk_bytes = 4096, .timeout = 60},
                  stay_away_after_a_send);
}

/* Requests, tests, blocking calls and exchanges take the queue from the thread and give it back. */
static void mix_calls(slw_comm *comm, void *arg)
{
    (void)arg;
    enum { ROUNDS = 150, SOME = 3000 };
    int self = slw_comm_rank(comm), peer = 1 - self;
    uint64_t random = 1 + (uint64_t)self;
    for (int round = 0; round < ROUNDS; round++) {
        float *a = filled(SOME, (float)(round + self)), *b = filled(SOME, 1), *c = filled(SOME, (float)self);
        float *got = filled(SOME, -1);
        slw_request *sum = start_sum(comm, a, SOME), *receive, *send;
        if (round % 3 == 0)
            rank_ok(slw_allreduce(b, b, SOME, SLW_FLOAT32, SLW_SUM, comm, NULL));
        rank_ok(slw_recv(got, SOME, SLW_FLOAT32, peer, comm, SLW_CALL(.request = &receive)));
        if (test_random(&random) % 2)
            sched_yield();
        rank_ok(slw_send(c, SOME, SLW_FLOAT32, peer, comm, SLW_CALL(.request = &send)));
        int done = 0;
        for (uint64_t tries = test_random(&random) % 4; !done && tries > 0; tries--)
            rank_ok(slw_request_test(sum, &done));
        rank_ok(slw_request_wait(receive));
        rank_ok(slw_request_wait(send));
        rank_ok(slw_request_wait(done ? NULL : sum));
        expect_and_free(a, SOME, (float)(2 * round + 1));
        expect_and_free(b, SOME, round % 3 ? 1 : 2);
        expect_and_free(got, SOME, (float)peer);
        free(c);
    }
}

static void callers_and_the_thread_take_turns(void **state)
{
    (void)state;
    in_each_world((test_world){.ranks = 2, .progress_thread = true, .chunk_bytes = 4096, .timeout = 60},
                  mix_calls);
}

/* Each rank's second communicator comes from a second world, whose threads only lend it. */
static struct {
    test_world world;
    slw_comm *comms[2];
    pthread_barrier_t lent, returned;
} second;

static void lend(slw_comm *comm, void *arg)
{
    (void)arg;
    second.comms[slw_comm_rank(comm)] = comm;
    pthread_barrier_wait(&second.lent);
    pthread_barrier_wait(&second.returned);
}

static void *run_second_world(void *arg)
{
    test_ranks(&second.world, lend, NULL);
    return arg;
}

static void wait_in_opposite_orders(slw_comm *comm, void *arg)
{
    (void)arg;
    pthread_barrier_wait(&second.lent);
    int self = slw_comm_rank(comm);
    slw_comm *comms[] = {comm, second.comms[self]};
    for (int way = 0; way < 3; way++) {
        float *x[] = {filled(COUNT, (float)(1 + self)), filled(COUNT, (float)(10 + self))};
        slw_request *requests[2] = {NULL, NULL};
        for (int k = 0; k < 2; k++)
            if (way < 2 || k != self)
                requests[k] = start_sum(comms[k], x[k], COUNT);
        if (way == 0)
            rank_ok(slw_request_wait(requests[self]));
        for (int done = 0; way == 1 && !done; sched_yield())
            rank_ok(slw_request_test(requests[self], &done));
        if (way == 2)
            rank_ok(slw_allreduce(x[self], x[self], COUNT, SLW_FLOAT32, SLW_SUM, comms[self], NULL));
        rank_ok(slw_request_wait(requests[1 - self]));
        expect_and_free(x[0], COUNT, 3);
        expect_and_free(x[1], COUNT, 21);
    }
    pthread_barrier_wait(&second.returned);
}

static void waiting_on_one_communicator_never_deadlocks_another(void **state)
{
    (void)state;
    static const test_world worlds[] = {
        {.ranks = 2, .timeout = 60, .chunk_bytes = 4096},
        {.ranks = 2, .timeout = 60, .chunk_bytes = 4096, .progress_thread = true},
        {.ranks = 2, .timeout = 60, .chunk_bytes = 4096, .progress_thread = true, .cannot_poll = true},
    };
    for (size_t i = 0; i < SLW_COUNT_OF(worlds); i++) {
        second.world = worlds[i];
        pthread_barrier_init(&second.lent, NULL, 4);
        pthread_barrier_init(&second.returned, NULL, 4);
        pthread_t thread;
        assert_int_equal(pthread_create(&thread, NULL, run_second_world, NULL), 0);
        test_ranks(&worlds[i], wait_in_opposite_orders, NULL);
        pthread_join(thread, NULL);
        pthread_barrier_destroy(&second.lent);
        pthread_barrier_destroy(&second.returned);
    }
}

static void queue_many(slw_comm *comm, void *arg)
{
    (void)arg;
    enum { MANY = 5000 };
    int self = slw_comm_rank(comm);
    float *sums = filled(MANY, 1), *sent = filled(MANY, 0);
    slw_request **requests = (slw_request **)test_alloc(2 * MANY * sizeof(slw_request *));
    for (size_t i = 0; i < MANY; i++)
        requests[i] = start_sum(comm, sums + i, 1);
    for (size_t i = 0; i < MANY; i++) {
        sent[i] = self ? -1 : (float)i;
        const slw_call *call = SLW_CALL(.request = &requests[MANY + i]);
        rank_ok(self ? slw_recv(sent + i, 1, SLW_FLOAT32, 0, comm, call)
                     : slw_send(sent + i, 1, SLW_FLOAT32, 1, comm, call));
    }
    for (size_t i = 2 * MANY; i-- > 0;)
        rank_ok(slw_request_wait(requests[i]));
    for (size_t i = 0; i < MANY; i++)
        rank_assert(sent[i] == (float)i);
    expect_and_free(sums, MANY, 2);
    free(sent);
    free((void *)requests);
}

static void many_requests_keep_their_order(void **state)
{
    (void)state;
    test_ranks(&(test_world){.ranks = 2}, queue_many, NULL);
    test_ranks(&(test_world){.ranks = 2, .progress_thread = true}, queue_many, NULL);
}

/* A transport whose waits, once it is stuck, end only when the test says so. */
static struct {
    slw_transport real;
    atomic_bool is_stuck, is_waiting, is_closed;
} stuck;

static slw_status wait_unless_stuck(void *context, void *transfer, double seconds)
{
    if (!stuck.is_stuck)
        return stuck.real.wait(context, transfer, seconds);
    for (stuck.is_waiting = true; stuck.is_stuck;)
        sched_yield();
    return SLW_OK;
}

static void note_close(void *context, int failed)
{
    (void)context;
    rank_assert(failed);
    stuck.is_closed = true;
}

static void destroy_while_stuck(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_transport ours = *transport;
    if (transport->rank == 0) {
        stuck.real = *transport;
        ours.wait = wait_unless_stuck;
        ours.close = note_close;
    }
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&ours, options, &comm));
    if (transport->rank == 0) {
        slw_feedback *feedback;
        slw_request *request;
        float *x = filled(COUNT, 0.3f);
        x[0] = 100;
        rank_ok(slw_feedback_create(COUNT, NULL, &feedback));
        stuck.is_stuck = true;
        rank_ok(slw_allreduce(x, x, COUNT, SLW_FLOAT32, SLW_SUM, comm,
                              SLW_CALL(.codec = "int4", .feedback = feedback, .request = &request)));
        while (!stuck.is_waiting)
            sched_yield();
        slw_comm_destroy(comm);
        rank_ok(slw_feedback_read(feedback, x, COUNT));
        expect_and_free(x, COUNT, 0);
        slw_feedback_destroy(feedback);
        rank_assert(!stuck.is_closed);
        for (stuck.is_stuck = false; !stuck.is_closed;)
            sched_yield();
    }
    test_ranks_barrier();
    if (transport->rank != 0)
        slw_comm_destroy(comm);
}

static void destroying_does_not_wait_for_a_blocked_thread(void **state)
{
    (void)state;
    test_transports(&(test_world){.ranks = 2, .progress_thread = true, .cannot_poll = true},
                    destroy_while_stuck, NULL);
}

static void disagree(slw_comm *comm, void *arg)
{
    (void)arg;
    float *x = filled(COUNT, 1);
    slw_request *request = start_sum(comm, x, COUNT - (size_t)slw_comm_rank(comm));
    slw_status status = SLW_OK;
    for (int done = 0; !done; sched_yield())
        status = slw_request_test(request, &done);
    rank_fails(status, SLW_ERR_MISMATCH, "199999 float32");
    rank_fails(slw_allreduce(x, x, 1, SLW_FLOAT32, SLW_SUM, comm, NULL), SLW_ERR_MISMATCH, "refuses calls");
    free(x);
}

static void a_failure_on_the_thread_reaches_the_caller(void **state)
{
    (void)state;
    in_each_world((test_world){.ranks = 2, .progress_thread = true}, disagree);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_request_moves_while_its_program_is_away),
        cmocka_unit_test(a_later_send_does_not_hold_a_request_up),
        cmocka_unit_test(callers_and_the_thread_take_turns),
        cmocka_unit_test(waiting_on_one_communicator_never_deadlocks_another),
        cmocka_unit_test(many_requests_keep_their_order),
        cmocka_unit_test(destroying_does_not_wait_for_a_blocked_thread),
        cmocka_unit_test(a_failure_on_the_thread_reaches_the_caller),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
