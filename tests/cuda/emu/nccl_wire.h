/* How the double of NCCL moves data between processes: through one shared mapping for each communicator. */
#ifndef TESTS_CUDA_EMU_NCCL_WIRE_H
#define TESTS_CUDA_EMU_NCCL_WIRE_H

#include <atomic>
#include <list>
#include <set>
#include <vector>

#include <nccl.h>

#include "cuda/emu/runtime.h"

namespace emu
{

constexpr int MOST_RANKS = 8;

enum class Kind { send, recv, allreduce, reduce_scatter, allgather, broadcast };

/* What both ends must agree on. A receive is described as a send. */
struct Signature {
    Kind kind;
    size_t count;
    ncclDataType_t type;
    ncclRedOp_t op;
    int root;
    bool captured;
};

/* Holds one piece of a message. The sender goes on only once the receiver has taken it. */
struct Mailbox {
    std::atomic<bool> full;
    Signature signature;
    char data[256 << 10];
};

struct World {
    std::atomic<int> arrived;
    struct {
        char host[64];
        int device, ranks;
        std::atomic<bool> present, aborted;
    } members[MOST_RANKS];
    Mailbox mailboxes[2][MOST_RANKS][MOST_RANKS];
};

/* One rank's end. Work that is queued or captured keeps it alive. */
struct Endpoint {
    World *world;
    int rank, ranks, device;
    ncclResult_t error = ncclSuccess;
    bool aborted = false;
    std::set<uint64_t> unfinished = {}; /* The tickets of its launches. */
    /* See emu_buffer_sends(). */
    struct BufferedSend {
        Signature signature;
        int peer;
        std::vector<char> bytes;
        size_t moved = 0;
        bool posted = false;
    };
    std::list<BufferedSend> buffered = {};
    ~Endpoint();
};

struct Operation {
    std::shared_ptr<Endpoint> endpoint;
    Signature signature;
    const char *send;
    char *recv;
    int peer;
    cudaStream_t stream;
    std::shared_ptr<char> in_graph;
};

size_t size_of(ncclDataType_t type);
const char *name_of(Kind kind);

/* Enqueues operations that progress together. */
void launch_group(const std::vector<Operation> &operations);

/* Moves buffered sends along, and gives whether all have left. */
bool drain(const std::shared_ptr<Endpoint> &endpoint);

} // namespace emu

#endif
