/* One rank's side of an slw_alltoallv(), whose result is worked out without a communicator. */
#ifndef TESTS_COMM_EXCHANGE_H
#define TESTS_COMM_EXCHANGE_H

#include "support/ranks.h"

enum { EXCHANGE_MOST_RANKS = 20, EXCHANGE_TOKEN = 64 };

typedef struct test_exchange {
    int rank, ranks;
    uint64_t seed;
    size_t send_counts[EXCHANGE_MOST_RANKS], recv_counts[EXCHANGE_MOST_RANKS], sent, received;
    float *send, *recv;
} test_exchange;

/* The same seed on every rank gives counts that agree, of up to `tokens` tokens. A third of them are 0, and
 * under an odd seed so are all of rank 0's. */
test_exchange exchange_open(int rank, int ranks, uint64_t seed, size_t tokens);

/* Checks `recv` after a call with "none", "bfloat16" or "int8:block=64", and frees the buffers. */
void exchange_close(test_exchange *exchange, const char *codec);

#endif
