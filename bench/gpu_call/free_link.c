#include "bench/gpu_call/free_link.h"

#include "core/util.h"
#include "cuda/executor/machine.h"
#include "cuda/executor/nccl.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

static atomic_bool moves_nothing;
static _Atomic uint64_t groups;

void free_link_set_free(int is_free)
{
    moves_nothing = is_free;
}

uint64_t free_link_groups(void)
{
    return groups;
}

static size_t bytes_of(const slw_nccl_call *call)
{
    return call->count * slw_dtype_size(call->dtype);
}

static slw_status copy(void *to, const void *from, size_t size, cudaStream_t stream)
{
    return to == from ? SLW_OK : slw_cuda_copy(to, from, size, stream);
}

static slw_status echo(const slw_nccl_call *call, const slw_nccl_call *group, size_t count, int ranks,
                       cudaStream_t stream)
{
    if (call->kind == SLW_NCCL_SEND)
        return SLW_OK;
    if (call->kind == SLW_NCCL_RECV) {
        for (const slw_nccl_call *sent = group; sent < group + count; sent++)
            if (sent->kind == SLW_NCCL_SEND && sent->peer == call->peer)
                return copy(call->recv, sent->send, slw_min(bytes_of(call), bytes_of(sent)), stream);
        return SLW_OK;
    }
    size_t copies = call->kind == SLW_NCCL_ALLGATHER ? (size_t)ranks : 1;
    for (size_t i = 0; i < copies; i++)
        SLW_TRY(copy((char *)call->recv + i * bytes_of(call), call->send, bytes_of(call), stream));
    return SLW_OK;
}

slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream)
{
    groups += count > 0;
    for (size_t i = 0; i < count && !moves_nothing; i++)
        SLW_TRY(echo(&calls[i], calls, count, nccl->ranks, stream));
    return SLW_OK;
}

slw_status slw_nccl_load(void)
{
    return SLW_OK;
}

slw_status slw_nccl_make_id(slw_unique_id *id)
{
    *id = (slw_unique_id){{0}};
    return SLW_OK;
}

slw_status slw_nccl_create(slw_nccl *nccl, const slw_unique_id *id)
{
    if (nccl->rank != 0)
        return slw_fail(SLW_ERR_ARG, "the rank is %d, but the stand-in link has only rank 0", nccl->rank);
    return slw_cuda_status(cudaGetDevice(&nccl->device), "tell the current device");
}

slw_status slw_nccl_borrow(slw_nccl *nccl, struct ncclComm *theirs, double timeout)
{
    return slw_fail(SLW_ERR_UNSUPPORTED, "the stand-in link cannot use an NCCL communicator");
}

slw_status slw_nccl_check(slw_nccl *nccl)
{
    return SLW_OK;
}

bool slw_nccl_orders_launches(void)
{
    return true;
}

void slw_nccl_abort(slw_nccl *nccl) {}

bool slw_nccl_destroy(slw_nccl *nccl, double seconds, double most_seconds)
{
    return true;
}

void slw_nccl_await_closing(void) {}
