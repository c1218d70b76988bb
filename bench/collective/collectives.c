#include "bench/collective/collective.h"
#include "core/error.h"
#include "core/util.h"

const bench_collective bench_collectives[] = {
    [BENCH_ALLREDUCE] = {"allreduce", .reduces = true, .same_everywhere = true},
    [BENCH_REDUCE_SCATTER] = {"reduce_scatter", .reduces = true, .sends_parts = true},
    [BENCH_ALLGATHER] = {"allgather", .receives_parts = true, .same_everywhere = true},
    [BENCH_ALLTOALL] = {"alltoall", .sends_parts = true, .receives_parts = true},
    [BENCH_BROADCAST] = {"broadcast", .same_everywhere = true},
    [BENCH_SENDRECV] = {"sendrecv", .reduces = false},
};

size_t bench_send_count(const bench_call *call)
{
    return call->count * (bench_collectives[call->kind].sends_parts ? (size_t)call->ranks : 1);
}

size_t bench_recv_count(const bench_call *call)
{
    return call->count * (bench_collectives[call->kind].receives_parts ? (size_t)call->ranks : 1);
}

size_t bench_call_bytes(const bench_call *call)
{
    return slw_max(bench_send_count(call), bench_recv_count(call)) * slw_dtype_size(call->dtype);
}

double bench_bus_factor(const bench_call *call)
{
    if (call->kind == BENCH_BROADCAST || call->kind == BENCH_SENDRECV)
        return 1;
    return (call->kind == BENCH_ALLREDUCE ? 2.0 : 1.0) * (call->ranks - 1) / call->ranks;
}

static slw_status pass_round_ring(const bench_call *call, slw_comm *comm, const slw_call *how)
{
    slw_call receiving = *how;
    receiving.feedback = NULL;
    receiving.report = NULL;
    SLW_TRY(slw_group_start(comm));
    /* The group's end returns the error of a call that was refused. */
    slw_send(call->send, call->count, call->dtype, (call->rank + 1) % call->ranks, comm, how);
    slw_recv(call->recv, call->count, call->dtype, (call->rank + call->ranks - 1) % call->ranks, comm,
             &receiving);
    return slw_group_end(comm, NULL);
}

slw_status bench_call_slimwire(const bench_call *call, slw_comm *comm, const slw_call *how)
{
    switch (call->kind) {
    case BENCH_ALLREDUCE:
        return slw_allreduce(call->send, call->recv, call->count, call->dtype, call->op, comm, how);
    case BENCH_REDUCE_SCATTER:
        return slw_reduce_scatter(call->send, call->recv, call->count, call->dtype, call->op, comm, how);
    case BENCH_ALLGATHER:
        return slw_allgather(call->send, call->recv, call->count, call->dtype, comm, how);
    case BENCH_ALLTOALL:
        return slw_alltoall(call->send, call->recv, call->count, call->dtype, comm, how);
    case BENCH_BROADCAST:
        return slw_broadcast(call->send, call->recv, call->count, call->dtype, call->root, comm, how);
    default:
        return pass_round_ring(call, comm, how);
    }
}
