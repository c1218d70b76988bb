/* Runs a function as several ranks, each a process of its own, as NCCL prefers. The parent must not have used
 * CUDA, which does not survive a fork. */
#ifndef TESTS_CUDA_RANKS_H
#define TESTS_CUDA_RANKS_H

#include <stdbool.h>

#include <slimwire/core.h>

SLW_BEGIN_DECLS

typedef struct gpu_rank {
    int rank, ranks;
    const void *context;
    struct gpu_board *board;
} gpu_rank;

typedef void gpu_rank_body(const gpu_rank *self);

/* Fails the test unless `body` returns on every rank.
 * Each starts on a GPU of its own, while there are enough. */
void gpu_run_ranks(int ranks, gpu_rank_body *body, const void *context);

/* Whether it did, and if not, the start of what the ranks printed. */
bool gpu_try_ranks(int ranks, gpu_rank_body *body, const void *context, char *output, size_t capacity);

/* Like gpu_require(), but without using CUDA in this process. */
void gpu_require_for_ranks(void);

void gpu_barrier(const gpu_rank *self);

/* Gives every rank up to 256 bytes of rank 0's. */
void gpu_share(const gpu_rank *self, void *data, size_t size);

SLW_END_DECLS

#endif
