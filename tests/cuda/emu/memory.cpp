/* Device memory starts as garbage, lies between guard pages, and can be touched only by its device's work. */
#include <algorithm>
#include <cstring>
#include <map>
#include <vector>

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/emu/runtime.h"

using namespace emu;

namespace
{

constexpr size_t ALIGNMENT = 256;
constexpr char GARBAGE = '\xd7';

/* Larger allocations stay untouched beyond this, so that tests of huge counts cost only what they use. */
constexpr size_t MOST_GARBAGE = size_t{64} << 20;

const size_t PAGE = sysconf(_SC_PAGESIZE);

struct Allocation {
    char *pages, *data;
    size_t length, size;
    int owner;
};

std::map<const char *, Allocation> allocations;
int exposed = PAGEABLE;
int allocations_until_failure = -1;

void protect(const Allocation &allocation, bool open)
{
    if (mprotect(allocation.pages, allocation.length, open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        breach("mprotect failed");
}

cudaError_t allocate(void **pointer, size_t size, int owner, const char *caller)
{
    EMU_LOCK;
    if (cudaError_t error = check_driver())
        return error;
    forbid_during_capture(caller);
    counters.allocations++;
    *pointer = nullptr;
    if (size == 0)
        return cudaSuccess;
    bool is_doomed = allocations_until_failure == 0;
    allocations_until_failure -= allocations_until_failure >= 0;
    if (size > size_t{1} << 36 || is_doomed)
        return fail(cudaErrorMemoryAllocation);

    size_t length = (size + PAGE - 1) / PAGE * PAGE;
    void *map =
        mmap(nullptr, length + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (map == MAP_FAILED)
        return fail(cudaErrorMemoryAllocation);
    char *pages = static_cast<char *>(map) + PAGE;
    Allocation allocation{pages, pages + (length - size) / ALIGNMENT * ALIGNMENT, length, size, owner};
    protect(allocation, true);
    memset(pages, GARBAGE, std::min(length, MOST_GARBAGE));
    memset(pages + length - PAGE, GARBAGE, PAGE);
    ASAN_POISON_MEMORY_REGION(pages, allocation.data - pages);
    ASAN_POISON_MEMORY_REGION(allocation.data + size, pages + length - (allocation.data + size));
    protect(allocation, owner == PINNED);
    allocations[allocation.data] = allocation;
    *pointer = allocation.data;
    return cudaSuccess;
}

void check_margin(const Allocation &allocation, const char *begin, const char *end)
{
    ASAN_UNPOISON_MEMORY_REGION(begin, end - begin);
    if (std::count(begin, end, GARBAGE) != end - begin)
        breach("something was written just outside an allocation of %zu bytes", allocation.size);
}

cudaError_t release(void *pointer, bool pinned, const char *caller)
{
    EMU_LOCK;
    if (!pointer)
        return check_driver();
    auto found = allocations.find(static_cast<char *>(pointer));
    if (found == allocations.end() || (found->second.owner == PINNED) != pinned)
        breach("%s: %p is not such an allocation", caller, pointer);
    Allocation allocation = found->second;
    synchronise_device(pinned ? current_device() : allocation.owner, caller);
    counters.allocations++;
    protect(allocation, true);
    check_margin(allocation, allocation.pages, allocation.data);
    check_margin(allocation, allocation.data + allocation.size, allocation.pages + allocation.length);
    munmap(allocation.pages - PAGE, allocation.length + 2 * PAGE);
    allocations.erase(allocation.data);
    return cudaSuccess;
}

void check_reach(int owner, cudaStream_t stream, const char *caller)
{
    if (owner >= 0 && owner != device_of(stream))
        breach("%s: memory of device %d on a stream of device %d", caller, owner, device_of(stream));
}

cudaMemcpyKind direction(int from, int to)
{
    if (from >= 0)
        return to >= 0 ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
    return to >= 0 ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
}

} // namespace

namespace emu
{

int owner_of(const void *data, size_t size, const char *caller)
{
    const char *begin = static_cast<const char *>(data);
    auto after = allocations.upper_bound(begin);
    if (after == allocations.begin())
        return PAGEABLE;
    const Allocation &allocation = std::prev(after)->second;
    size_t offset = begin - allocation.data;
    if (offset > allocation.size)
        return PAGEABLE;
    if (size > allocation.size - offset)
        breach("%s: %zu bytes at offset %zu overrun an allocation of %zu", caller, size, offset,
               allocation.size);
    return allocation.owner;
}

void expose_memory(int device)
{
    if (device == exposed)
        return;
    for (auto &[data, allocation] : allocations)
        if (allocation.owner == device || allocation.owner == exposed)
            protect(allocation, allocation.owner == device);
    exposed = device;
}

} // namespace emu

void emu_fail_allocation_after(int count)
{
    allocations_until_failure = count;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    return allocate(devPtr, size, current_device(), __func__);
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    return allocate(ptr, size, PINNED, __func__);
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned)
{
    return allocate(pHost, size, PINNED, __func__);
}

cudaError_t cudaFree(void *devPtr)
{
    return release(devPtr, false, __func__);
}

cudaError_t cudaFreeHost(void *ptr)
{
    return release(ptr, true, __func__);
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *ptr)
{
    EMU_LOCK;
    if (cudaError_t error = check_driver())
        return error;
    int owner = owner_of(ptr, 0, __func__);
    *attributes = {};
    attributes->type = owner >= 0 ? cudaMemoryTypeDevice
                                  : (owner == PINNED ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered);
    attributes->device = owner == PINNED ? current_device() : owner;
    attributes->devicePointer = owner == PAGEABLE ? nullptr : const_cast<void *>(ptr);
    attributes->hostPointer = owner >= 0 ? nullptr : const_cast<void *>(ptr);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    EMU_LOCK;
    if (count == 0)
        return cudaSuccess;
    int from = owner_of(src, count, __func__), to = owner_of(dst, count, __func__);
    check_reach(from, stream, __func__);
    check_reach(to, stream, __func__);
    if (kind != cudaMemcpyDefault && kind != direction(from, to))
        breach("%s: the kind is %d, but the pointers need %d", __func__, kind, direction(from, to));
    auto begin = reinterpret_cast<uintptr_t>(src), target = reinterpret_cast<uintptr_t>(dst);
    if (begin < target + count && target < begin + count)
        breach("%s: the ranges overlap", __func__);
    if ((from == PAGEABLE || to == PAGEABLE) && is_capturing(stream))
        breach("%s: pageable memory in a captured stream", __func__);
    counters.bytes_to_host += direction(from, to) == cudaMemcpyDeviceToHost ? count : 0;
    counters.bytes_to_device += direction(from, to) == cudaMemcpyHostToDevice ? count : 0;

    /* Pageable memory is read at once, but reaches the device only in its turn. The call may wait. */
    std::shared_ptr<std::vector<char>> staged;
    if (from == PAGEABLE) {
        counters.synchronisations++;
        staged = std::make_shared<std::vector<char>>((const char *)src, (const char *)src + count);
    }
    enqueue(stream, __func__, [=] {
        memcpy(dst, staged ? staged->data() : src, count);
        return Progress::done;
    });
    if (to == PAGEABLE)
        synchronise(stream, __func__);
    return cudaSuccess;
}

/* It returns early where CUDA's may: within a device, and from pageable memory to a device. */
cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, cudaMemcpyKind kind)
{
    EMU_LOCK;
    forbid_during_capture(__func__);
    int from = owner_of(src, count, __func__), to = owner_of(dst, count, __func__);
    if (from == PAGEABLE)
        synchronise(nullptr, __func__);
    cudaMemcpyAsync(dst, src, count, kind, nullptr);
    if (from == PINNED || to == PINNED)
        synchronise(nullptr, __func__);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    EMU_LOCK;
    if (count == 0)
        return cudaSuccess;
    int owner = owner_of(devPtr, count, __func__);
    if (owner == PAGEABLE)
        breach("%s: %p is not device memory", __func__, devPtr);
    check_reach(owner, stream, __func__);
    enqueue(stream, __func__, [=] {
        memset(devPtr, value, count);
        return Progress::done;
    });
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return cudaMemsetAsync(devPtr, value, count, nullptr);
}
