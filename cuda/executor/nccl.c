#include "cuda/executor/nccl.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nccl.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/executor/machine.h"

_Static_assert(sizeof(slw_unique_id) == sizeof(ncclUniqueId), "an slw_unique_id is an ncclUniqueId");

/* Before 2.24, nccl.h gives ncclBfloat16 to C++ alone. */
enum { NCCL_BFLOAT16 = 9 };

static const double seconds_to_abort = 1, seconds_to_destroy = 10;

/* clang-format off */
#define FUNCTIONS(X) \
    X(GetErrorString) X(GetLastError) X(GetUniqueId) X(CommInitRankConfig) X(CommGetAsyncError) \
    X(CommDestroy) X(CommAbort) X(CommCount) X(CommUserRank) X(CommCuDevice) X(GroupStart) X(GroupEnd) \
    X(Send) X(Recv) X(AllReduce) X(ReduceScatter) X(AllGather) X(Broadcast)
/* clang-format on */

#define DECLARE(name) __typeof__(nccl##name) *(name);
static struct {
    FUNCTIONS(DECLARE)
} api;

static char load_error[SLW_ERROR_CAPACITY];

static void find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    if (!address)
        snprintf(load_error, sizeof load_error, "libnccl.so.2 lacks %s: NCCL 2.14 or later is needed", name);
}

/* By this name, dlopen() gives the copy that the program has already loaded, if there is one. */
static void load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_error, sizeof load_error,
                 "there is no NCCL library (%s): install NCCL, or add its folder to LD_LIBRARY_PATH",
                 dlerror());
        return;
    }
#define FIND(name) find(library, "nccl" #name, (void *)&api.name);
    FUNCTIONS(FIND)
}

slw_status slw_nccl_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_error ? slw_fail(SLW_ERR_UNSUPPORTED, "%s", load_error) : SLW_OK;
}

static slw_status report(ncclResult_t result, const char *action)
{
    if (result == ncclSuccess)
        return SLW_OK;
    const char *detail = api.GetLastError(NULL);
    bool has_detail = detail && *detail;
    return slw_fail(SLW_ERR_TRANSPORT, "NCCL could not %s: %s%s%s", action, api.GetErrorString(result),
                    has_detail ? ": " : "", has_detail ? detail : "");
}

/* A non-blocking communicator has done nothing until it stops saying that it is in progress. */
static slw_status settle(slw_nccl *nccl, ncclResult_t result, const char *action)
{
    for (double start = slw_now(); result == ncclInProgress;) {
        SLW_TRY(report(api.CommGetAsyncError(nccl->handle, &result), action));
        if (result != ncclInProgress)
            break;
        if (slw_now() - start > nccl->timeout)
            return slw_fail(SLW_ERR_TIMEOUT, "on rank %d, NCCL could not %s within %g s: a peer has not come",
                            nccl->rank, action, nccl->timeout);
        sched_yield();
    }
    return report(result, action);
}

slw_status slw_nccl_make_id(slw_unique_id *id)
{
    ncclUniqueId made;
    SLW_TRY(report(api.GetUniqueId(&made), "make a unique id"));
    memcpy(id, &made, sizeof made);
    return SLW_OK;
}

slw_status slw_nccl_create(slw_nccl *nccl, const slw_unique_id *id)
{
    ncclUniqueId theirs;
    memcpy(&theirs, id, sizeof theirs);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = nccl->is_blocking;
    SLW_TRY_CUDA(cudaGetDevice(&nccl->device), "tell the current device");
    nccl->is_ours = true;
    ncclResult_t result = api.CommInitRankConfig(&nccl->handle, nccl->ranks, theirs, nccl->rank, &config);
    slw_status status = settle(nccl, result, "make a communicator");
    if (status != SLW_OK)
        slw_nccl_close(nccl, true);
    return status;
}

slw_status slw_nccl_borrow(slw_nccl *nccl, struct ncclComm *theirs, double timeout)
{
    const char *action = "describe the communicator";
    *nccl = (slw_nccl){.handle = theirs, .timeout = timeout};
    SLW_TRY(settle(nccl, ncclInProgress, action));
    SLW_TRY(report(api.CommUserRank(theirs, &nccl->rank), action));
    SLW_TRY(report(api.CommCount(theirs, &nccl->ranks), action));
    return report(api.CommCuDevice(theirs, &nccl->device), action);
}

static ncclResult_t issue(ncclComm_t comm, const slw_nccl_call *call, cudaStream_t stream)
{
    static const ncclDataType_t types[] = {[SLW_FLOAT32] = ncclFloat32,
                                           [SLW_FLOAT16] = ncclFloat16,
                                           [SLW_BFLOAT16] = (ncclDataType_t)NCCL_BFLOAT16,
                                           [SLW_FLOAT64] = ncclFloat64,
                                           [SLW_INT32] = ncclInt32,
                                           [SLW_INT64] = ncclInt64,
                                           [SLW_UINT8] = ncclUint8};
    static const ncclRedOp_t ops[] = {
        [SLW_SUM] = ncclSum, [SLW_AVG] = ncclAvg, [SLW_MAX] = ncclMax, [SLW_MIN] = ncclMin};
    ncclDataType_t type = types[call->dtype];
    switch (call->kind) {
    case SLW_NCCL_SEND:
        return api.Send(call->send, call->count, type, call->peer, comm, stream);
    case SLW_NCCL_RECV:
        return api.Recv(call->recv, call->count, type, call->peer, comm, stream);
    case SLW_NCCL_ALLREDUCE:
        return api.AllReduce(call->send, call->recv, call->count, type, ops[call->op], comm, stream);
    case SLW_NCCL_REDUCE_SCATTER:
        return api.ReduceScatter(call->send, call->recv, call->count, type, ops[call->op], comm, stream);
    case SLW_NCCL_ALLGATHER:
        return api.AllGather(call->send, call->recv, call->count, type, comm, stream);
    case SLW_NCCL_BROADCAST:
        return api.Broadcast(call->send, call->recv, call->count, type, call->peer, comm, stream);
    }
    return ncclInvalidArgument;
}

slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream)
{
    if (count == 0)
        return SLW_OK;
    SLW_TRY(report(api.GroupStart(), "start a group"));
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && (result == ncclSuccess || result == ncclInProgress); i++)
        result = issue(nccl->handle, &calls[i], stream);
    ncclResult_t ended = api.GroupEnd();
    return settle(nccl, result == ncclSuccess || result == ncclInProgress ? ended : result,
                  "start a transfer");
}

slw_status slw_nccl_check(slw_nccl *nccl)
{
    return nccl->handle ? settle(nccl, ncclInProgress, "finish a transfer") : SLW_OK;
}

struct slw_closer {
    pthread_t thread;
    ncclComm_t comm;
    int device;
    bool aborts;
    atomic_bool is_done;
};

static void *run_closer(void *argument)
{
    struct slw_closer *closer = argument;
    cudaSetDevice(closer->device);
    (closer->aborts ? api.CommAbort : api.CommDestroy)(closer->comm);
    closer->is_done = true;
    return NULL;
}

static void start_closer(slw_nccl *nccl, bool aborts)
{
    struct slw_closer *closer = calloc(1, sizeof *closer);
    if (closer) {
        closer->comm = nccl->handle;
        closer->device = nccl->device;
        closer->aborts = aborts;
    }
    if (closer && pthread_create(&closer->thread, NULL, run_closer, closer) == 0) {
        nccl->closer = closer;
    } else {
        free(closer);
        (aborts ? api.CommAbort : api.CommDestroy)(nccl->handle);
    }
}

/* Both of NCCL's calls block while a graph holds the communicator, or another communicator is stuck, so they
 * get a thread. An abort frees the streams before it blocks. */
void slw_nccl_close(slw_nccl *nccl, bool failed)
{
    if (nccl->handle && nccl->is_ours)
        start_closer(nccl, failed);
    nccl->handle = NULL;
    struct slw_closer *closer = nccl->closer;
    if (!closer)
        return;
    double deadline = slw_now() + (closer->aborts ? seconds_to_abort : seconds_to_destroy);
    while (!closer->is_done && slw_now() < deadline)
        usleep(200);
    if (closer->is_done) {
        pthread_join(closer->thread, NULL);
        free(closer);
        nccl->closer = NULL;
    }
}
