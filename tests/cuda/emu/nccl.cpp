/* A double of libnccl.so.2, for one rank in each process. Where NCCL would hang, or would happen to work,
 * it aborts the process and names the rule. */
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>
#include <string>
#include <thread>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/emu/nccl_wire.h"

using namespace emu;

struct ncclComm {
    std::shared_ptr<Endpoint> endpoint;
    std::string name;
    bool blocking;
    bool is_forced = false; /* NCCL_COMM_BLOCKING made it so. */
    bool joined = false;
    std::thread::id user = {}; /* The thread that has a group open on it. */
    /* A non-blocking communicator launches a group only after it has been polled for a while. */
    std::vector<Operation> deferred = {};
    int polls_left = 0;
    std::shared_ptr<char> in_graphs = std::make_shared<char>();
    std::set<std::pair<Kind, int>> connections = {};
};

namespace
{

std::set<ncclComm_t> communicators;
thread_local int group_depth;
thread_local ncclComm_t group_comm;
thread_local std::vector<Operation> group;

ncclComm &resolve(ncclComm_t comm, const char *caller)
{
    if (!communicators.count(comm))
        breach("%s: %p is not a communicator", caller, (void *)comm);
    if (comm->user != std::thread::id() && comm->user != std::this_thread::get_id())
        breach("%s while another thread uses the communicator", caller);
    return *comm;
}

ncclComm &resolve_idle(ncclComm_t comm, const char *caller)
{
    if (!resolve(comm, caller).joined || comm->polls_left)
        breach("%s while an earlier call is in progress", caller);
    return *comm;
}

ncclResult_t try_to_join(ncclComm &comm)
{
    Endpoint &self = *comm.endpoint;
    if (self.world->arrived < self.ranks) {
        emu::pause();
        return ncclInProgress;
    }
    shm_unlink(comm.name.c_str());
    comm.joined = true;
    const auto *members = self.world->members;
    for (int a = 0; a < self.ranks; a++) {
        if (members[a].ranks != self.ranks)
            breach("ranks disagree on the size of a communicator: %d and %d", members[a].ranks, self.ranks);
        for (int b = 0; b < a; b++)
            if (members[a].device == members[b].device && !strcmp(members[a].host, members[b].host))
                self.error = ncclInvalidUsage;
    }
    return self.error;
}

void check_buffer(const Operation &operation, const char *data, size_t size)
{
    const char *name = name_of(operation.signature.kind);
    int owner = size ? owner_of(data, size, name) : PINNED;
    if (owner != operation.endpoint->device && owner != PINNED)
        breach("%s: %p is neither pinned nor memory of the communicator's device", name, (const void *)data);
    if (reinterpret_cast<uintptr_t>(data) % size_of(operation.signature.type))
        breach("%s: %p is not aligned for its type", name, (const void *)data);
}

struct Extent {
    size_t sent, received;
};

Extent extent_of(const Operation &operation)
{
    const Signature &signature = operation.signature;
    size_t size = signature.count * size_of(signature.type), all = size * operation.endpoint->ranks;
    switch (signature.kind) {
    case Kind::send:
        return {size, 0};
    case Kind::recv:
        return {0, size};
    case Kind::reduce_scatter:
        return {all, size};
    case Kind::allgather:
        return {size, all};
    case Kind::broadcast:
        return {operation.endpoint->rank == signature.root ? size : 0, size};
    default:
        return {size, size};
    }
}

bool overlap(const char *a, size_t a_size, const char *b, size_t b_size)
{
    auto x = reinterpret_cast<uintptr_t>(a), y = reinterpret_cast<uintptr_t>(b);
    return a_size && b_size && x < y + b_size && y < x + a_size;
}

void check_buffers(const Operation &operation)
{
    auto [sent, received] = extent_of(operation);
    check_buffer(operation, operation.send, sent);
    check_buffer(operation, operation.recv, received);
    if (!overlap(operation.send, sent, operation.recv, received))
        return;
    ptrdiff_t rank = operation.endpoint->rank;
    ptrdiff_t in_place = sent < received ? rank * sent : sent > received ? -rank * received : 0;
    if (operation.send - operation.recv != in_place)
        breach("%s: the buffers overlap, but not in place", name_of(operation.signature.kind));
}

void check_group()
{
    int to_self = 0;
    for (const Operation &a : group) {
        if (a.stream != group[0].stream)
            breach("a group on several streams is not emulated");
        if (a.signature.captured != is_capturing(a.stream))
            breach("a capture began or ended inside a group");
        if (a.signature.kind <= Kind::recv && a.peer == a.endpoint->rank)
            to_self += a.signature.kind == Kind::send ? 1 : -1;
        size_t written = extent_of(a).received;
        for (const Operation &b : group)
            if (&a != &b && (overlap(a.recv, written, b.send, extent_of(b).sent) ||
                             overlap(a.recv, written, b.recv, extent_of(b).received)))
                breach("%s writes what %s uses in the same group", name_of(a.signature.kind),
                       name_of(b.signature.kind));
    }
    if (to_self)
        breach("a send to oneself needs its receive in the same group");
}

ncclResult_t submit(ncclComm_t handle, Signature signature, const void *send, void *recv, int peer,
                    cudaStream_t stream)
{
    EMU_LOCK;
    const char *name = name_of(signature.kind);
    ncclComm &comm = resolve_idle(handle, name);
    if (comm.endpoint->error)
        return comm.endpoint->error;
    if (std::min(peer, signature.root) < 0 || std::max(peer, signature.root) >= comm.endpoint->ranks)
        breach("%s: no such rank", name);
    if (device_of(stream) != comm.endpoint->device)
        breach("%s on a stream of another device", name);
    if (stream == cudaStreamPerThread && !comm.blocking)
        breach(
            "%s: a non-blocking communicator launches from its own thread, so on another per-thread stream",
            name);
    if (!group.empty() && group_comm != handle)
        breach("a group over several communicators is not emulated");
    if (signature.count == 0 && signature.kind > Kind::recv)
        return ncclSuccess;

    signature.captured = is_capturing(stream);
    if (comm.connections.insert({signature.kind, peer}).second) {
        counters.allocations++;
        if (signature.captured)
            breach("%s connects on first use, which is during a capture", name);
    }
    ncclGroupStart();
    group_comm = handle;
    comm.user = std::this_thread::get_id();
    group.push_back({comm.endpoint, signature, (const char *)send, (char *)recv, peer, stream,
                     signature.captured ? comm.in_graphs : nullptr});
    check_buffers(group.back());
    return ncclGroupEnd();
}

template <typename Condition> void wait_until(Condition holds, const char *caller, const char *otherwise)
{
    for (time_t start = time(nullptr); !holds(); emu::pause())
        if (difftime(time(nullptr), start) > patience)
            breach("%s hangs: %s", caller, otherwise);
}

/* Frees device memory, once no graph holds the communicator. */
void forget(ncclComm_t comm, const char *caller)
{
    wait_until([&] { return comm->in_graphs.use_count() == 1; }, caller,
               "a graph still holds the communicator");
    forbid_during_capture(caller);
    shm_unlink(comm->name.c_str());
    communicators.erase(comm);
    delete comm;
}

} // namespace

ncclResult_t ncclGetVersion(int *version)
{
    *version = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result)
{
    return result == ncclRemoteError    ? "remote error"
           : result == ncclInvalidUsage ? "invalid usage"
                                        : "error";
}

const char *ncclGetLastError(ncclComm_t)
{
    return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId)
{
    *uniqueId = {};
    snprintf(uniqueId->internal, sizeof uniqueId->internal, "/slimwire-test-%d-%u", getpid(),
             std::random_device()());
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t *config)
{
    EMU_LOCK;
    forbid_during_capture(__func__);
    if (nranks > MOST_RANKS || rank < 0 || rank >= nranks || commId.internal[0] != '/')
        return ncclInvalidArgument;
    int file = shm_open(commId.internal, O_CREAT | O_RDWR, 0600);
    if (file < 0 || ftruncate(file, sizeof(World)) != 0)
        breach("cannot make the shared memory %s", commId.internal);
    void *map = mmap(nullptr, sizeof(World), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    if (map == MAP_FAILED)
        breach("cannot map the shared memory %s", commId.internal);

    auto *world = static_cast<World *>(map);
    auto &member = world->members[rank];
    if (member.present.exchange(true))
        breach("rank %d joins a communicator twice", rank);
    const char *host = getenv("NCCL_HOSTID");
    snprintf(member.host, sizeof member.host, "%s", host ? host : "");
    member.device = current_device();
    member.ranks = nranks;
    world->arrived++;

    std::shared_ptr<Endpoint> endpoint(new Endpoint{world, rank, nranks, current_device()});
    communicators.insert(*comm = new ncclComm{endpoint, commId.internal, !config || config->blocking != 0});
    const char *forced = getenv("NCCL_COMM_BLOCKING");
    if (forced && !strcmp(forced, "1"))
        (*comm)->blocking = (*comm)->is_forced = true;
    ncclResult_t result = ncclInProgress;
    for (time_t start = time(nullptr); (*comm)->blocking && result == ncclInProgress;
         result = try_to_join(**comm))
        if (difftime(time(nullptr), start) > patience)
            breach("%s hangs: a rank never came", __func__);
    return result;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank)
{
    return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError)
{
    EMU_LOCK;
    if (!resolve(comm, __func__).joined) {
        *asyncError = try_to_join(*comm);
        return ncclSuccess;
    }
    if (comm->polls_left == 1) {
        /* NCCL's own thread would be blocked in the launch. */
        if (!has_room(comm->deferred[0].stream)) {
            *asyncError = ncclInProgress;
            return ncclSuccess;
        }
        launch_group(comm->deferred);
        comm->deferred.clear();
    }
    comm->polls_left = std::max(comm->polls_left - 1, 0);
    *asyncError = comm->polls_left ? ncclInProgress : comm->endpoint->error;
    return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
    EMU_LOCK;
    synchronise_device(resolve_idle(comm, __func__).endpoint->device, __func__);
    wait_until([&] { return drain(comm->endpoint); }, __func__, "a peer does not take its last message");
    forget(comm, __func__);
    return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
    EMU_LOCK;
    /* Where the environment has made it blocking, a program has no safer way out, and PyTorch takes this one.
     */
    if ((resolve(comm, __func__).blocking && !comm->is_forced) || group_depth)
        breach("%s is safe only for a non-blocking communicator, with no call in progress", __func__);
    Endpoint &self = *comm->endpoint;
    self.aborted = self.world->members[self.rank].aborted = true;
    comm->deferred.clear();
    /* As in NCCL, the work stops at once, but the call waits until no graph holds the communicator. */
    forget(comm, __func__);
    return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
    EMU_LOCK;
    *count = resolve_idle(comm, __func__).endpoint->ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
    EMU_LOCK;
    *rank = resolve_idle(comm, __func__).endpoint->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
    EMU_LOCK;
    *device = resolve_idle(comm, __func__).endpoint->device;
    return ncclSuccess;
}

ncclResult_t ncclGroupStart()
{
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd()
{
    EMU_LOCK;
    if (group_depth == 0)
        breach("%s without ncclGroupStart", __func__);
    if (--group_depth || group.empty())
        return ncclSuccess;
    check_group();
    group_comm->user = {};
    bool blocks = group_comm->blocking;
    if (blocks) {
        launch_group(group);
    } else {
        group_comm->deferred = group;
        group_comm->polls_left = 2;
    }
    group.clear();
    return blocks ? ncclSuccess : ncclInProgress;
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return submit(comm, {Kind::send, count, datatype, ncclSum, 0, false}, sendbuff, nullptr, peer, stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return submit(comm, {Kind::recv, count, datatype, ncclSum, 0, false}, nullptr, recvbuff, peer, stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return submit(comm, {Kind::allreduce, count, datatype, op, 0, false}, sendbuff, recvbuff, 0, stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return submit(comm, {Kind::reduce_scatter, recvcount, datatype, op, 0, false}, sendbuff, recvbuff, 0,
                  stream);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream)
{
    return submit(comm, {Kind::allgather, sendcount, datatype, ncclSum, 0, false}, sendbuff, recvbuff, 0,
                  stream);
}

ncclResult_t ncclBroadcast(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    return submit(comm, {Kind::broadcast, count, datatype, ncclSum, root, false}, sendbuff, recvbuff, 0,
                  stream);
}
