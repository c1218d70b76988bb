/* A barrier is an all-reduce of one byte, since an empty call does nothing over NCCL. */
#include "comm/collectives.h"

static slw_status record_barrier(slw_comm *comm, const slw_call *call, const void *arguments)
{
    (void)call;
    (void)arguments;
    static const uint8_t zero;
    slw_job job = {
        .shape = {SLW_ALLREDUCE, SLW_UINT8, .count = 1}, .send = &zero, .recv = &comm->group.barrier};
    if (comm->device.locate)
        SLW_TRY(comm->device.locate(comm->device.context, &job));
    SLW_TRY(slw_job_choose(comm, &job, &(slw_call){0}, false));
    slw_job_label(&job, "a barrier");
    return slw_group_record(&comm->group, &job, false);
}

slw_status slw_barrier(slw_comm *comm, slw_request **request)
{
    return slw_compose(comm, SLW_CALL(.request = request), record_barrier, NULL);
}
