#include "cuda/executor/machine.h"

#include <signal.h>
#include <string.h>
#include <strings.h>

#include <slimwire/cuda.h>
#include <slimwire/topology.h>

slw_status slw_cuda_device_count(int *count)
{
    SLW_REQUIRE(count);
    *count = 0;
    cudaError_t error = cudaGetDeviceCount(count);
    if (error == cudaSuccess && *count > 0)
        return SLW_OK;
    *count = 0;
    if (error == cudaSuccess || error == cudaErrorNoDevice)
        return slw_fail(SLW_ERR_UNSUPPORTED, "there is no GPU: the NVIDIA driver finds no device, or "
                                             "CUDA_VISIBLE_DEVICES hides them all");
    if (error != cudaErrorInsufficientDriver && error != cudaErrorStubLibrary)
        return slw_cuda_status(error, "count its devices");

    int driver = 0;
    if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0)
        return slw_fail(SLW_ERR_UNSUPPORTED, "there is no NVIDIA driver: libcuda.so.1 cannot be loaded");
    return slw_fail(SLW_ERR_UNSUPPORTED,
                    "the NVIDIA driver is for CUDA %d.%d, but this build needs one for CUDA %d",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
}

slw_status slw_cuda_locate(const void *pointer, int *device)
{
    struct cudaPointerAttributes attributes;
    SLW_TRY_CUDA(cudaPointerGetAttributes(&attributes, pointer), "tell where a buffer is");
    bool on_device = attributes.type == cudaMemoryTypeDevice || attributes.type == cudaMemoryTypeManaged;
    *device = on_device ? attributes.device : SLW_NO_DEVICE;
    return SLW_OK;
}

slw_status slw_cuda_check_reach(int device, const char *owner, const char *what, const void *pointer)
{
    if (!pointer)
        return SLW_OK;
    struct cudaPointerAttributes where;
    SLW_TRY_CUDA(cudaPointerGetAttributes(&where, pointer), "tell where an array is");
    if (where.type == cudaMemoryTypeUnregistered)
        return slw_fail(SLW_ERR_ARG, "%s are in plain host memory, but must be on the GPU or pinned", what);
    if (where.type == cudaMemoryTypeDevice && where.device != device)
        return slw_fail(SLW_ERR_ARG, "%s are on GPU %d, but the %s is on GPU %d", what, where.device, owner,
                        device);
    return SLW_OK;
}

slw_status slw_cuda_enter(int device, int *previous)
{
    SLW_TRY_CUDA(cudaGetDevice(previous), "tell the current device");
    return *previous == device ? SLW_OK : slw_cuda_status(cudaSetDevice(device), "change the current device");
}

void slw_cuda_leave(int device, int previous)
{
    if (previous != device)
        cudaSetDevice(previous);
}

slw_status slw_cuda_start_thread(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, callers;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &callers);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    return error ? slw_fail(SLW_ERR_MEMORY, "cannot start a thread: %s", strerror(error)) : SLW_OK;
}

void slw_cuda_adopt_thread(int device)
{
    cudaThreadExchangeStreamCaptureMode(&(enum cudaStreamCaptureMode){cudaStreamCaptureModeRelaxed});
    cudaSetDevice(device);
}

slw_status slw_cuda_capture_of(cudaStream_t stream, unsigned long long *capture)
{
    enum cudaStreamCaptureStatus status;
    unsigned long long id = 0;
#if CUDART_VERSION >= 13000
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL, NULL);
#else
    cudaError_t error = cudaStreamGetCaptureInfo(stream, &status, &id, NULL, NULL, NULL);
#endif
    SLW_TRY_CUDA(error, "use the stream");
    *capture = status == cudaStreamCaptureStatusNone ? 0 : id + 1;
    return SLW_OK;
}

slw_status slw_cuda_is_capturing(cudaStream_t stream, bool *capturing)
{
    unsigned long long capture;
    SLW_TRY(slw_cuda_capture_of(stream, &capture));
    *capturing = capture != 0;
    return SLW_OK;
}

/* Without `from`, writes zeros. It uses a temporary stream, because the default stream would wait for the
 * caller's work, which may be waiting for a peer. */
slw_status slw_cuda_fill(void *to, const void *from, size_t size)
{
    cudaStream_t stream;
    SLW_TRY(slw_cuda_make_stream(&stream));
    cudaError_t error = from ? cudaMemcpyAsync(to, from, size, cudaMemcpyHostToDevice, stream)
                             : cudaMemsetAsync(to, 0, size, stream);
    if (error == cudaSuccess)
        error = cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    return slw_cuda_status(error, "fill new memory");
}

static slw_status allocation_status(cudaError_t error, size_t size, const char *where)
{
    if (error == cudaErrorMemoryAllocation)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes %s", size, where);
    return slw_cuda_status(error, "allocate memory");
}

slw_status slw_cuda_allocate(size_t size, void **data)
{
    void *fresh = *data = NULL;
    SLW_TRY(allocation_status(cudaMalloc(&fresh, size), size, "on the GPU"));
    slw_status status = slw_cuda_fill(fresh, NULL, size);
    if (status == SLW_OK)
        *data = fresh;
    else
        cudaFree(fresh);
    return status;
}

slw_status slw_cuda_allocate_pinned(size_t size, void **data)
{
    void *fresh = *data = NULL;
    SLW_TRY(
        allocation_status(cudaHostAlloc(&fresh, size, cudaHostAllocMapped), size, "of pinned host memory"));
    *data = memset(fresh, 0, size);
    return SLW_OK;
}

slw_status slw_cuda_copy(void *to, const void *from, size_t size, cudaStream_t stream)
{
    return size ? slw_cuda_status(cudaMemcpyAsync(to, from, size, cudaMemcpyDefault, stream), "start a copy")
                : SLW_OK;
}

slw_status slw_cuda_make_stream(cudaStream_t *stream)
{
    return slw_cuda_status(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking), "make a stream");
}

slw_status slw_cuda_make_event(cudaEvent_t *event)
{
    return slw_cuda_status(cudaEventCreateWithFlags(event, cudaEventDisableTiming), "make an event");
}

void slw_cuda_destroy_event(cudaEvent_t event)
{
    if (event)
        cudaEventDestroy(event);
}

slw_status slw_cuda_record(cudaEvent_t event, cudaStream_t stream)
{
    return slw_cuda_status(cudaEventRecord(event, stream), "record an event");
}

slw_status slw_cuda_wait(cudaStream_t stream, cudaEvent_t event)
{
    return slw_cuda_status(cudaStreamWaitEvent(stream, event, 0), "make one stream wait for another");
}

static int device_with_bus_id(const char *bus_id, int devices)
{
    for (int device = 0; device < devices; device++) {
        char own[32];
        if (cudaDeviceGetPCIBusId(own, sizeof own, device) == cudaSuccess && strcasecmp(own, bus_id) == 0)
            return device;
    }
    return SLW_NO_DEVICE;
}

/* Leaves `*device` alone unless hwloc knows every visible GPU. */
static slw_status place(slw_topology *topology, int devices, int local_rank, int local_ranks, int *device)
{
    slw_topology_info info = SLW_TOPOLOGY_INFO_INIT;
    SLW_TRY(slw_topology_get_info(topology, &info));
    int indices[SLW_MOST_GPUS], ordinals[SLW_MOST_GPUS], visible = 0;
    for (int index = 0; index < info.gpus && visible < SLW_MOST_GPUS; index++) {
        slw_pci_device gpu = SLW_PCI_DEVICE_INIT;
        SLW_TRY(slw_topology_get_device(topology, SLW_PCI_GPU, index, &gpu));
        ordinals[visible] = device_with_bus_id(gpu.bus_id, devices);
        if (ordinals[visible] != SLW_NO_DEVICE)
            indices[visible++] = index;
    }
    if (visible != devices)
        return SLW_OK;
    slw_placement placement = SLW_PLACEMENT_INIT;
    SLW_TRY(slw_topology_keep(topology, SLW_PCI_GPU, indices, visible));
    SLW_TRY(slw_topology_place(topology, local_rank, local_ranks, &placement));
    *device = ordinals[placement.gpu];
    return SLW_OK;
}

slw_status slw_cuda_near_device(int local_rank, int local_ranks, int *device)
{
    int devices;
    SLW_TRY(slw_cuda_device_count(&devices));
    *device = local_ranks <= devices ? local_rank : (int)((int64_t)local_rank * devices / local_ranks);
    slw_topology *topology;
    if (devices == 1 || slw_topology_detect(&topology) != SLW_OK)
        return SLW_OK;
    slw_status status = place(topology, devices, local_rank, local_ranks, device);
    slw_topology_destroy(topology);
    return status;
}
