#include "cuda/executor/signals.h"

#include <cuda_runtime.h>

#include "cuda/kernels/load.cuh"
#include "cuda/kernels/status.h"

namespace
{

__global__ void pulse(slw_signals *pinned, slw_signals *on_device, bool begins)
{
    unsigned next = (on_device->pulse | 1) + 1 + begins;
    on_device->pulse = next;
    *static_cast<volatile unsigned *>(&pinned->pulse) = next;
}

__global__ void judge(slw_signals *pinned, slw_signals *on_device)
{
    on_device->alarm = *static_cast<volatile int *>(&pinned->alarm);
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

slw_status slw_signals_pulse(slw_signals *pinned, slw_signals *on_device, bool begins, cudaStream_t stream)
{
    return launch(pulse, stream, pinned, on_device, begins);
}

slw_status slw_signals_judge(slw_signals *pinned, slw_signals *on_device, cudaStream_t stream)
{
    return launch(judge, stream, pinned, on_device);
}

slw_status slw_signals_load(void)
{
    return slw_cuda_status(load_kernels(pulse, judge), "load a kernel");
}
