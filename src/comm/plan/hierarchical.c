/* On every node, one rank acts as the *agent* for each shard, and only agents communicate between nodes. So a
 * shard leaves a node once, already summed, and enters it once. Nodes may differ in size. */
#include "comm/plan/algorithm.h"

static int agent(const slw_layout *layout, int node, int owner)
{
    return slw_node_member(layout, node, layout->local_of[owner] % slw_node_size(layout, node));
}

static int local_agent(const slw_plan *plan, int owner)
{
    return agent(plan->layout, plan->layout->node_of[plan->self], owner);
}

static void send_to_agents(slw_plan *plan, bool local_owners)
{
    for (int owner = 0; owner < plan->layout->ranks; owner++)
        if (slw_same_node(plan->layout, owner, plan->self) == local_owners &&
            local_agent(plan, owner) != plan->self)
            slw_plan_send(plan, local_agent(plan, owner),
                          slw_plan_encode_input(plan, slw_plan_piece(plan, owner), &plan->job->choice.intra));
}

static void add_own_node(slw_plan *plan, slw_range piece)
{
    int node = plan->layout->node_of[plan->self];
    for (int local = 0; local < slw_node_size(plan->layout, node); local++) {
        int peer = slw_node_member(plan->layout, node, local);
        slw_plan_add(
            plan,
            peer == plan->self ? SLW_TENSOR : slw_plan_recv(plan, peer, piece, &plan->job->choice.intra), 1);
    }
}

/* Leaves the sum of this rank's shard pending, for the caller to encode or store. The terms from its own node
 * come first, and then the other nodes' partial sums. */
static void collect_shard(slw_plan *plan)
{
    const slw_layout *layout = plan->layout;
    const slw_codec *partial = &plan->job->choice.partial;
    int own_node = layout->node_of[plan->self];
    slw_range own = slw_plan_piece(plan, plan->self);
    send_to_agents(plan, false);
    send_to_agents(plan, true);

    slw_plan_next_stage(plan);
    int divisor = slw_plan_partial_divisor(plan, slw_node_size(layout, own_node));
    for (int owner = 0; owner < layout->ranks; owner++)
        if (owner != plan->self && local_agent(plan, owner) == plan->self) {
            add_own_node(plan, slw_plan_piece(plan, owner));
            slw_plan_send(plan, owner, slw_plan_encode(plan, slw_plan_piece(plan, owner), divisor, partial));
        }
    add_own_node(plan, own);

    slw_plan_next_stage(plan);
    for (int node = 0; node < layout->nodes; node++)
        if (node != own_node)
            slw_plan_add(plan, slw_plan_recv(plan, agent(layout, node, plan->self), own, partial),
                         slw_plan_partial_divisor(plan, slw_node_size(layout, node)));
}

/* Agents pass payloads on as they are, so every rank decodes the same bytes. */
static void share_shard(slw_plan *plan, int own)
{
    const slw_layout *layout = plan->layout;
    const slw_codec *codec = &plan->job->choice.codec;
    int own_node = layout->node_of[plan->self];
    for (int i = 1; i < layout->nodes; i++)
        slw_plan_send(plan, agent(layout, (own_node + i) % layout->nodes, plan->self), own);

    slw_plan_next_stage(plan);
    for (int owner = 0; owner < layout->ranks; owner++) {
        if (local_agent(plan, owner) != plan->self)
            continue;
        slw_range piece = slw_plan_piece(plan, owner);
        int payload = owner == plan->self ? own : slw_plan_recv(plan, owner, piece, codec);
        slw_plan_decode(plan, payload, piece);
        for (int local = 0; local < slw_node_size(layout, own_node); local++)
            if (local != layout->local_of[plan->self])
                slw_plan_send(plan, slw_node_member(layout, own_node, local), payload);
    }

    slw_plan_next_stage(plan);
    for (int owner = 0; owner < layout->ranks; owner++)
        if (local_agent(plan, owner) != plan->self) {
            slw_range piece = slw_plan_piece(plan, owner);
            slw_plan_decode(plan, slw_plan_recv(plan, local_agent(plan, owner), piece, codec), piece);
        }
}

static void allreduce(slw_plan *plan)
{
    slw_range own = slw_plan_piece(plan, plan->self);
    collect_shard(plan);
    share_shard(plan, slw_plan_encode(plan, own, slw_plan_divisor(plan), &plan->job->choice.codec));
}

static void reduce_scatter(slw_plan *plan)
{
    collect_shard(plan);
    slw_plan_store(plan, slw_plan_piece(plan, plan->self), slw_plan_divisor(plan));
}

static void allgather(slw_plan *plan)
{
    share_shard(plan,
                slw_plan_encode_input(plan, slw_plan_piece(plan, plan->self), &plan->job->choice.codec));
}

/* The number of ranks if every node were as large as the largest. */
static size_t span(const slw_layout *layout)
{
    return (size_t)layout->nodes * (size_t)slw_node_size(layout, layout->largest_node);
}

static slw_outline outline_allreduce(const slw_layout *layout)
{
    return (slw_outline){.stages = 5,
                         .shards = layout->ranks,
                         .roundings = 2,
                         .pieces = 3 * span(layout),
                         .intra_pieces = 2 * span(layout)};
}

static slw_outline outline_reduce_scatter(const slw_layout *layout)
{
    return (slw_outline){.stages = 3,
                         .shards = 1,
                         .roundings = 1,
                         .pieces = 2 * span(layout),
                         .intra_pieces = 2 * span(layout)};
}

static slw_outline outline_allgather(const slw_layout *layout)
{
    return (slw_outline){.stages = 3, .shards = 1, .roundings = 1, .pieces = 2 * span(layout)};
}

const slw_algorithm slw_algorithm_hierarchical = {
    .name = "hierarchical",
    .has_partial_sums = true,
    .has_levels = true,
    .plans = {[SLW_ALLREDUCE] = {allreduce, outline_allreduce},
              [SLW_REDUCE_SCATTER] = {reduce_scatter, outline_reduce_scatter},
              [SLW_ALLGATHER] = {allgather, outline_allgather}},
};
