/* The CRC instruction has a latency of three cycles, and some CPUs start two in each. So six streams run at
 * once and are then joined. */
#include <immintrin.h>

#include "codec/kernels/shared.h"

enum { STREAMS = 6, STREAM = 1024, ROUND = STREAMS * STREAM };

/* The CRC as it would be after STREAM zero bytes.
 * The factor is x^(8 * STREAM - 33) modulo the polynomial, reflected. */
static uint64_t skip_stream(uint64_t crc)
{
    __m128i product =
        _mm_clmulepi64_si128(_mm_cvtsi64_si128((long long)crc), _mm_cvtsi64_si128(0x170076fa), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

uint32_t slw_crc32c_x86(uint32_t crc, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t first = ~crc;
    for (; size >= ROUND; size -= ROUND, bytes += ROUND) {
        uint64_t crcs[STREAMS] = {first};
        for (size_t line = 0; line < STREAM; line += SLW_LINE) {
            for (size_t s = 0; s < STREAMS; s++)
                slw_fetch_ahead(bytes + STREAMS * line + s * SLW_LINE);
            for (size_t i = 0; i < SLW_LINE; i += 8)
                for (size_t s = 0; s < STREAMS; s++)
                    crcs[s] = _mm_crc32_u64(crcs[s], *(const slw_u64 *)(bytes + s * STREAM + line + i));
        }
        first = crcs[0];
        for (size_t s = 1; s < STREAMS; s++)
            first = skip_stream(first) ^ crcs[s];
    }
    for (; size >= 8; size -= 8, bytes += 8)
        first = _mm_crc32_u64(first, *(const slw_u64 *)bytes);
    for (; size > 0; size--)
        first = _mm_crc32_u8((uint32_t)first, *bytes++);
    return ~(uint32_t)first;
}
