/* Forked ranks, each with a communicator on a GPU and, to compare it with, one on the host. */
#ifndef TESTS_CUDA_COMM_WORLD_H
#define TESTS_CUDA_COMM_WORLD_H

#include <slimwire/cuda.h>

#include "cuda/comm/sockets.h"
#include "cuda/gpu.h"
#include "cuda/ranks.h"
#include "support/ranks.h"

typedef enum gpu_way {
    GPU_UNIQUE_ID,
    GPU_BORROWED, /* On a blocking communicator of the test's own. */
    GPU_ATTACHED, /* NCCL beside a host transport. */
    GPU_STAGED,
    GPU_NOT_YET, /* Only the host transport. */
} gpu_way;

typedef struct gpu_world {
    int ranks;
    gpu_way way;
    int node_of[SOCKETS_MOST_RANKS];
    size_t chunk_bytes;
    const char *profile; /* As JSON. NULL means links of 1 Gbit/s, and "" means measuring. */
    bool checks;
    const void *arg;
} gpu_world;

typedef struct gpu_member {
    const gpu_world *world;
    const gpu_rank *process;
    int rank, ranks;
    slw_comm *comm, *host; /* A body that destroys `comm` sets it to NULL. */
    struct ncclComm *borrowed;
    cudaStream_t stream;
} gpu_member;

typedef void gpu_member_body(gpu_member *self);

/* As gpu_run_ranks() and gpu_try_ranks(). */
void gpu_run_world(const gpu_world *world, gpu_member_body *body);
bool gpu_try_world(const gpu_world *world, gpu_member_body *body, char *output, size_t capacity);

/* Shortens the timeout from here on, so that setting up never has to meet it. */
void gpu_set_timeout(const gpu_member *self, double seconds);

#endif
