/* A stand-in for NCCL, with which one GPU can time all the work that one rank of a larger job does.
 *
 * It takes the place of cuda/executor/nccl.c. A communicator from slw_comm_from_unique_id() must be rank 0,
 * and has no real peers, so the results of its calls mean nothing. */
#ifndef SLW_BENCH_GPU_CALL_FREE_LINK_H
#define SLW_BENCH_GPU_CALL_FREE_LINK_H

#include <slimwire/core.h>

/* The link starts by echoing: whatever is received is a copy of what this rank sends. Setting a communicator
 * up needs that, and it fills the receive buffers with real payloads. A free link moves nothing, and so takes
 * no time. */
SLW_API void free_link_set_free(int is_free);

/* How many NCCL groups the link has been given. */
uint64_t free_link_groups(void);

#endif
