/* Run by netlab.sh. With every collective under way, the last rank runs a command that does some harm. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/mpi.h>

#include "comm/trial.h"

enum { RANKS = 3, VICTIM = RANKS - 1, MOST_CALLS = 16, COUNT = 120000 };

/* An all-reduce that the victim joins only after the harm, so that not every call can have finished by then.
 */
enum { LATE_CALL = 1 };

static const int node_of[RANKS] = {0, 1, 2};

static int rank, calls;
static test_trial trials[MOST_CALLS];
static slw_request *requests[MOST_CALLS];

static slw_comm *connect_over(MPI_Comm mpi, double timeout)
{
    slw_profile *typical;
    slw_comm *comm;
    rank_ok(slw_profile_create(&typical));
    MPI_Barrier(mpi);
    rank_ok(slw_comm_from_mpi(
        mpi, SLW_COMM_OPTIONS(.timeout_seconds = timeout, .profile = typical, .chunk_bytes = 4096), &comm));
    slw_profile_destroy(typical);
    return comm;
}

/* Each call has a communicator of its own, and starts from a residual. */
static void prepare(double timeout)
{
    for (slw_collective collective = SLW_ALLREDUCE; collective <= SLW_SENDRECV; collective++)
        for (const char *const *algorithm = trial_algorithms(collective); *algorithm; algorithm++) {
            test_trial *trial = &trials[calls++];
            *trial = (test_trial){
                {collective, .count = COUNT, .target = VICTIM, .codec = "int8", .algorithm = *algorithm},
                .has_feedback = true};
            trial_open(trial, connect_over(MPI_COMM_WORLD, timeout), node_of);
            rank_ok(trial_call(trial, NULL));
            trial_check(trial);
        }
}

static int finish(void)
{
    slw_status results[MOST_CALLS] = {0};
    for (int pending = 1; pending > 0;) {
        pending = 0;
        for (int i = 0, done; i < calls; i++) {
            if (!requests[i])
                continue;
            results[i] = slw_request_test(requests[i], &done);
            if (results[i] != SLW_OK && results[i] != SLW_ERR_TRANSPORT)
                rank_fails(results[i], SLW_ERR_TIMEOUT, "waiting for rank");
            requests[i] = done ? NULL : requests[i];
            pending += !done;
        }
    }
    int failures = 0;
    for (int i = 0; i < calls; i++) {
        if (results[i] == SLW_OK)
            trial_check(&trials[i]);
        else
            trial_check_residual(&trials[i]);
        failures += results[i] != SLW_OK;
        slw_comm_destroy(trials[i].comm);
    }
    return failures;
}

int main(int argc, char **argv)
{
    rank_assert(argc == 3);
    bool is_fatal = strcmp(argv[1], "fatal") == 0;
    MPI_Comm survivors;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, is_fatal && rank == VICTIM, rank, &survivors);
    prepare(is_fatal ? 3 : 60);

    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 0; i < calls; i++)
        if (rank != VICTIM || i != LATE_CALL)
            rank_ok(trial_call(&trials[i], &requests[i]));
    for (int turn = 0; rank == VICTIM && turn < calls; turn++) {
        int done;
        rank_ok(slw_request_test(requests[turn], &done));
        requests[turn] = done ? NULL : requests[turn];
    }
    if (rank == VICTIM) {
        rank_assert(system(argv[2]) == 0); // NOLINT(cert-env33-c)
        rank_ok(trial_call(&trials[LATE_CALL], &requests[LATE_CALL]));
    }
    int failures = finish();
    rank_assert(is_fatal ? failures > 0 : failures == 0);

    /* The first call is an all-reduce, whose residual does not depend on the number of ranks. */
    test_trial *next = &trials[0];
    next->comm = connect_over(survivors, 60);
    next->call.ranks = slw_comm_ranks(next->comm);
    /* It may have succeeded on some ranks alone, so each knows best what its own residual must be. */
    for (int peer = 0; peer < next->call.ranks; peer++)
        MPI_Bcast(next->call.residuals[peer], COUNT, MPI_DOUBLE, peer, survivors);
    rank_ok(trial_call(next, NULL));
    trial_check(next);
    MPI_Barrier(survivors);
    if (rank == 0)
        printf("passed: %d of %d calls gave an error, and the rest the right result\n", failures, calls);
    fflush(stdout);
    return MPI_Finalize();
}
