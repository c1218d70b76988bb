/* Makes a group's calls for slimwire/_shards.py, so that Python makes one call however many tensors there
 * are. */
#include <slimwire/comm.h>
#include <slimwire/explain.h>

SLW_API slw_status slw_python_shards(int collective, const char *send, char *recv, const size_t *counts,
                                     size_t tensors, slw_dtype dtype, slw_op op, void *stream, slw_comm *comm,
                                     const slw_call *calls);

/* Each rank's part of a buffer holds `counts[t]` values of each tensor t in turn. The caller starts and ends
 * the group. */
slw_status slw_python_shards(int collective, const char *send, char *recv, const size_t *counts,
                             size_t tensors, slw_dtype dtype, slw_op op, void *stream, slw_comm *comm,
                             const slw_call *calls)
{
    slw_status status = SLW_OK;
    for (size_t t = 0, at = 0; t < tensors; at += counts[t++] * slw_dtype_size(dtype)) {
        slw_call call = calls[t];
        call.stream = stream;
        const char *from = send ? send + at : NULL;
        char *to = recv ? recv + at : NULL;
        /* After a refusal the calls go on, since each notes that its feedback has nothing to roll back. */
        slw_status own = collective == SLW_ALLGATHER ? slw_allgather(from, to, counts[t], dtype, comm, &call)
                         : collective == SLW_REDUCE_SCATTER
                             ? slw_reduce_scatter(from, to, counts[t], dtype, op, comm, &call)
                             : slw_allreduce(from, to, counts[t], dtype, op, comm, &call);
        status = status == SLW_OK ? own : status;
    }
    return status;
}
