/* An algorithm turns a chunk of a job into steps. Adding one is a file here and a row in algorithm.c. */
#ifndef SLW_COMM_PLAN_ALGORITHM_H
#define SLW_COMM_PLAN_ALGORITHM_H

#include "comm/plan/plan.h"

/* What the pipeline and the link model must know of a plan, the same on every rank. */
typedef struct slw_outline {
    int stages;
    int shards;          /* The parts that an all-reduce or a broadcast cuts its tensor into. */
    int roundings;       /* The most times that a value is encoded, not counting the intra codec. */
    size_t pieces;       /* Roughly how many payloads a chunk puts in the arena. */
    size_t intra_pieces; /* The same for the additional payloads in the intra codec. */
    bool is_mesh;        /* Most ranks talk to most others, so that greeting them all costs little. */
    bool hears_from_all; /* No rank finishes a chunk until it has heard, directly or not, from every other. */
    bool is_lopsided;    /* Only one rank of a node uses its NIC, instead of all sharing it equally. */
    bool ends_in_allgather; /* In the last exchange, each rank sends the same payloads to all. */
} slw_outline;

struct slw_algorithm {
    const char *name;
    /* If set, "direct" is used for the collectives that it has no plan for, since they need only one
     * exchange. */
    bool is_flat;
    bool has_partial_sums; /* Some payloads are sums of several ranks' terms, to which more are added. */
    bool has_levels;       /* It sums within nodes, in the intra codec, before it sums between them. */
    int fewest_ranks;      /* With fewer ranks than this, it is equivalent to a simpler algorithm. */
    struct {
        void (*build)(slw_plan *plan); /* NULL where the algorithm has no plan for the collective. */
        slw_outline (*outline)(const slw_layout *layout);
    } plans[SLW_SENDRECV + 1];
};

extern const slw_algorithm slw_algorithm_direct, slw_algorithm_gather, slw_algorithm_twoshot,
    slw_algorithm_hierarchical, slw_algorithm_tree;

enum { SLW_ALGORITHM_COUNT = 5 };

/* All of them, simplest first, and then NULL. */
extern const slw_algorithm *const slw_algorithms[SLW_ALGORITHM_COUNT + 1];

/* Gives NULL for no name or "auto". */
slw_status slw_algorithm_find(const char *name, slw_collective collective, const slw_algorithm **algorithm);

static inline slw_outline slw_job_outline(const slw_job *job, const slw_layout *layout)
{
    return job->choice.algorithm->plans[job->shape.collective].outline(layout);
}

/* The reduce-scatter and all-gather halves of "twoshot". The first leaves the sum of this rank's shard
 * pending, for the caller to encode or store. */
void slw_plan_collect_shard(slw_plan *plan);
void slw_plan_share_shard(slw_plan *plan, int payload);

#endif
