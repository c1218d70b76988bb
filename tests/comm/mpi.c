/* The transport over MPI: random calls, other communicators, and errors that MPI_Finalize must outlive. */
#include <stdio.h>

#include <slimwire/mpi.h>

#include "comm/trial.h"

static int rank, ranks, frees;

int MPI_Comm_free(MPI_Comm *comm)
{
    frees++;
    return PMPI_Comm_free(comm);
}

static slw_comm *connect_over(MPI_Comm mpi, double timeout, int node_of[ORACLE_MAX_RANKS])
{
    int self;
    char node[16];
    MPI_Comm_rank(mpi, &self);
    snprintf(node, sizeof node, "%d", self / 2);
    for (int i = 0; node_of && i < ORACLE_MAX_RANKS; i++)
        node_of[i] = i / 2;
    slw_profile *typical;
    slw_comm *comm;
    rank_ok(slw_profile_create(&typical));
    MPI_Barrier(mpi);
    rank_ok(slw_comm_from_mpi(
        mpi, SLW_COMM_OPTIONS(.timeout_seconds = timeout, .profile = typical, .node_name = node), &comm));
    slw_profile_destroy(typical);
    return comm;
}

static void random_calls(MPI_Comm mpi)
{
    /* The caller's own receive, for any message, must get none of the library's. */
    int node_of[ORACLE_MAX_RANKS], self, mail = -1;
    MPI_Request mailbox;
    MPI_Comm_rank(mpi, &self);
    MPI_Irecv(&mail, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, mpi, &mailbox);
    slw_comm *comm = connect_over(mpi, 0, node_of);
    rank_assert(slw_comm_rank(comm) == self);
    trial_run_random(comm, node_of, 1, ranks > 8 ? 20 : 60, 2000);
    trial_run_random(comm, node_of, 2, 4, ranks > 8 ? 20000 : 150000);
    slw_comm_destroy(comm);
    MPI_Send(&self, 1, MPI_INT, self, 0, mpi);
    MPI_Wait(&mailbox, MPI_STATUS_IGNORE);
    rank_assert(mail == self);
}

static void fail_with(slw_status status, const char *words, double timeout, size_t last_ranks_count)
{
    slw_comm *comm = connect_over(MPI_COMM_WORLD, timeout, NULL);
    bool is_last = rank == ranks - 1;
    test_trial trial = {.call = {.count = is_last ? last_ranks_count : 100000, .codec = "bfloat16"},
                        .has_feedback = true};
    trial_open(&trial, comm, NULL);
    if (!is_last || last_ranks_count > 0)
        rank_fails(trial_call(&trial, NULL), status, words);
    trial_check_residual(&trial);
    trial_close(&trial);
    slw_comm_destroy(comm);
}

/* The last rank destroys a communicator on which rank 0 has given up.
 * MPI may give its identity to the next. */
static void leave_messages_unread(void)
{
    slw_comm *comm = connect_over(MPI_COMM_WORLD, 0, NULL);
    slw_request *request;
    if (rank == 0)
        rank_ok(slw_send(&rank, 1, SLW_INT32, ranks - 1, comm, SLW_CALL(.request = &request)));
    MPI_Barrier(MPI_COMM_WORLD);
    int frees_before = frees;
    slw_comm_destroy(comm);
    rank_assert(frees - frees_before == (rank != 0 && rank != ranks - 1));
}

int main(int argc, char **argv)
{
    slw_comm *comm;
    rank_fails(slw_comm_from_mpi(MPI_COMM_WORLD, NULL, &comm), SLW_ERR_ARG, "MPI_Init");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    rank_fails(slw_comm_from_mpi(MPI_COMM_NULL, NULL, &comm), SLW_ERR_ARG, "MPI_COMM_NULL");

    random_calls(MPI_COMM_WORLD);
    if (ranks > 1) {
        char words[64];
        snprintf(words, sizeof words, "waiting for rank %d", ranks - 1);
        fail_with(SLW_ERR_MISMATCH, "of 7 float32", 0, 7);
        fail_with(SLW_ERR_TIMEOUT, words, 2, 0);
        leave_messages_unread();
    }

    MPI_Comm reversed_half;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &reversed_half);
    random_calls(reversed_half);
    MPI_Comm_free(&reversed_half);
    return MPI_Finalize();
}
