/* For a build that found no nccl.h. Since loading fails, no communicator is ever open. */
#include "cuda/executor/nccl.h"

#include "core/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

slw_status slw_nccl_load(void)
{
    return slw_fail(SLW_ERR_UNSUPPORTED,
                    "this build has no NCCL support: nccl.h was not found, so set NCCL_ROOT and build again");
}

slw_status slw_nccl_make_id(slw_unique_id *id)
{
    return slw_nccl_load();
}

slw_status slw_nccl_create(slw_nccl *nccl, const slw_unique_id *id)
{
    return slw_nccl_load();
}

slw_status slw_nccl_borrow(slw_nccl *nccl, struct ncclComm *theirs, double timeout)
{
    return slw_nccl_load();
}

slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream)
{
    return slw_nccl_load();
}

slw_status slw_nccl_check(slw_nccl *nccl)
{
    return SLW_OK;
}

bool slw_nccl_orders_launches(void)
{
    return false;
}

void slw_nccl_abort(slw_nccl *nccl) {}

bool slw_nccl_destroy(slw_nccl *nccl, double seconds, double most_seconds)
{
    return true;
}

void slw_nccl_await_closing(void) {}
