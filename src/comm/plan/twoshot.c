/* Each shard goes to its owner, and from there to all ranks, so the bytes that a rank sends do not grow with
 * the number of ranks. */
#include "comm/plan/algorithm.h"

static void allreduce(slw_plan *plan)
{
    slw_range own = slw_plan_piece(plan, plan->self);
    slw_plan_collect_shard(plan);
    slw_plan_share_shard(plan, slw_plan_encode(plan, own, slw_plan_divisor(plan), &plan->job->choice.codec));
}

/* The root owns no shard, so that it sends each byte only once. */
static int owner_of(const slw_plan *plan, int shard)
{
    return (plan->job->shape.root + 1 + shard) % plan->layout->ranks;
}

static void broadcast_from_root(slw_plan *plan)
{
    int first = (int)plan->payloads.count;
    for (int shard = 0; shard < plan->job->shards; shard++) {
        int payload = slw_plan_encode_input(plan, slw_plan_piece(plan, shard), &plan->job->choice.codec);
        if (owner_of(plan, shard) != plan->self)
            slw_plan_send(plan, owner_of(plan, shard), payload);
    }
    slw_plan_next_stage(plan);
    for (int shard = 0; shard < plan->job->shards; shard++)
        slw_plan_decode(plan, first + shard, slw_plan_piece(plan, shard));
    slw_plan_next_stage(plan);
}

static void broadcast(slw_plan *plan)
{
    const slw_codec *codec = &plan->job->choice.codec;
    int root = plan->job->shape.root, shards = plan->job->shards;
    int own_shard = (plan->self - root - 1 + plan->layout->ranks) % plan->layout->ranks;
    if (plan->self == root) {
        broadcast_from_root(plan);
        return;
    }

    slw_plan_next_stage(plan);
    slw_range own = slw_plan_piece(plan, own_shard);
    int payload = slw_plan_recv(plan, root, own, codec);
    slw_plan_decode(plan, payload, own);
    for (int i = 1; i < shards; i++)
        slw_plan_send(plan, owner_of(plan, (own_shard + i) % shards), payload);

    slw_plan_next_stage(plan);
    for (int i = 1; i < shards; i++) {
        int shard = (own_shard + i) % shards;
        slw_range piece = slw_plan_piece(plan, shard);
        slw_plan_decode(plan, slw_plan_recv(plan, owner_of(plan, shard), piece, codec), piece);
    }
}

static slw_outline outline_allreduce(const slw_layout *layout)
{
    return (slw_outline){.stages = 3,
                         .shards = layout->ranks,
                         .roundings = 2,
                         .pieces = 3 * (size_t)layout->ranks,
                         .is_mesh = true,
                         .ends_in_allgather = true};
}

static slw_outline outline_broadcast(const slw_layout *layout)
{
    return (slw_outline){.stages = 3,
                         .shards = layout->ranks > 1 ? layout->ranks - 1 : 1,
                         .roundings = 1,
                         .pieces = 2 * (size_t)layout->ranks,
                         .is_mesh = true};
}

const slw_algorithm slw_algorithm_twoshot = {
    .name = "twoshot",
    .is_flat = true,
    .plans =
        {[SLW_ALLREDUCE] = {allreduce, outline_allreduce}, [SLW_BROADCAST] = {broadcast, outline_broadcast}},
};
