/* A forked child is refused its parent's communicator, and never reaches its transport. */
#include <sys/wait.h>
#include <unistd.h>

#include "support/ranks.h"

enum { TOUCHED = 99 };

static pid_t parent;
static _Thread_local slw_transport inner;

static void require_parent(void)
{
    if (getpid() != parent)
        _exit(TOUCHED);
}

static slw_status watched_send(void *context, const void *data, size_t size, int peer, int tag,
                               void **transfer)
{
    require_parent();
    return inner.send(context, data, size, peer, tag, transfer);
}

static slw_status watched_wait(void *context, void *transfer, double seconds)
{
    require_parent();
    return inner.wait(context, transfer, seconds);
}

static slw_status watched_test(void *context, void *transfer, int *done)
{
    require_parent();
    return inner.test(context, transfer, done);
}

static void watched_close(void *context, int failed)
{
    require_parent();
    if (inner.close)
        inner.close(context, failed);
}

/* Returns how many calls were not refused. */
static int misuse(slw_comm *comm, slw_request *request)
{
    int done, accepted = 0;
    float value = 1;
    accepted += slw_request_test(request, &done) != SLW_ERR_ARG;
    accepted += slw_request_wait(request) != SLW_ERR_ARG;
    accepted += slw_allreduce(&value, &value, 1, SLW_FLOAT32, SLW_SUM, comm, NULL) != SLW_ERR_ARG;
    accepted += slw_send(&value, 1, SLW_FLOAT32, 1, comm, NULL) != SLW_ERR_ARG;
    accepted += slw_comm_probe(comm, 0.01) != SLW_ERR_ARG;
    slw_group_start(comm);
    accepted += slw_group_end(comm, NULL) != SLW_ERR_ARG;
    slw_comm_destroy(comm);
    return accepted;
}

static void fork_during_a_request(const slw_transport *transport, const slw_comm_options *options, void *arg)
{
    (void)arg;
    slw_transport watched = inner = *transport;
    watched.send = watched_send;
    watched.wait = watched_wait;
    watched.test = watched_test;
    watched.close = watched_close;
    slw_comm *comm;
    rank_ok(slw_comm_from_transport(&watched, options, &comm));

    /* Rank 1 joins only after the child has ended. */
    float value = 1 + (float)transport->rank;
    slw_request *request;
    if (transport->rank == 1)
        test_ranks_barrier();
    rank_ok(slw_allreduce(&value, &value, 1, SLW_FLOAT32, SLW_SUM, comm, SLW_CALL(.request = &request)));
    if (transport->rank == 0) {
        pid_t child = fork();
        if (child == 0)
            _exit(misuse(comm, request));
        int status = -1;
        rank_assert(waitpid(child, &status, 0) == child && status == 0);
        test_ranks_barrier();
    }
    rank_ok(slw_request_wait(request));
    rank_assert(value == 3);
    test_ranks_barrier();
    slw_comm_destroy(comm);
}

static void a_child_leaves_the_communicator_alone(void **state)
{
    (void)state;
    parent = getpid();
    test_transports(&(test_world){.ranks = 2}, fork_during_a_request, NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_child_leaves_the_communicator_alone)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
