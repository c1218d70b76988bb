/* Each payload goes straight to the rank that needs it, in one exchange. */
#include "comm/plan/algorithm.h"

static void scatter(slw_plan *plan)
{
    for (int i = 1; i < plan->layout->ranks; i++) {
        int peer = slw_plan_peer(plan, i);
        slw_plan_send(plan, peer,
                      slw_plan_encode_input(plan, slw_plan_piece(plan, peer), &plan->job->choice.codec));
    }
    slw_plan_next_stage(plan);
}

void slw_plan_collect_shard(slw_plan *plan)
{
    slw_range own = slw_plan_piece(plan, plan->self);
    scatter(plan);
    for (int peer = 0; peer < plan->layout->ranks; peer++)
        slw_plan_add(
            plan, peer == plan->self ? SLW_TENSOR : slw_plan_recv(plan, peer, own, &plan->job->choice.codec),
            1);
}

void slw_plan_share_shard(slw_plan *plan, int payload)
{
    slw_plan_send_to_all(plan, payload);
    slw_plan_next_stage(plan);
    slw_plan_decode(plan, payload, slw_plan_piece(plan, plan->self));
    for (int i = 1; i < plan->layout->ranks; i++) {
        int peer = slw_plan_peer(plan, i);
        slw_range piece = slw_plan_piece(plan, peer);
        slw_plan_decode(plan, slw_plan_recv(plan, peer, piece, &plan->job->choice.codec), piece);
    }
}

static void reduce_scatter(slw_plan *plan)
{
    slw_plan_collect_shard(plan);
    slw_plan_store(plan, slw_plan_piece(plan, plan->self), slw_plan_divisor(plan));
}

static void allgather(slw_plan *plan)
{
    slw_plan_share_shard(
        plan, slw_plan_encode_input(plan, slw_plan_piece(plan, plan->self), &plan->job->choice.codec));
}

static void alltoall(slw_plan *plan)
{
    scatter(plan);
    for (int peer = 0; peer < plan->layout->ranks; peer++) {
        slw_range piece = slw_plan_piece(plan, peer);
        slw_plan_decode(plan,
                        peer == plan->self ? SLW_TENSOR
                                           : slw_plan_recv(plan, peer, piece, &plan->job->choice.codec),
                        piece);
    }
}

static void broadcast(slw_plan *plan)
{
    const slw_codec *codec = &plan->job->choice.codec;
    slw_range piece = slw_plan_piece(plan, 0);
    if (plan->self == plan->job->shape.root) {
        int payload = slw_plan_encode_input(plan, piece, codec);
        slw_plan_send_to_all(plan, payload);
        slw_plan_next_stage(plan);
        slw_plan_decode(plan, payload, piece);
    } else {
        slw_plan_next_stage(plan);
        slw_plan_decode(plan, slw_plan_recv(plan, plan->job->shape.root, piece, codec), piece);
    }
}

static void sendrecv(slw_plan *plan)
{
    const slw_codec *codec = &plan->job->choice.codec;
    int from = plan->job->shape.root, to = plan->job->shape.target;
    slw_range piece = slw_plan_piece(plan, 0);
    int payload = plan->self == from ? slw_plan_encode_input(plan, piece, codec) : SLW_TENSOR;
    if (plan->self != to)
        slw_plan_send(plan, to, payload);
    slw_plan_next_stage(plan);
    if (plan->self == to)
        slw_plan_decode(plan, from == to ? payload : slw_plan_recv(plan, from, piece, codec), piece);
}

static slw_outline outline_exchange(const slw_layout *layout)
{
    return (slw_outline){
        .stages = 2, .shards = 1, .roundings = 1, .pieces = 2 * (size_t)layout->ranks, .is_mesh = true};
}

static slw_outline outline_allgather(const slw_layout *layout)
{
    slw_outline outline = outline_exchange(layout);
    outline.ends_in_allgather = true;
    return outline;
}

static slw_outline outline_broadcast(const slw_layout *layout)
{
    slw_outline outline = outline_exchange(layout);
    outline.is_lopsided = true;
    return outline;
}

static slw_outline outline_sendrecv(const slw_layout *layout)
{
    (void)layout;
    return (slw_outline){.stages = 2, .shards = 1, .roundings = 1, .pieces = 1, .is_lopsided = true};
}

const slw_algorithm slw_algorithm_direct = {
    .name = "direct",
    .plans = {[SLW_REDUCE_SCATTER] = {reduce_scatter, outline_exchange},
              [SLW_ALLGATHER] = {allgather, outline_allgather},
              [SLW_ALLTOALL] = {alltoall, outline_exchange},
              [SLW_BROADCAST] = {broadcast, outline_broadcast},
              [SLW_SENDRECV] = {sendrecv, outline_sendrecv}},
};
