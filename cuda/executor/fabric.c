#include "cuda/executor/fabric.h"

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
} nccl;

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
#define FIND(name) find(library, "nccl" #name, (void *)&nccl.name);
    FUNCTIONS(FIND)
}

slw_status slw_fabric_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    return *load_error ? slw_fail(SLW_ERR_UNSUPPORTED, "%s", load_error) : SLW_OK;
}

static slw_status report(ncclResult_t result, const char *action)
{
    if (result == ncclSuccess)
        return SLW_OK;
    const char *detail = nccl.GetLastError(NULL);
    bool has_detail = detail && *detail;
    return slw_fail(SLW_ERR_TRANSPORT, "NCCL could not %s: %s%s%s", action, nccl.GetErrorString(result),
                    has_detail ? ": " : "", has_detail ? detail : "");
}

/* A non-blocking communicator has done nothing until it stops saying that it is in progress. */
static slw_status settle(slw_fabric *fabric, ncclResult_t result, const char *action)
{
    for (double start = slw_now(); result == ncclInProgress;) {
        SLW_TRY(report(nccl.CommGetAsyncError(fabric->nccl, &result), action));
        if (result != ncclInProgress)
            break;
        if (slw_now() - start > fabric->timeout)
            return slw_fail(SLW_ERR_TIMEOUT, "on rank %d, NCCL could not %s within %g s: a peer has not come",
                            fabric->rank, action, fabric->timeout);
        sched_yield();
    }
    return report(result, action);
}

slw_status slw_fabric_make_id(slw_unique_id *id)
{
    ncclUniqueId made;
    SLW_TRY(report(nccl.GetUniqueId(&made), "make a unique id"));
    memcpy(id, &made, sizeof made);
    return SLW_OK;
}

slw_status slw_fabric_create(slw_fabric *fabric, const slw_unique_id *id)
{
    ncclUniqueId theirs;
    memcpy(&theirs, id, sizeof theirs);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = fabric->is_blocking;
    SLW_TRY_CUDA(cudaGetDevice(&fabric->device), "tell the current device");
    fabric->is_ours = true;
    ncclResult_t result =
        nccl.CommInitRankConfig(&fabric->nccl, fabric->ranks, theirs, fabric->rank, &config);
    slw_status status = settle(fabric, result, "make a communicator");
    if (status != SLW_OK)
        slw_fabric_close(fabric, true);
    return status;
}

slw_status slw_fabric_borrow(slw_fabric *fabric, struct ncclComm *theirs, double timeout)
{
    const char *action = "describe the communicator";
    *fabric = (slw_fabric){.nccl = theirs, .timeout = timeout};
    SLW_TRY(settle(fabric, ncclInProgress, action));
    SLW_TRY(report(nccl.CommUserRank(theirs, &fabric->rank), action));
    SLW_TRY(report(nccl.CommCount(theirs, &fabric->ranks), action));
    return report(nccl.CommCuDevice(theirs, &fabric->device), action);
}

static ncclResult_t issue(ncclComm_t comm, const slw_fabric_call *call, cudaStream_t stream)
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
    case SLW_FABRIC_SEND:
        return nccl.Send(call->send, call->count, type, call->peer, comm, stream);
    case SLW_FABRIC_RECV:
        return nccl.Recv(call->recv, call->count, type, call->peer, comm, stream);
    case SLW_FABRIC_ALLREDUCE:
        return nccl.AllReduce(call->send, call->recv, call->count, type, ops[call->op], comm, stream);
    case SLW_FABRIC_REDUCE_SCATTER:
        return nccl.ReduceScatter(call->send, call->recv, call->count, type, ops[call->op], comm, stream);
    case SLW_FABRIC_ALLGATHER:
        return nccl.AllGather(call->send, call->recv, call->count, type, comm, stream);
    case SLW_FABRIC_BROADCAST:
        return nccl.Broadcast(call->send, call->recv, call->count, type, call->peer, comm, stream);
    }
    return ncclInvalidArgument;
}

slw_status slw_fabric_launch(slw_fabric *fabric, const slw_fabric_call *calls, size_t count,
                             cudaStream_t stream)
{
    if (count == 0)
        return SLW_OK;
    SLW_TRY(report(nccl.GroupStart(), "start a group"));
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && (result == ncclSuccess || result == ncclInProgress); i++)
        result = issue(fabric->nccl, &calls[i], stream);
    ncclResult_t ended = nccl.GroupEnd();
    return settle(fabric, result == ncclSuccess || result == ncclInProgress ? ended : result,
                  "start a transfer");
}

slw_status slw_fabric_check(slw_fabric *fabric)
{
    return fabric->nccl ? settle(fabric, ncclInProgress, "finish a transfer") : SLW_OK;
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
    (closer->aborts ? nccl.CommAbort : nccl.CommDestroy)(closer->comm);
    closer->is_done = true;
    return NULL;
}

static void start_closer(slw_fabric *fabric, bool aborts)
{
    struct slw_closer *closer = calloc(1, sizeof *closer);
    if (closer) {
        closer->comm = fabric->nccl;
        closer->device = fabric->device;
        closer->aborts = aborts;
    }
    if (closer && pthread_create(&closer->thread, NULL, run_closer, closer) == 0) {
        fabric->closer = closer;
    } else {
        free(closer);
        (aborts ? nccl.CommAbort : nccl.CommDestroy)(fabric->nccl);
    }
}

/* Both of NCCL's calls block while a graph holds the communicator, or another communicator is stuck, so they
 * get a thread. An abort frees the streams before it blocks. */
void slw_fabric_close(slw_fabric *fabric, bool failed)
{
    if (fabric->nccl && fabric->is_ours)
        start_closer(fabric, failed);
    fabric->nccl = NULL;
    struct slw_closer *closer = fabric->closer;
    if (!closer)
        return;
    double deadline = slw_now() + (closer->aborts ? seconds_to_abort : seconds_to_destroy);
    while (!closer->is_done && slw_now() < deadline)
        usleep(200);
    if (closer->is_done) {
        pthread_join(closer->thread, NULL);
        free(closer);
        fabric->closer = NULL;
    }
}
