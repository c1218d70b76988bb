/* Streams, events and graphs. Work runs only when it is awaited, and in any order that its edges allow. */
#include <algorithm>
#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "cuda/emu/runtime.h"

using namespace emu;
using Clock = std::chrono::steady_clock;

namespace
{

struct Node;
using NodeRef = std::shared_ptr<Node>;
using Nodes = std::vector<NodeRef>;

struct Node {
    const char *name;
    int device;
    Work work; /* Empty for a mere point in a stream. */
    Nodes after;
    bool done = false;
    Clock::time_point finished = {};
};

} // namespace

struct CUgraph_st {
    Nodes nodes;
};

struct CUgraphExec_st {
    Nodes nodes;
    NodeRef last_launch;
};

namespace
{

unsigned long long next_capture_id;

struct Capture {
    cudaStream_t origin;
    std::thread::id thread;
    cudaStreamCaptureMode mode;
    Nodes nodes;
    bool ended = false;
    unsigned long long id = next_capture_id++;
};

} // namespace

struct CUstream_st {
    int device;
    bool blocking;
    NodeRef tail = {};
    std::shared_ptr<Capture> capture = {};
    NodeRef captured_tail = {};
    std::deque<NodeRef> launches = {}; /* From the oldest that may be unfinished. */
};

struct CUevent_st {
    int device;
    bool timed;
    NodeRef node = {};
    std::shared_ptr<Capture> capture = {};
};

namespace
{

/* A launch on a stream that holds this many blocks the host. */
constexpr size_t STREAM_DEPTH = 1024;

std::list<NodeRef> pending;
std::set<cudaStream_t> streams;
std::set<cudaEvent_t> events;
std::map<int, CUstream_st> default_streams;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;
thread_local bool has_launched;

CUstream_st &resolve(cudaStream_t stream)
{
    if (!stream || stream == cudaStreamLegacy)
        return default_streams.try_emplace(current_device(), CUstream_st{current_device(), true})
            .first->second;
    if (stream == cudaStreamPerThread) {
        static std::map<std::pair<std::thread::id, int>, CUstream_st> own;
        auto found = own.try_emplace({std::this_thread::get_id(), current_device()},
                                     CUstream_st{current_device(), true});
        return **streams.insert(&found.first->second).first;
    }
    if (!streams.count(stream))
        breach("%p is not a stream", (void *)stream);
    return *stream;
}

CUevent_st &resolve(cudaEvent_t event)
{
    if (!events.count(event))
        breach("%p is not an event", (void *)event);
    return *event;
}

/* The default stream and the blocking streams of its device wait for each other. */
void add_implicit_edges(CUstream_st &stream, Node &node)
{
    if (streams.count(&stream)) {
        auto found = default_streams.find(stream.device);
        if (stream.blocking && found != default_streams.end())
            node.after.push_back(found->second.tail);
        return;
    }
    for (cudaStream_t other : streams)
        if (other->blocking && other->device == stream.device) {
            if (other->capture)
                breach("%s uses the default stream while a blocking stream is captured", node.name);
            node.after.push_back(other->tail);
        }
}

bool is_done(const NodeRef &node)
{
    return !node || node->done;
}

bool is_full(CUstream_st &stream)
{
    while (!stream.launches.empty() && is_done(stream.launches.front()))
        stream.launches.pop_front();
    return !stream.capture && stream.launches.size() >= STREAM_DEPTH;
}

void block_until(NodeRef target, const char *caller);

NodeRef append(CUstream_st &stream, const char *name, Work work, Nodes after = {})
{
    has_launched = true;
    while (is_full(stream))
        block_until(stream.launches.front(), name);
    NodeRef &tail = stream.capture ? stream.captured_tail : stream.tail;
    after.insert(after.begin(), tail);
    tail = std::make_shared<Node>(Node{name, stream.device, std::move(work), std::move(after)});
    if (stream.capture) {
        stream.capture->nodes.push_back(tail);
    } else {
        add_implicit_edges(stream, *tail);
        pending.push_back(tail);
        stream.launches.push_back(tail);
    }
    return tail;
}

/* The unfinished nodes that `target` needs, and itself. */
std::set<Node *> ancestors(const NodeRef &target)
{
    std::set<Node *> found;
    for (Nodes open{target}; !open.empty();) {
        NodeRef node = std::move(open.back());
        open.pop_back();
        if (!is_done(node) && found.insert(node.get()).second)
            open.insert(open.end(), node->after.begin(), node->after.end());
    }
    return found;
}

/* The ready nodes, in the order in which to try them. */
Nodes candidates(const NodeRef &target)
{
    Nodes ready;
    for (const NodeRef &node : pending)
        if (std::all_of(node->after.begin(), node->after.end(), is_done))
            ready.push_back(node);
    if (order == EMU_SHUFFLED) {
        std::rotate(ready.begin(), ready.begin() + random_below(ready.size()), ready.end());
        return ready;
    }
    NodeRef urgent = target;
    for (;;) {
        auto unmet = std::find_if_not(urgent->after.begin(), urgent->after.end(), is_done);
        if (unmet == urgent->after.end())
            break;
        urgent = *unmet;
    }
    auto found = std::find(ready.begin(), ready.end(), urgent);
    if (found != ready.end()) {
        ready.erase(found);
        ready.insert(order == EMU_ASCENDING ? ready.begin() : ready.end(), urgent);
    }
    return ready;
}

/* Runs work until `target` is done or all that is ready waits for other processes. */
bool run_towards(const NodeRef &target, const char **stuck)
{
    bool moved = false;
    for (bool again = true; again && !is_done(target); moved |= again) {
        again = false;
        for (const NodeRef &node : candidates(target)) {
            Progress progress = node->work ? node->work() : Progress::done;
            again |= progress != Progress::none;
            *stuck = node->name;
            if (progress == Progress::done) {
                *node = Node{node->name, node->device, {}, {}, true, Clock::now()};
                pending.remove(node);
                break;
            }
        }
    }
    return moved;
}

void block_until(NodeRef target, const char *caller)
{
    for (auto moved = Clock::now(); !is_done(target);) {
        const char *stuck = "";
        if (run_towards(target, &stuck))
            moved = Clock::now();
        else if (std::chrono::duration<double>(Clock::now() - moved).count() > patience)
            breach("%s hangs: %s makes no progress", caller, stuck);
        else
            pause();
    }
    expose_memory(PAGEABLE);
}

void await(const NodeRef &target, const char *caller)
{
    counters.synchronisations++;
    block_until(target, caller);
}

void run_a_little(NodeRef target)
{
    const char *stuck;
    if (!run_towards(target, &stuck))
        pause();
    expose_memory(PAGEABLE);
}

/* A watchdog asks at times that no test controls, so its questions neither count nor make work run. */
bool is_watchdog()
{
    return thread_mode == cudaStreamCaptureModeRelaxed && !has_launched;
}

/* Never reports as finished what was unfinished before the call, so that callers have to poll. */
cudaError_t query(const NodeRef &target)
{
    counters.synchronisations += !is_watchdog();
    if (is_done(target))
        return cudaSuccess;
    if (!is_watchdog())
        run_a_little(target);
    return cudaErrorNotReady;
}

NodeRef tail_of(cudaStream_t handle, const char *caller)
{
    CUstream_st &stream = resolve(handle);
    if (stream.capture)
        breach("%s on a stream that is being captured", caller);
    bool is_default = !streams.count(&stream);
    Node probe{caller, stream.device, {}, {}};
    if (is_default)
        add_implicit_edges(stream, probe);
    return std::all_of(probe.after.begin(), probe.after.end(), is_done) ? stream.tail
                                                                        : append(stream, caller, {});
}

NodeRef node_of(cudaEvent_t event, const char *caller)
{
    if (resolve(event).capture)
        breach("%s on an event that was last recorded in a capture", caller);
    return event->node;
}

} // namespace

namespace emu
{

void enqueue(cudaStream_t stream, const char *name, Work work)
{
    enqueue_polled(stream, name, [device = device_of(stream), work = std::move(work)] {
        expose_memory(device);
        return work();
    });
}

void enqueue_polled(cudaStream_t stream, const char *name, Work work)
{
    append(resolve(stream), name, std::move(work));
}

bool has_room(cudaStream_t stream)
{
    if (!is_full(resolve(stream)))
        return true;
    run_a_little(resolve(stream).launches.front());
    return false;
}

int device_of(cudaStream_t stream)
{
    return resolve(stream).device;
}

bool is_capturing(cudaStream_t stream)
{
    return resolve(stream).capture != nullptr;
}

void forbid_during_capture(const char *caller)
{
    for (cudaStream_t stream : streams) {
        const Capture *capture = stream->capture.get();
        if (!capture || capture->mode == cudaStreamCaptureModeRelaxed ||
            thread_mode == cudaStreamCaptureModeRelaxed)
            continue;
        if (capture->mode == cudaStreamCaptureModeGlobal || capture->thread == std::this_thread::get_id())
            breach("%s while a stream is being captured", caller);
    }
}

void synchronise(cudaStream_t stream, const char *caller)
{
    forbid_during_capture(caller);
    await(tail_of(stream, caller), caller);
}

void synchronise_device(int device, const char *caller)
{
    forbid_during_capture(caller);
    auto all = std::make_shared<Node>(Node{caller, device, {}, {}});
    std::copy_if(pending.rbegin(), pending.rend(), std::back_inserter(all->after),
                 [&](const NodeRef &node) { return node->device == device; });
    pending.push_back(all);
    await(all, caller);
}

} // namespace emu

cudaError_t cudaDeviceSynchronize(void)
{
    EMU_LOCK;
    synchronise_device(current_device(), __func__);
    return check_driver();
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    EMU_LOCK;
    if (cudaError_t error = check_driver())
        return error;
    counters.allocations++;
    streams.insert(*pStream = new CUstream_st{current_device(), !(flags & cudaStreamNonBlocking)});
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *pStream, unsigned flags, int)
{
    return cudaStreamCreateWithFlags(pStream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    EMU_LOCK;
    tail_of(stream, __func__);
    if (!streams.erase(stream))
        breach("%s on the default stream", __func__);
    counters.allocations++;
    delete stream;
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    EMU_LOCK;
    synchronise(stream, __func__);
    return check_driver();
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    EMU_LOCK;
    forbid_during_capture(__func__);
    return query(tail_of(stream, __func__));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    EMU_LOCK;
    if (cudaError_t error = check_driver())
        return error;
    counters.allocations++;
    events.insert(*event = new CUevent_st{current_device(), !(flags & cudaEventDisableTiming)});
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    EMU_LOCK;
    counters.allocations++;
    events.erase(&resolve(event));
    delete event;
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    EMU_LOCK;
    CUstream_st &target = resolve(stream);
    if (resolve(event).device != target.device)
        breach("%s: an event of device %d on a stream of device %d", __func__, event->device, target.device);
    event->node = append(target, __func__, {});
    event->capture = target.capture;
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    EMU_LOCK;
    CUstream_st &target = resolve(stream);
    if (!resolve(event).node)
        return cudaSuccess;
    if (event->capture && event->capture->ended)
        breach("%s: the event was last recorded in a capture that has ended", __func__);
    if (target.capture && target.capture != event->capture)
        breach("%s: a captured stream waits for work outside its capture", __func__);
    if (event->capture && !streams.count(&target))
        breach("%s: the default stream cannot join a capture", __func__);
    target.capture = event->capture;
    append(target, __func__, {}, {event->node});
    return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    EMU_LOCK;
    forbid_during_capture(__func__);
    await(node_of(event, __func__), __func__);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    EMU_LOCK;
    forbid_during_capture(__func__);
    return query(node_of(event, __func__));
}

cudaError_t cudaEventElapsedTime(float *ms, cudaEvent_t start, cudaEvent_t end)
{
    EMU_LOCK;
    for (cudaEvent_t event : {start, end})
        if (!node_of(event, __func__) || !event->node->done || !event->timed)
            breach("%s: an event is unfinished or has no timing", __func__);
    *ms = std::chrono::duration<float, std::milli>(end->node->finished - start->node->finished).count();
    return cudaSuccess;
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode)
{
    std::swap(*mode, thread_mode);
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus *pCaptureStatus)
{
    EMU_LOCK;
    *pCaptureStatus = is_capturing(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *captureStatus_out,
                                     unsigned long long *id_out, cudaGraph_t *, const cudaGraphNode_t **,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData **,
#endif
                                     size_t *)
{
    EMU_LOCK;
    if (is_capturing(stream))
        *id_out = resolve(stream).capture->id;
    return cudaStreamIsCapturing(stream, captureStatus_out);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode)
{
    EMU_LOCK;
    if (!streams.count(stream) || stream->capture)
        breach("%s on the default stream, or on one that is being captured", __func__);
    stream->capture = std::make_shared<Capture>(Capture{stream, std::this_thread::get_id(), mode, {}});
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *pGraph)
{
    EMU_LOCK;
    std::shared_ptr<Capture> capture = resolve(stream).capture;
    if (!capture || capture->origin != stream)
        breach("%s on a stream that began no capture", __func__);
    std::set<Node *> joined = ancestors(stream->captured_tail);
    for (const NodeRef &node : capture->nodes)
        if (node->work && !joined.count(node.get()))
            breach("%s: %s on another stream was never joined", __func__, node->name);
    for (cudaStream_t member : streams)
        if (member->capture == capture)
            member->capture = nullptr, member->captured_tail = nullptr;
    capture->ended = true;
    /* Only the graph keeps its work alive. */
    for (cudaEvent_t event : events)
        if (event->capture == capture)
            event->node = std::make_shared<Node>(Node{__func__, event->device, {}, {}});
    *pGraph = new CUgraph_st{std::move(capture->nodes)};
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *pGraphExec, cudaGraph_t graph, unsigned long long)
{
    *pGraphExec = new CUgraphExec_st{graph->nodes, {}};
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream)
{
    EMU_LOCK;
    tail_of(stream, __func__);
    NodeRef start = append(resolve(stream), __func__, {}, {graphExec->last_launch});
    std::map<NodeRef, NodeRef> copies{{nullptr, start}};
    Nodes all;
    for (const NodeRef &node : graphExec->nodes) {
        NodeRef copy = copies[node] = std::make_shared<Node>(*node);
        for (NodeRef &earlier : copy->after)
            earlier = copies.at(earlier);
        pending.push_back(copy);
        all.push_back(copy);
    }
    graphExec->last_launch = append(resolve(stream), __func__, {}, {all.rbegin(), all.rend()});
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    EMU_LOCK;
    delete graph;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec)
{
    EMU_LOCK;
    delete graphExec;
    return cudaSuccess;
}
