/* All-gather the payloads, and sum them in rank order on every rank. */
#include "comm/plan/algorithm.h"

static void allreduce(slw_plan *plan)
{
    const slw_codec *codec = &plan->job->choice.codec;
    slw_range piece = slw_plan_piece(plan, 0);
    int own = slw_plan_encode_input(plan, piece, codec);
    slw_plan_send_to_all(plan, own);

    slw_plan_next_stage(plan);
    for (int peer = 0; peer < plan->layout->ranks; peer++)
        slw_plan_add(plan, peer == plan->self ? own : slw_plan_recv(plan, peer, piece, codec), 1);
    slw_plan_store(plan, piece, slw_plan_divisor(plan));
}

static slw_outline outline(const slw_layout *layout)
{
    return (slw_outline){.stages = 2,
                         .shards = 1,
                         .roundings = 1,
                         .pieces = 2 * (size_t)layout->ranks,
                         .is_mesh = true,
                         .ends_in_allgather = true};
}

const slw_algorithm slw_algorithm_gather = {
    .name = "gather", .is_flat = true, .plans = {[SLW_ALLREDUCE] = {allreduce, outline}}};
