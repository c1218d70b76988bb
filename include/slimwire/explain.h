/** @file
 *  What a call would cost on a cluster, and why one way of making it wins.
 *
 *  A communicator chooses a codec, a plan and a chunk size by running the candidates on simulated time.
 *  slw_explain() makes the same choice with no communicator, for any profile and number of ranks, so it can
 *  answer for a cluster that you only plan. `slimwire explain` prints its result. */
#ifndef SLIMWIRE_EXPLAIN_H
#define SLIMWIRE_EXPLAIN_H

#include <slimwire/link.h>

SLW_BEGIN_DECLS

typedef enum slw_collective {
    SLW_ALLREDUCE = 0,
    SLW_REDUCE_SCATTER = 1,
    SLW_ALLGATHER = 2,
    SLW_ALLTOALL = 3,
    SLW_BROADCAST = 4, /**< From the first rank. */
    SLW_SENDRECV = 5   /**< From the first rank to the last. */
} slw_collective;

/** "allreduce", "reduce_scatter", "allgather", "alltoall", "broadcast", "sendrecv" or "unknown". */
SLW_API const char *slw_collective_name(slw_collective collective);

/** The reverse of slw_collective_name(). Letter case, '-' and '_' do not matter. */
SLW_API slw_status slw_collective_parse(const char *name, slw_collective *collective);

/** A call, and the shape of the cluster that makes it. */
typedef struct slw_query {
    size_t struct_size;
    slw_collective collective SLW_ZERO;
    size_t count SLW_ZERO; /**< As the collective's own function takes it. */
    slw_dtype dtype SLW_ZERO;
    slw_op op SLW_ZERO;
    int nodes SLW_ZERO;          /**< 0 means 1. */
    int ranks_per_node SLW_ZERO; /**< 0 means 1. There may be 2^20 ranks in all. */
    const char *codec SLW_ZERO;  /**< This and the next two are as in slw_call. */
    const char *algorithm SLW_ZERO;
    const char *intra_codec SLW_ZERO;
    int feedback SLW_ZERO;       /**< Whether the call has error feedback. */
    int on_device SLW_ZERO;      /**< Whether its buffers are on GPUs, joined by NCCL. */
    size_t token_width SLW_ZERO; /**< As in slw_call. */
} slw_query;

#define SLW_QUERY(...) SLW_OPTIONS(slw_query, __VA_ARGS__)

/** Is shown one way to make a call. `report` is valid until it returns.
 *
 *  No value of an average or a copy errs by more than `error_bound` times the largest input magnitude in its
 *  block; for a sum, multiply by the ranks. The rounding of fp32 sums and to the output type comes on top. */
typedef void (*slw_candidate_visitor)(void *context, const slw_report *report, double error_bound,
                                      int chosen);

/** Prices every codec and algorithm that `query` allows, as a communicator with this profile would.
 *
 *  @param chosen NULL, or gets the winner, whose price is `predicted_seconds`.
 *  @param visit NULL, or is called for each candidate, in the order of the codec list. */
SLW_API slw_status slw_explain(const slw_profile *profile, const slw_query *query, slw_report *chosen,
                               slw_candidate_visitor visit, void *context);

SLW_END_DECLS

#endif
