/* Reduces up a tree of radix 4, and broadcasts down it: log2(ranks) exchanges, for small messages on many
 * ranks.
 *
 * A rank's *place* is its offset from the root. At the level with stride s, a place that is a multiple of 4s
 * is the parent of the places s, 2s and 3s after it. */
#include "comm/plan/algorithm.h"

enum { RADIX = 4 };

static int levels(const slw_layout *layout)
{
    int count = 0;
    for (int span = 1; span < layout->ranks; span *= RADIX)
        count++;
    return count;
}

/* Passes the root's payload down the tree, and decodes it on every rank. */
static void spread(slw_plan *plan, int root, int payload, slw_range piece)
{
    int ranks = plan->layout->ranks, place = (plan->self - root + ranks) % ranks;
    for (int level = levels(plan->layout) - 1; level >= 0; level--) {
        int stride = 1 << (2 * level), parent = place - place % (RADIX * stride);
        for (int i = RADIX - 1; place == parent && i > 0; i--)
            if (place + i * stride < ranks)
                slw_plan_send(plan, (root + place + i * stride) % ranks, payload);
        slw_plan_next_stage(plan);
        if (place != parent && place % stride == 0)
            payload = slw_plan_recv(plan, (root + parent) % ranks, piece, &plan->job->choice.codec);
    }
    if (ranks == 1)
        slw_plan_next_stage(plan);
    slw_plan_decode(plan, payload, piece);
}

static int subtree_divisor(const slw_plan *plan, int place, int stride)
{
    int after = plan->layout->ranks - place;
    return slw_plan_partial_divisor(plan, after < stride ? after : stride);
}

static void allreduce(slw_plan *plan)
{
    const slw_choice *choice = &plan->job->choice;
    int ranks = plan->layout->ranks, self = plan->self;
    slw_range piece = slw_plan_piece(plan, 0);
    slw_plan_add(plan, SLW_TENSOR, 1);
    for (int stride = 1; stride < ranks; stride *= RADIX) {
        int parent = self - self % (RADIX * stride);
        if (self != parent && self % stride == 0)
            slw_plan_send(
                plan, parent,
                slw_plan_encode(plan, piece, subtree_divisor(plan, self, stride), &choice->partial));
        slw_plan_next_stage(plan);
        for (int child = self + stride; self == parent && child < self + RADIX * stride && child < ranks;
             child += stride)
            slw_plan_add(plan, slw_plan_recv(plan, child, piece, &choice->partial),
                         subtree_divisor(plan, child, stride));
    }
    spread(plan, 0,
           self == 0 ? slw_plan_encode(plan, piece, slw_plan_divisor(plan), &choice->codec) : SLW_TENSOR,
           piece);
}

static void broadcast(slw_plan *plan)
{
    int root = plan->job->shape.root;
    slw_range piece = slw_plan_piece(plan, 0);
    spread(plan, root,
           plan->self == root ? slw_plan_encode_input(plan, piece, &plan->job->choice.codec) : SLW_TENSOR,
           piece);
}

static slw_outline outline_broadcast(const slw_layout *layout)
{
    int depth = levels(layout);
    return (slw_outline){.stages = depth > 0 ? depth + 1 : 2,
                         .shards = 1,
                         .roundings = 1,
                         .pieces = 1 + (size_t)((RADIX - 1) * depth),
                         .is_lopsided = true};
}

static slw_outline outline_allreduce(const slw_layout *layout)
{
    slw_outline outline = outline_broadcast(layout);
    outline.stages += levels(layout);
    outline.roundings += levels(layout);
    outline.pieces *= 2;
    outline.hears_from_all = true;
    return outline;
}

const slw_algorithm slw_algorithm_tree = {
    .name = "tree",
    .has_partial_sums = true,
    .fewest_ranks = 3,
    .plans =
        {[SLW_ALLREDUCE] = {allreduce, outline_allreduce}, [SLW_BROADCAST] = {broadcast, outline_broadcast}},
};
