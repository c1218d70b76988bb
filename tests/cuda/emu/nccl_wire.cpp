#include "cuda/emu/nccl_wire.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <string>

#include <sys/mman.h>

namespace emu
{

namespace
{

/* Launches run one at a time, and those of a communicator in the order of their calls. Across communicators,
 * only streams and NCCL_LAUNCH_ORDER_IMPLICIT order them. Ranks that start them in different orders hang, as
 * they may with NCCL. */
std::set<uint64_t> unfinished;
uint64_t next_ticket;
const void *running;

/* As NCCL does, this reads the variable once, at the first launch. */
bool orders_implicitly()
{
    static const char *const text = getenv("NCCL_LAUNCH_ORDER_IMPLICIT");
    static const bool is_on = text && !strcmp(text, "1");
    return is_on;
}

struct Transfer {
    const Operation *operation;
    int peer;
    bool sending;
    char *data;
    size_t size, moved = 0;
    bool posted = false, done = false;
};

std::string describe(const Signature &s)
{
    return std::string(name_of(s.kind)) + " of " + std::to_string(s.count) + " values of type " +
           std::to_string(s.type) + ", operation " + std::to_string(s.op) + ", root " +
           std::to_string(s.root) + (s.captured ? ", captured" : ", not captured");
}

Signature on_the_wire(const Operation &operation)
{
    Signature signature = operation.signature;
    signature.kind = signature.kind == Kind::recv ? Kind::send : signature.kind;
    return signature;
}

Mailbox &mailbox_of(const Transfer &transfer)
{
    const Endpoint &self = *transfer.operation->endpoint;
    auto &boxes = self.world->mailboxes[transfer.operation->signature.kind > Kind::recv];
    return transfer.sending ? boxes[self.rank][transfer.peer] : boxes[transfer.peer][self.rank];
}

bool step(Transfer &transfer)
{
    Mailbox &box = mailbox_of(transfer);
    if (box.full == transfer.sending)
        return false;
    expose_memory(transfer.operation->endpoint->device);
    size_t piece = std::min(sizeof box.data, transfer.size - transfer.moved);
    Signature ours = on_the_wire(*transfer.operation);
    if (transfer.sending) {
        transfer.done = transfer.posted && piece == 0;
        if (transfer.done)
            return true;
        box.signature = ours;
        std::copy_n(transfer.data + transfer.moved, piece, box.data);
        transfer.posted = true;
    } else {
        if (!tolerates_mismatches && describe(box.signature) != describe(ours))
            breach("NCCL mismatch: rank %d has %s, but rank %d has %s", transfer.peer,
                   describe(box.signature).c_str(), transfer.operation->endpoint->rank,
                   describe(ours).c_str());
        std::copy_n(box.data, piece, transfer.data + transfer.moved);
        transfer.done = transfer.moved + piece == transfer.size;
    }
    transfer.moved += piece;
    box.full = transfer.sending;
    return true;
}

/* As NCCL may, this rounds to the type at each step, does not go in rank order,
 * and drops NaN from extremes. */
template <typename T, typename Wide> void reduce(const Operation &operation, const char *parts)
{
    size_t count = operation.signature.count;
    int ranks = operation.endpoint->ranks;
    ncclRedOp_t op = operation.signature.op;
    constexpr bool is_integer = std::is_integral_v<T>;
    for (size_t i = 0; i < count; i++) {
        T total{};
        for (int rank = ranks - 1; rank >= 0; rank--) {
            T value = reinterpret_cast<const T *>(parts)[rank * count + i];
            if (op == ncclAvg && !is_integer)
                value = T(Wide(value) * (Wide(1) / Wide(ranks)));
            if (rank == ranks - 1)
                total = value;
            else if (op == ncclMax || op == ncclMin)
                total = total != total || (op == ncclMax ? value > total : value < total) ? value : total;
            else
                total = T(Wide(total) + Wide(value));
        }
        if constexpr (is_integer)
            total = op == ncclAvg ? T(total / T(ranks)) : total;
        reinterpret_cast<T *>(operation.recv)[i] = total;
    }
}

void reduce(const Operation &operation, const char *parts)
{
    switch (operation.signature.type) {
    case ncclUint8:
        return reduce<uint8_t, unsigned>(operation, parts);
    case ncclInt32:
        return reduce<int32_t, uint32_t>(operation, parts);
    case ncclInt64:
        return reduce<int64_t, uint64_t>(operation, parts);
    case ncclFloat16:
        return reduce<__half, float>(operation, parts);
    case ncclBfloat16:
        return reduce<__nv_bfloat16, float>(operation, parts);
    case ncclFloat32:
        return reduce<float, float>(operation, parts);
    case ncclFloat64:
        return reduce<double, double>(operation, parts);
    default:
        breach("sums of NCCL's type %d are not emulated", operation.signature.type);
    }
}

class Launch
{
  public:
    Launch(std::vector<Operation> operations, uint64_t ticket)
        : operations_(std::move(operations)), ticket_(ticket)
    {
    }

    Progress operator()()
    {
        for (const Operation &operation : operations_)
            if (operation.endpoint->aborted)
                return finish();
        if (running != this) {
            const auto &earlier = orders_implicitly() ? unfinished : operations_[0].endpoint->unfinished;
            if (running || (ticket_ && ticket_ != *earlier.begin()))
                return Progress::none;
            running = this;
            for (const Operation &operation : operations_)
                post(operation);
        }

        bool moved = false;
        std::set<std::pair<Mailbox *, bool>> busy;
        for (Transfer &transfer : transfers_) {
            if (transfer.done || busy.count({&mailbox_of(transfer), transfer.sending}))
                continue;
            Endpoint &self = *transfer.operation->endpoint;
            bool peer_left = self.world->members[transfer.peer].aborted;
            if (step(transfer))
                moved = true;
            else if (peer_left)
                self.error = ncclRemoteError;
            if (!transfer.done)
                busy.insert({&mailbox_of(transfer), transfer.sending});
        }
        if (!busy.empty())
            return moved ? Progress::some : Progress::none;
        for (size_t i = 0; i < operations_.size(); i++)
            deliver(operations_[i], parts_[i]);
        return finish();
    }

  private:
    Progress finish()
    {
        unfinished.erase(ticket_);
        operations_[0].endpoint->unfinished.erase(ticket_);
        running = running == this ? nullptr : running;
        return Progress::done;
    }

    /* In a collective every rank writes to every other, if only to compare signatures. */
    void post(const Operation &operation)
    {
        const Signature &signature = operation.signature;
        size_t size = signature.count * size_of(signature.type);
        char *send = const_cast<char *>(operation.send);
        int self = operation.endpoint->rank, ranks = operation.endpoint->ranks;
        if (signature.kind <= Kind::recv) {
            bool sending = signature.kind == Kind::send;
            parts_.emplace_back();
            if (sending && buffers_sends && operation.peer != self) {
                expose_memory(operation.endpoint->device);
                operation.endpoint->buffered.push_back({signature, operation.peer, {send, send + size}});
                return;
            }
            transfers_.push_back(
                {&operation, operation.peer, sending, sending ? send : operation.recv, size});
            return;
        }
        char *parts = parts_.emplace_back(size * ranks).data();
        auto size_from = [&](int rank) {
            return signature.kind != Kind::broadcast || rank == signature.root ? size : 0;
        };
        for (int peer = 0; peer < ranks; peer++) {
            size_t offset = signature.kind == Kind::reduce_scatter ? peer * size : 0;
            transfers_.push_back({&operation, peer, true, send + offset, size_from(self)});
            transfers_.push_back({&operation, peer, false, parts + peer * size, size_from(peer)});
        }
    }

    static void deliver(const Operation &operation, const std::vector<char> &parts)
    {
        expose_memory(operation.endpoint->device);
        size_t size = parts.size() / operation.endpoint->ranks;
        if (operation.signature.kind == Kind::allgather)
            memcpy(operation.recv, parts.data(), parts.size());
        else if (operation.signature.kind == Kind::broadcast)
            memcpy(operation.recv, parts.data() + operation.signature.root * size, size);
        else if (operation.signature.kind > Kind::recv)
            reduce(operation, parts.data());
    }

    std::vector<Operation> operations_;
    uint64_t ticket_;
    std::vector<Transfer> transfers_;
    std::vector<std::vector<char>> parts_;
};

} // namespace

Endpoint::~Endpoint()
{
    munmap(world, sizeof *world);
}

size_t size_of(ncclDataType_t type)
{
    static const size_t sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    if (size_t(type) >= std::size(sizes))
        breach("NCCL's type %d is not emulated", type);
    return sizes[type];
}

const char *name_of(Kind kind)
{
    static const char *const names[] = {"ncclSend",          "ncclRecv",      "ncclAllReduce",
                                        "ncclReduceScatter", "ncclAllGather", "ncclBroadcast"};
    return names[int(kind)];
}

void launch_group(const std::vector<Operation> &operations)
{
    const Operation &first = operations.front();
    uint64_t ticket = first.signature.captured ? 0 : *unfinished.insert(++next_ticket).first;
    if (ticket)
        first.endpoint->unfinished.insert(ticket);
    orders_implicitly();
    counters.nccl_launches++;
    enqueue_polled(first.stream, name_of(first.signature.kind), Launch(operations, ticket));
}

bool drain(const std::shared_ptr<Endpoint> &endpoint)
{
    if (endpoint->buffered.empty())
        return true;
    Endpoint::BufferedSend &send = endpoint->buffered.front();
    Operation operation{endpoint, send.signature, nullptr, nullptr, send.peer, nullptr, nullptr};
    Transfer transfer{&operation,        send.peer,  true,       send.bytes.data(),
                      send.bytes.size(), send.moved, send.posted};
    step(transfer);
    send.moved = transfer.moved;
    send.posted = transfer.posted;
    if (transfer.done)
        endpoint->buffered.pop_front();
    return false;
}

} // namespace emu
