/* Devices, errors and the settings of the emulator. */
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <utility>

#include "cuda/emu/runtime.h"

namespace
{

/* Few, so that small tensors already make the grid-stride loops go round. */
int multiprocessors = 4;
constexpr int THREADS_PER_MULTIPROCESSOR = 2048;

std::mutex mutex;
thread_local int lock_depth;

int device_count = 4;
thread_local int device_in_use;
thread_local cudaError_t last_error;

cudaError_t check_device(int device)
{
    if (cudaError_t error = emu::check_driver())
        return error;
    return device >= 0 && device < device_count ? cudaSuccess : emu::fail(cudaErrorInvalidDevice);
}

} // namespace

namespace emu
{

emu_order order = EMU_SHUFFLED;
emu_counters counters;
double patience = 120;
bool buffers_sends, tolerates_mismatches;

Lock::Lock()
{
    if (lock_depth++ == 0)
        mutex.lock();
}

Lock::~Lock()
{
    if (--lock_depth == 0)
        mutex.unlock();
}

void pause()
{
    expose_memory(PAGEABLE);
    mutex.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(50));
    mutex.lock();
}

void breach(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("emulator: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    abort();
}

uint32_t random_below(uint32_t bound)
{
    static uint64_t state;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((state >> 32) * bound >> 32);
}

int current_device()
{
    return device_in_use;
}

cudaError_t fail(cudaError_t error)
{
    return last_error = error;
}

cudaError_t check_driver()
{
    if (device_count > 0)
        return cudaSuccess;
    return fail(device_count == EMU_NO_DRIVER ? cudaErrorInsufficientDriver : cudaErrorNoDevice);
}

} // namespace emu

void emu_set_order(emu_order order)
{
    emu::order = order;
}

emu_counters emu_count(void)
{
    EMU_LOCK;
    return emu::counters;
}

void emu_set_multiprocessors(int count)
{
    multiprocessors = count;
}

void emu_set_device_count(int count)
{
    device_count = count;
}

void emu_set_patience(double seconds)
{
    emu::patience = seconds;
}

void emu_buffer_sends(void)
{
    emu::buffers_sends = true;
}

void emu_tolerate_mismatches(void)
{
    emu::tolerates_mismatches = true;
}

cudaError_t cudaDriverGetVersion(int *driverVersion)
{
    *driverVersion = device_count == EMU_NO_DRIVER ? 0 : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion)
{
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    if (cudaError_t error = emu::check_driver())
        return error;
    *count = device_count;
    return cudaSuccess;
}

cudaError_t cudaGetDevice(int *device)
{
    if (cudaError_t error = emu::check_driver())
        return error;
    *device = device_in_use;
    return cudaSuccess;
}

cudaError_t cudaSetDevice(int device)
{
    if (cudaError_t error = check_device(device))
        return error;
    device_in_use = device;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attr, int device)
{
    const std::pair<cudaDeviceAttr, int> attributes[] = {
        {cudaDevAttrMultiProcessorCount, multiprocessors},
        {cudaDevAttrMaxThreadsPerMultiProcessor, THREADS_PER_MULTIPROCESSOR},
        {cudaDevAttrMaxThreadsPerBlock, 1024},
        {cudaDevAttrMaxSharedMemoryPerBlock, 48 << 10},
        {cudaDevAttrL2CacheSize, 1 << 20},
        {cudaDevAttrWarpSize, 32},
        {cudaDevAttrComputeCapabilityMajor, 8},
        {cudaDevAttrComputeCapabilityMinor, 0},
    };
    if (cudaError_t error = check_device(device))
        return error;
    for (auto [known, known_value] : attributes)
        if (known == attr) {
            *value = known_value;
            return cudaSuccess;
        }
    emu::breach("cudaDeviceGetAttribute: attribute %d is not emulated", attr);
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *prop, int device)
{
    if (cudaError_t error = check_device(device))
        return error;
    *prop = {};
    snprintf(prop->name, sizeof prop->name, "Emulated GPU");
    prop->major = 8;
    prop->multiProcessorCount = multiprocessors;
    prop->maxThreadsPerMultiProcessor = THREADS_PER_MULTIPROCESSOR;
    prop->totalGlobalMem = size_t{16} << 30;
    return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device)
{
    if (cudaError_t error = check_device(device))
        return error;
    /* As in tests/link/data/eight-gpus.xml, with the even devices on the second socket. */
    snprintf(pciBusId, len, "0000:%02X:00.0", (device % 2 ? 0x21 : 0xa1) + device / 2);
    return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority)
{
    *leastPriority = 0;
    *greatestPriority = -5;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *numBlocks, const void *,
                                                                   int blockSize, size_t, unsigned)
{
    *numBlocks = THREADS_PER_MULTIPROCESSOR / blockSize;
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void)
{
    return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaPeekAtLastError(void)
{
    return last_error;
}

const char *cudaGetErrorName(cudaError_t error)
{
#define NAME(code)                                                                                           \
    case code:                                                                                               \
        return #code
    switch (error) {
        NAME(cudaSuccess);
        NAME(cudaErrorMemoryAllocation);
        NAME(cudaErrorInsufficientDriver);
        NAME(cudaErrorNoDevice);
        NAME(cudaErrorInvalidDevice);
        NAME(cudaErrorNotReady);
    default:
        return "cudaErrorUnknown";
    }
#undef NAME
}

const char *cudaGetErrorString(cudaError_t error)
{
    return cudaGetErrorName(error);
}
