/* One call on one rank, with seeded inputs, checked against the oracle. Every rank makes the same trials. */
#ifndef TESTS_COMM_TRIAL_H
#define TESTS_COMM_TRIAL_H

#include "comm/oracle.h"
#include "support/ranks.h"

/* Bytes on each side of a buffer, which no call may touch. */
enum { TRIAL_GUARD = 64 };

typedef struct test_trial {
    oracle_call call; /* The codec may be a list, and the algorithm NULL. */
    bool in_place, has_feedback;
    size_t misalignment; /* In bytes. */
    uint64_t seed;

    slw_comm *comm;
    slw_feedback *feedback;
    slw_report report;
    char *blocks[2], *send, *recv;
    size_t block_sizes[2];
} test_trial;

/* The algorithms that have a plan of their own for a collective. Then NULL. */
const char *const *trial_algorithms(slw_collective collective);

/* Any valid call. */
test_trial trial_random(uint64_t *state, int ranks, size_t largest_count);

/* Gives the trial its memory and feedback. It must not move afterwards. */
void trial_open(test_trial *trial, slw_comm *comm, const int *node_of);

/* Makes the call on new inputs. */
slw_status trial_call(test_trial *trial, slw_request **request);

/* The two halves of that. */
void trial_draw(test_trial *trial);
slw_status trial_issue(test_trial *trial, void *stream, slw_request **request);

/* Ends the test unless the output, the residual and the memory around them are as they must be. */
void trial_check(test_trial *trial);

/* The same for the residual alone, as the last trial_check() left it. */
void trial_check_residual(const test_trial *trial);

void trial_close(test_trial *trial);

/* Runs `calls` random calls: blocking, with requests in flight and in groups. */
void trial_run_random(slw_comm *comm, const int *node_of, uint64_t seed, int calls, size_t largest_count);

#endif
