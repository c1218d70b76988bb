#define _GNU_SOURCE /* NOLINT(bugprone-reserved-identifier): for pthread_tryjoin_np(). */
#include "cuda/executor/nccl.h"

#include <dlfcn.h>
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <nccl.h>

#include "core/error.h"
#include "core/util.h"
#include "cuda/executor/machine.h"

_Static_assert(sizeof(slw_unique_id) == sizeof(ncclUniqueId), "an slw_unique_id is an ncclUniqueId");

/* Before NCCL 2.24, nccl.h defines ncclBfloat16 only for C++. */
enum { NCCL_BFLOAT16 = 9 };

static const double seconds_to_abort = 1;

/* clang-format off */
#define FUNCTIONS(X) \
    X(GetVersion) X(GetErrorString) X(GetLastError) X(GetUniqueId) X(CommInitRankConfig) X(CommGetAsyncError) \
    X(CommDestroy) X(CommAbort) X(CommCount) X(CommUserRank) X(CommCuDevice) X(GroupStart) X(GroupEnd) \
    X(Send) X(Recv) X(AllReduce) X(ReduceScatter) X(AllGather) X(Broadcast)
/* clang-format on */

#define DECLARE(name) __typeof__(nccl##name) *(name);
static struct {
    FUNCTIONS(DECLARE)
} api;

static char load_error[SLW_ERROR_CAPACITY];
static bool is_asked_to_order; /* NCCL_LAUNCH_ORDER_IMPLICIT, read once, as NCCL does. */

static void find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, (const void *)&address, sizeof address);
    if (!address)
        snprintf(load_error, sizeof load_error, "libnccl.so.2 lacks %s: NCCL 2.14 or later is needed", name);
}

/* Given this soname, dlopen() returns the copy that the program has already loaded, if there is one. */
static void load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        snprintf(load_error, sizeof load_error,
                 "there is no NCCL library (%s): install NCCL, or add its folder to LD_LIBRARY_PATH",
                 dlerror());
        return;
    }
    const char *implicit = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    is_asked_to_order = implicit && strcmp(implicit, "1") == 0;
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

bool slw_nccl_orders_launches(void)
{
    int version = 0;
    api.GetVersion(&version);
    return version >= NCCL_VERSION(2, 26, 0) && is_asked_to_order;
}

static bool try_to_enter(slw_nccl *nccl)
{
    return !atomic_exchange(&nccl->is_in_use, true);
}

static slw_status refuse_closed(void)
{
    return slw_fail(SLW_ERR_TRANSPORT, "the NCCL communicator has been closed");
}

/* Polls until `result` is final. A call on a non-blocking communicator has not taken effect while NCCL
 * reports ncclInProgress. */
static slw_status settle(slw_nccl *nccl, ncclResult_t result, const char *action)
{
    for (double start = slw_now(); result == ncclInProgress;) {
        ncclComm_t comm = nccl->handle;
        if (nccl->is_closing)
            return refuse_closed();
        SLW_TRY(report(api.CommGetAsyncError(comm, &result), action));
        if (result != ncclInProgress)
            break;
        if (slw_now() - start > nccl->timeout)
            return slw_fail(SLW_ERR_TIMEOUT,
                            "rank %d timed out after %g s waiting for NCCL to %s: a peer has not come",
                            nccl->rank, nccl->timeout, action);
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
    ncclComm_t comm = NULL;
    ncclResult_t result = api.CommInitRankConfig(&comm, nccl->ranks, theirs, nccl->rank, &config);
    nccl->handle = comm;
    slw_status status = settle(nccl, result, "make a communicator");
    if (status != SLW_OK)
        slw_nccl_abort(nccl);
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

static slw_status launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream)
{
    ncclComm_t comm = nccl->handle;
    if (!comm)
        return refuse_closed();
    SLW_TRY(report(api.GroupStart(), "start a group"));
    ncclResult_t result = ncclSuccess;
    for (size_t i = 0; i < count && (result == ncclSuccess || result == ncclInProgress); i++)
        result = issue(comm, &calls[i], stream);
    nccl->is_launching = true;
    ncclResult_t ended = api.GroupEnd();
    nccl->is_launching = false;
    return settle(nccl, result == ncclSuccess || result == ncclInProgress ? ended : result,
                  "start a transfer");
}

slw_status slw_nccl_launch(slw_nccl *nccl, const slw_nccl_call *calls, size_t count, cudaStream_t stream)
{
    if (count == 0)
        return SLW_OK;
    while (!try_to_enter(nccl))
        sched_yield();
    slw_status status = launch(nccl, calls, count, stream);
    nccl->is_in_use = false;
    return status;
}

/* A thread that is already in NCCL will see the error for itself. */
slw_status slw_nccl_check(slw_nccl *nccl)
{
    if (!try_to_enter(nccl))
        return SLW_OK;
    slw_status status = nccl->handle ? settle(nccl, ncclInProgress, "finish a transfer") : SLW_OK;
    nccl->is_in_use = false;
    return status;
}

/* Clears the handle so that no other thread can use it, and returns it if it is ours to close.
 *
 * A thread that is inside NCCL normally leaves at its next poll, so this waits for it. But before NCCL 2.23,
 * or under NCCL_COMM_BLOCKING, ncclGroupEnd() launches on the calling thread even for a non-blocking
 * communicator. If the stream is full, only the abort can release that thread, so that wait is bounded. */
static ncclComm_t take(slw_nccl *nccl)
{
    if (atomic_exchange(&nccl->is_closing, true))
        return NULL;
    bool has_entered;
    for (double start = slw_now(); !(has_entered = try_to_enter(nccl)) && nccl->is_ours; usleep(50))
        if (nccl->is_launching && slw_now() - start > seconds_to_abort)
            break;
    ncclComm_t comm = atomic_exchange(&nccl->handle, NULL);
    if (has_entered)
        nccl->is_in_use = false;
    return nccl->is_ours ? comm : NULL;
}

/* ncclCommAbort() and ncclCommDestroy() block while a graph holds the communicator, or while another
 * communicator is stuck, so each runs on a thread of its own: a *closer*. An abort releases the stuck kernels
 * before it blocks. */
struct closer {
    ncclResult_t (*close)(ncclComm_t comm);
    ncclComm_t comm;
    int device;
};

static atomic_int running_closers;
static _Atomic double closers_deadline;

static void *run_closer(void *argument)
{
    struct closer *closer = argument;
    slw_cuda_adopt_thread(closer->device);
    closer->close(closer->comm);
    free(closer);
    running_closers--;
    return NULL;
}

static bool close_within(slw_nccl *nccl, ncclResult_t (*close)(ncclComm_t), double seconds)
{
    ncclComm_t comm = take(nccl);
    if (!comm)
        return true;
    pthread_t thread;
    struct closer *closer = malloc(sizeof *closer);
    if (closer)
        *closer = (struct closer){close, comm, nccl->device};
    running_closers++;
    if (!closer || slw_cuda_start_thread(&thread, run_closer, closer) != SLW_OK) {
        running_closers--;
        free(closer);
        close(comm);
        return true;
    }
    for (double start = slw_now(); slw_now() - start < seconds; usleep(200))
        if (pthread_tryjoin_np(thread, NULL) == 0)
            return true;
    pthread_detach(thread);
    return false;
}

void slw_nccl_abort(slw_nccl *nccl)
{
    close_within(nccl, api.CommAbort, seconds_to_abort);
}

bool slw_nccl_destroy(slw_nccl *nccl, double seconds, double most_seconds)
{
    double deadline = slw_now() + most_seconds, known = closers_deadline;
    if (close_within(nccl, api.CommDestroy, seconds))
        return true;
    while (known < deadline && !atomic_compare_exchange_weak(&closers_deadline, &known, deadline))
        continue;
    return false;
}

void slw_nccl_await_closing(void)
{
    double deadline = fmax(closers_deadline, slw_now() + seconds_to_abort);
    while (running_closers > 0 && slw_now() < deadline)
        usleep(200);
}
