#include <stdio.h>

#include "comm/device.h"
#include "core/error.h"

slw_status slw_comm_share_status(slw_comm *comm, slw_status status)
{
    struct {
        int32_t status;
        char text[SLW_ERROR_CAPACITY];
    } failure = {.status = (int32_t)status};
    if (status != SLW_OK)
        snprintf(failure.text, sizeof failure.text, "%s", slw_last_error());
    int32_t first = status == SLW_OK ? slw_comm_ranks(comm) : slw_comm_rank(comm);
    SLW_TRY(slw_allreduce(&first, &first, 1, SLW_INT32, SLW_MIN, comm, NULL));
    if (first == slw_comm_ranks(comm))
        return SLW_OK;
    SLW_TRY(slw_broadcast(&failure, &failure, sizeof failure, SLW_UINT8, first, comm, NULL));
    if (first == slw_comm_rank(comm))
        return slw_fail((slw_status)failure.status, "%s", failure.text);
    return slw_fail((slw_status)failure.status, "on rank %d: %s", first, failure.text);
}
