#include <arm_acle.h>

#include "codec/kernels/shared.h"

uint32_t slw_crc32c_arm(uint32_t crc, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    crc = ~crc;
    for (; size >= 8; size -= 8, bytes += 8)
        crc = __crc32cd(crc, *(const slw_u64 *)bytes);
    for (; size > 0; size--)
        crc = __crc32cb(crc, *bytes++);
    return ~crc;
}
