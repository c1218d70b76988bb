/* CRC-32C by carry-less multiplication, which folds the data down to 256 bytes that have the same CRC. */
#include <immintrin.h>

#include "codec/kernels/shared.h"

enum { LINES = 4, ROUND = LINES * SLW_LINE };

uint32_t slw_crc32c_avx512(uint32_t crc, const void *data, size_t size)
{
    if (size < 4 * ROUND)
        return slw_crc32c_x86(crc, data, size);
    /* x^(8 * ROUND + 31) and x^(8 * ROUND - 33) modulo the polynomial, reflected. */
    __m512i factors = _mm512_broadcast_i32x4(_mm_set_epi64x(0xb9e02b86, 0xdcb17aa4)), folded[LINES];
    const uint8_t *bytes = data;
    for (size_t i = 0; i < LINES; i++)
        folded[i] = _mm512_loadu_si512(bytes + i * SLW_LINE);
    folded[0] ^= _mm512_maskz_set1_epi32(1, (int32_t)~crc);
    for (bytes += ROUND, size -= ROUND; size >= ROUND; size -= ROUND)
        for (size_t i = 0; i < LINES; i++, bytes += SLW_LINE) {
            slw_fetch_ahead(bytes);
            folded[i] = _mm512_clmulepi64_epi128(folded[i], factors, 0x00) ^
                        _mm512_clmulepi64_epi128(folded[i], factors, 0x11) ^ _mm512_loadu_si512(bytes);
        }
    return slw_crc32c_x86(slw_crc32c_x86(UINT32_MAX, folded, ROUND), bytes, size);
}
