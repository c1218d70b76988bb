/* Each CUDA thread is a fiber. A warp runs until it ends or meets a barrier, and only then does the next one
 * start, so that a missing barrier shows in at least one order. */
#include "cuda/emu/kernel.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <vector>

#include <link.h>

#include "cuda/emu/fiber.h"
#include "cuda/emu/runtime.h"

uint3 threadIdx, blockIdx;
dim3 blockDim, gridDim;

namespace emu
{

unsigned lane;

namespace
{

std::set<std::pair<int, const void *>> loaded; /* Devices and kernels. */

constexpr unsigned LANES = 32, MOST_THREADS = 1024;
constexpr int64_t GARBAGE = 0x7badbad57badbad5;

/* The members of a set, for range-based loops. */
struct Bits {
    unsigned set;
    // clang-format off
    Bits begin() const { return *this; }
    Bits end() const { return {0}; }
    bool operator!=(Bits other) const { return set != other.set; }
    unsigned operator*() const { return __builtin_ctz(set); }
    void operator++() { set &= set - 1; }
    // clang-format on
};

struct Thread {
    Fiber fiber;
    uint3 index;
    WarpOp op;
    unsigned mask, source;
    int64_t value, result;
};

/* Sets of lanes. A live lane that is neither ready nor waiting for its warp is at the barrier. */
struct Warp {
    unsigned alive, ready, waiting;
};

Thread threads[MOST_THREADS];
Warp warps[MOST_THREADS / LANES];
unsigned warp, warp_count, ready_warps;
Fiber host;

Votes votes, last_votes;
int barrier_line;

const char *removed_file;
int removed_line;

void (*run_thread)(const void *);
const void *arguments;

/* Removes and returns one member of a set. */
unsigned take(unsigned &set)
{
    unsigned member;
    if (order == EMU_SHUFFLED) {
        unsigned later = set & ~0u << random_below(LANES);
        member = __builtin_ctz(later ? later : set);
    } else {
        member = order == EMU_ASCENDING ? __builtin_ctz(set) : LANES - 1 - __builtin_clz(set);
    }
    set &= ~(1u << member);
    return member;
}

int64_t fold(WarpOp op, int64_t total, int64_t value)
{
    switch (op) {
    case WarpOp::add:
        return total + value;
    case WarpOp::min:
        return std::min(total, value);
    case WarpOp::max:
        return std::max(total, value);
    case WarpOp::bit_and:
        return total & value;
    case WarpOp::bit_xor:
        return total ^ value;
    default:
        return total | value;
    }
}

void complete(Thread *lanes, unsigned group, WarpOp op)
{
    if (op == WarpOp::shuffle) {
        for (unsigned i : Bits{group})
            lanes[i].result = group >> lanes[i].source & 1 ? lanes[lanes[i].source].value : GARBAGE;
    } else if (op == WarpOp::match) {
        for (unsigned i : Bits{group}) {
            lanes[i].result = 0;
            for (unsigned j : Bits{group})
                lanes[i].result |= int64_t{lanes[j].value == lanes[i].value} << j;
        }
    } else {
        int64_t total = lanes[__builtin_ctz(group)].value;
        for (unsigned i : Bits{group & (group - 1)})
            total = fold(op, total, lanes[i].value);
        for (unsigned i : Bits{group})
            lanes[i].result = total;
    }
}

/* No lane of the warp can run, so at least one of its collectives must have all its members. */
void complete_collectives()
{
    Warp &state = warps[warp];
    Thread *lanes = &threads[warp * LANES];
    for (unsigned left = state.waiting; left;) {
        const Thread &first = lanes[__builtin_ctz(left)];
        unsigned group = first.mask & state.alive, agreeing = 0;
        for (unsigned i : Bits{group & state.waiting})
            agreeing |= unsigned{lanes[i].mask == first.mask && lanes[i].op == first.op} << i;
        left &= ~agreeing;
        if (agreeing == group) {
            complete(lanes, group, first.op);
            state.ready |= group;
        }
    }
    if (!state.ready)
        breach("in block %u, lanes %08x of warp %u wait with the mask %08x for lanes that do something else",
               blockIdx.x, state.waiting, warp, lanes[__builtin_ctz(state.waiting)].mask);
    state.waiting &= ~state.ready;
}

void release_block()
{
    last_votes = votes;
    votes = {};
    for (unsigned i = 0; i < warp_count; i++) {
        warps[i].ready = warps[i].alive;
        ready_warps |= unsigned{warps[i].alive != 0} << i;
    }
}

Fiber &next_fiber()
{
    if (!warps[warp].ready && warps[warp].waiting)
        complete_collectives();
    if (!warps[warp].ready) {
        if (!ready_warps)
            release_block();
        if (!ready_warps)
            return host;
        warp = take(ready_warps);
    }
    lane = take(warps[warp].ready);
    Thread &thread = threads[warp * LANES + lane];
    threadIdx = thread.index;
    return thread.fiber;
}

[[noreturn]] void thread_main()
{
    for (Thread &self = threads[warp * LANES + lane];;) {
        run_thread(arguments);
        warps[warp].alive &= ~(1u << lane);
        self.fiber.switch_to(next_fiber());
    }
}

/* __shared__ variables are the thread-local storage of the kernel's module; see device.h. */
struct SharedMemory {
    const void *kernel;
    char *data = nullptr;
    size_t size = 0;
};

[[maybe_unused]] int find_shared_memory(dl_phdr_info *module, size_t, void *context)
{
    auto &shared = *static_cast<SharedMemory *>(context);
    bool holds_kernel = false;
    size_t size = 0;
    for (int i = 0; i < module->dlpi_phnum; i++) {
        const auto &segment = module->dlpi_phdr[i];
        uintptr_t offset = reinterpret_cast<uintptr_t>(shared.kernel) - module->dlpi_addr - segment.p_vaddr;
        holds_kernel |= segment.p_type == PT_LOAD && offset < segment.p_memsz;
        size = segment.p_type == PT_TLS ? segment.p_memsz : size;
    }
    if (holds_kernel && module->dlpi_tls_data)
        shared = {shared.kernel, static_cast<char *>(module->dlpi_tls_data), size};
    return holds_kernel;
}

uint3 unflatten(size_t index, dim3 size)
{
    return {unsigned(index % size.x), unsigned(index / size.x % size.y), unsigned(index / size.x / size.y)};
}

void run_grid(const void *kernel)
{
    unsigned thread_count = blockDim.x * blockDim.y * blockDim.z;
    warp_count = (thread_count + LANES - 1) / LANES;
    for (unsigned i = 0; i < thread_count; i++) {
        threads[i].index = unflatten(i, blockDim);
        if (!threads[i].fiber.started())
            threads[i].fiber.start(thread_main);
    }

    std::vector<size_t> blocks(size_t{gridDim.x} * gridDim.y * gridDim.z);
    std::iota(blocks.begin(), blocks.end(), 0);
    if (order == EMU_DESCENDING)
        std::reverse(blocks.begin(), blocks.end());
    for (size_t i = 1; order == EMU_SHUFFLED && i < blocks.size(); i++)
        std::swap(blocks[i], blocks[random_below(i + 1)]);

    SharedMemory shared{kernel};
#ifndef __SANITIZE_ADDRESS__
    dl_iterate_phdr(find_shared_memory, &shared);
#endif
    std::vector<char> true_thread_locals(shared.data, shared.data + shared.size);
    uint64_t busiest = 0;
    for (size_t block : blocks) {
        uint64_t loaded_before = counters.loaded_bytes;
        blockIdx = unflatten(block, gridDim);
        std::fill_n(shared.data, shared.size, '\xd7');
        for (unsigned i = 0; i < warp_count; i++)
            warps[i] = {uint32_t((uint64_t{1} << std::min(LANES, thread_count - i * LANES)) - 1), 0, 0};
        warp = 0;
        host.switch_to(next_fiber());
        busiest = std::max(busiest, counters.loaded_bytes - loaded_before);
    }
    counters.blocks += blocks.size();
    counters.serial_bytes += busiest;
    std::copy(true_thread_locals.begin(), true_thread_locals.end(), shared.data);
}

} // namespace

int64_t warp_collective(WarpOp op, unsigned mask, int64_t value, unsigned source)
{
    if (!(mask >> lane & 1))
        breach("lane %u is not in its own mask %08x", lane, mask);
    Thread &self = threads[warp * LANES + lane];
    self.op = op;
    self.mask = mask;
    self.value = value;
    self.source = source;
    warps[warp].waiting |= 1u << lane;
    self.fiber.switch_to(next_fiber());
    return self.result;
}

Votes barrier(bool vote, int line)
{
    if (votes.yes + votes.no > 0 && line != barrier_line)
        breach("threads of block %u wait at different barriers, on lines %d and %d", blockIdx.x, barrier_line,
               line);
    barrier_line = line;
    (vote ? votes.yes : votes.no)++;
    Thread &self = threads[warp * LANES + lane];
    self.fiber.switch_to(next_fiber());
    return last_votes;
}

void count_load(const void *address, size_t size)
{
    if (reinterpret_cast<uintptr_t>(address) % size)
        breach("a load of %zu bytes from %p is misaligned", size, address);
    counters.loaded_bytes += size;
}

bool is_removed(const char *file, int line)
{
    return line == removed_line && std::strcmp(basename(file), removed_file) == 0;
}

void check_argument(const void *pointer)
{
    EMU_LOCK;
    if (pointer && owner_of(pointer, 0, "a kernel") == PAGEABLE)
        breach("a kernel is given %p, which is not device memory", pointer);
}

cudaError_t launch(const cudaLaunchConfig_t *config, const void *kernel, void (*run)(const void *),
                   const void *closure, void (*destroy)(const void *))
{
    EMU_LOCK;
    std::shared_ptr<const void> owner(closure, destroy);
    if (cudaError_t error = check_driver())
        return error;
    dim3 grid = config->gridDim, block = config->blockDim;
    uint64_t thread_count = uint64_t{block.x} * block.y * block.z;
    if (thread_count - 1 >= MOST_THREADS || block.z > 64 || grid.x - 1 >= INT32_MAX || grid.y - 1 >= 65535 ||
        grid.z - 1 >= 65535)
        breach("cannot launch %u x %u x %u blocks of %u x %u x %u threads", grid.x, grid.y, grid.z, block.x,
               block.y, block.z);
    if (config->dynamicSmemBytes || config->numAttrs)
        breach("dynamic shared memory and launch attributes are not emulated");
    if (device_of(config->stream) != current_device())
        breach("a launch on a stream of device %d while device %d is current", device_of(config->stream),
               current_device());
    counters.launches++;
    counters.lazy_loads += loaded.emplace(current_device(), kernel).second;
    enqueue(config->stream, "a kernel", [=] {
        gridDim = grid;
        blockDim = block;
        run_thread = run;
        arguments = owner.get();
        run_grid(kernel);
        return Progress::done;
    });
    return cudaSuccess;
}

} // namespace emu

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attr, const void *func)
{
    EMU_LOCK;
    *attr = {};
    emu::loaded.emplace(emu::current_device(), func);
    return emu::check_driver();
}

void emu_remove_barrier(const char *file, int line)
{
    emu::removed_file = file;
    emu::removed_line = line;
}
