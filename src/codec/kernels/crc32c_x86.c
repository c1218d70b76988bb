/* The CRC instruction has a latency of three cycles, so three streams run at once and are then joined. */
#include <immintrin.h>

#include "codec/kernels/shared.h"

enum { STREAM = 1024 };

/* x^(8 * STREAM - 33) and x^(16 * STREAM - 33) modulo the polynomial, reflected. */
static const uint32_t past_one_stream = 0x170076fa, past_two_streams = 0xa51b6135;

/* The CRC as it would be after as many zero bytes as `factor` stands for. */
static uint64_t advance(uint64_t crc, uint32_t factor)
{
    __m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128((long long)crc), _mm_cvtsi64_si128(factor), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

uint32_t slw_crc32c_x86(uint32_t crc, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    uint64_t first = ~crc;
    for (; size >= 3 * STREAM; size -= 3 * STREAM, bytes += 3 * STREAM) {
        uint64_t second = 0, third = 0;
        for (size_t line = 0; line < STREAM; line += 64) {
            for (size_t i = 0; i < 3; i++)
                slw_fetch_ahead(bytes + 3 * line + 64 * i + STREAM * 2);
            for (size_t i = 0; i < 64; i += 8) {
                first = _mm_crc32_u64(first, *(const slw_u64 *)(bytes + line + i));
                second = _mm_crc32_u64(second, *(const slw_u64 *)(bytes + STREAM + line + i));
                third = _mm_crc32_u64(third, *(const slw_u64 *)(bytes + 2 * STREAM + line + i));
            }
        }
        first = advance(first, past_two_streams) ^ advance(second, past_one_stream) ^ third;
    }
    for (; size >= 8; size -= 8, bytes += 8)
        first = _mm_crc32_u64(first, *(const slw_u64 *)bytes);
    for (; size > 0; size--)
        first = _mm_crc32_u8((uint32_t)first, *bytes++);
    return ~(uint32_t)first;
}
