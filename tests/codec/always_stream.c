/* Makes a test write large outputs past the cache also on a CPU for which the library would not. */
#include "codec/stream.h"

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
bool __real_slw_stream_pays(const slw_kernels *kernels, size_t size);
bool __wrap_slw_stream_pays(const slw_kernels *kernels, size_t size);

bool __wrap_slw_stream_pays(const slw_kernels *kernels, size_t size)
{
    slw_kernels quick = *kernels;
    quick.streams_slowly = false;
    return __real_slw_stream_pays(&quick, size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
