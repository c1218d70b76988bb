#include "cuda/executor/signals.h"

#include <cuda_runtime.h>

#include "cuda/kernels/load.cuh"
#include "cuda/kernels/status.h"

namespace
{

template <typename T> __device__ volatile T &shared_with_host(T &word)
{
    return word;
}

__device__ const slw_seal *find_broken(const slw_signalling &signalling)
{
    const slw_seal *broken = nullptr;
    for (size_t i = signalling.seal_count; i-- > 0;)
        broken = slw_seal_is_broken(&signalling.seals[i]) ? &signalling.seals[i] : broken;
    return broken;
}

__global__ void pulse(slw_signalling signalling, bool begins)
{
    slw_signals &pinned = *signalling.pinned, &own = *signalling.on_device;
    if (!begins && !own.broken && (own.broken = find_broken(signalling))) {
        shared_with_host(pinned.broken) = own.broken;
        shared_with_host(pinned.alarm) = 1;
    }
    own.pulse = (own.pulse | 1) + 1 + begins;
    shared_with_host(pinned.pulse) = own.pulse;
}

__global__ void judge(slw_signalling signalling)
{
    if (find_broken(signalling))
        shared_with_host(signalling.pinned->alarm) = 1;
    signalling.on_device->alarm = shared_with_host(signalling.pinned->alarm);
}

template <typename... Parameters>
slw_status launch(void (*kernel)(Parameters...), cudaStream_t stream, Parameters... arguments)
{
    cudaLaunchConfig_t config = {};
    config.gridDim = config.blockDim = 1;
    config.stream = stream;
    return slw_cuda_status(cudaLaunchKernelEx(&config, kernel, arguments...), "launch a kernel");
}

} // namespace

slw_status slw_signals_pulse(slw_signalling signalling, bool begins, cudaStream_t stream)
{
    return launch(pulse, stream, signalling, begins);
}

slw_status slw_signals_judge(slw_signalling signalling, cudaStream_t stream)
{
    return launch(judge, stream, signalling);
}

slw_status slw_signals_load(void)
{
    return slw_cuda_status(load_kernels(pulse, judge), "load a kernel");
}
