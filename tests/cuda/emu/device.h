/* Included before a .cu file, this lets a host compiler build it. */
#ifndef TESTS_CUDA_EMU_DEVICE_H
#define TESTS_CUDA_EMU_DEVICE_H

#include <type_traits>

/* One block runs at a time, so its shared memory can be static. As thread-local storage it is one range, even
 * in templates, which the emulator fills with garbage for each block. ASan guards only plain statics. */
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ thread_local
#endif
#define __launch_bounds__(...)
#define __noinline__

#include <cuda_runtime.h>

#include "cuda/emu/intrinsics.h"

namespace emu
{

template <typename T> void check_parameter(const T &value)
{
    if constexpr (std::is_pointer_v<T>)
        check_argument(const_cast<const std::remove_cv_t<std::remove_pointer_t<T>> *>(value));
}

template <typename... Parameters, typename... Arguments>
cudaError_t launch_kernel(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                          Arguments &&...arguments)
{
    static_assert((sizeof(Parameters) + ... + 0) <= 32764, "too many bytes of kernel parameters");
    return [&](Parameters... values) {
        (check_parameter(values), ...);
        auto call = [=] { kernel(values...); };
        using Call = decltype(call);
        return launch(
            config, reinterpret_cast<const void *>(kernel),
            [](const void *closure) { (*static_cast<const Call *>(closure))(); }, new Call(call),
            [](const void *closure) { delete static_cast<const Call *>(closure); });
    }(static_cast<Arguments &&>(arguments)...);
}

} // namespace emu

#define cudaLaunchKernelEx emu::launch_kernel

#endif
