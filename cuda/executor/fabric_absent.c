/* For a build that found no nccl.h. Since loading fails, no fabric is ever open. */
#include "cuda/executor/fabric.h"

#include "core/error.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

slw_status slw_fabric_load(void)
{
    return slw_fail(SLW_ERR_UNSUPPORTED,
                    "this build has no NCCL support: nccl.h was not found, so set NCCL_ROOT and build again");
}

slw_status slw_fabric_make_id(slw_unique_id *id)
{
    return slw_fabric_load();
}

slw_status slw_fabric_create(slw_fabric *fabric, const slw_unique_id *id)
{
    return slw_fabric_load();
}

slw_status slw_fabric_borrow(slw_fabric *fabric, struct ncclComm *theirs, double timeout)
{
    return slw_fabric_load();
}

slw_status slw_fabric_launch(slw_fabric *fabric, const slw_fabric_call *calls, size_t count,
                             cudaStream_t stream)
{
    return slw_fabric_load();
}

slw_status slw_fabric_check(slw_fabric *fabric)
{
    return SLW_OK;
}

void slw_fabric_close(slw_fabric *fabric, bool failed) {}
