#ifndef SLW_CORE_DTYPE_H
#define SLW_CORE_DTYPE_H

#include <stdbool.h>

#include <slimwire/core.h>

/* More values than any machine holds, yet few enough that sizes in bits fit in 64-bit arithmetic. */
#define SLW_MAX_COUNT ((size_t)1 << 48)

static inline bool slw_dtype_is_float(slw_dtype dtype)
{
    return dtype == SLW_FLOAT32 || dtype == SLW_FLOAT16 || dtype == SLW_BFLOAT16 || dtype == SLW_FLOAT64;
}

/* Refuses an unknown type, and a count above SLW_MAX_COUNT. */
slw_status slw_check_shape(size_t count, slw_dtype dtype);

#endif
