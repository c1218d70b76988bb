/* The CRC instruction has a latency of three cycles, and some CPUs issue two per cycle. To keep it busy, six
 * independent CRCs are computed at once and then combined. */
#include <immintrin.h>

#include "codec/kernels/shared.h"

enum { STREAMS = 6, STREAM = 1024, ROUND = STREAMS * STREAM };

/* Advances a CRC over n zero bytes. `factor` is x^(8 * n - 33) modulo the polynomial, bit-reflected. */
static uint64_t skip(uint64_t crc, uint32_t factor)
{
    __m128i product = _mm_clmulepi64_si128(_mm_cvtsi64_si128((long long)crc), _mm_cvtsi64_si128(factor), 0);
    return _mm_crc32_u64(0, (uint64_t)_mm_cvtsi128_si64(product));
}

static const uint32_t past_stream = 0x170076fa, past_round = 0xb9d68d49;

SLW_INLINE void feed(uint64_t crcs[STREAMS], const uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i += 8)
        for (size_t s = 0; s < STREAMS; s++)
            crcs[s] = _mm_crc32_u64(crcs[s], *(const slw_u64 *)(bytes + s * STREAM + i));
}

SLW_INLINE uint64_t join(const uint64_t crcs[STREAMS])
{
    uint64_t crc = crcs[0];
    for (size_t s = 1; s < STREAMS; s++)
        crc = skip(crc, past_stream) ^ crcs[s];
    return crc;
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
            feed(crcs, bytes + line, SLW_LINE);
        }
        first = join(crcs);
    }
    for (; size >= 8; size -= 8, bytes += 8)
        first = _mm_crc32_u64(first, *(const slw_u64 *)bytes);
    for (; size > 0; size--)
        first = _mm_crc32_u8((uint32_t)first, *bytes++);
    return ~(uint32_t)first;
}

/* Carry-less multiplication is as fast as the CRC instruction, and the CPU can run both at once. So of each
 * two rounds, the CRC instruction takes the first, while multiplication folds the second into a few vectors
 * that have the same CRC. */
__attribute__((target("vpclmulqdq"))) uint32_t slw_crc32c_vpclmul(uint32_t crc, const void *data, size_t size)
{
    enum { VECTOR = sizeof(__m256i), STEP = STREAMS * VECTOR };
    /* x^(8 * STEP + 31) and x^(8 * STEP - 33) */
    __m256i factors = _mm256_broadcastsi128_si256(_mm_set_epi64x(0xab7aff2a, 0xa87ab8a8));
    const uint8_t *bytes = data;
    for (; size >= 2 * ROUND; size -= 2 * ROUND, bytes += 2 * ROUND) {
        uint64_t crcs[STREAMS] = {~crc}, second = 0;
        __m256i folded[STREAMS] = {0};
        for (size_t at = 0; at < STREAM; at += VECTOR) {
            feed(crcs, bytes + at, VECTOR);
            for (size_t s = 0; s < STREAMS; s++) {
                slw_fetch_ahead(bytes + ROUND + 2 * (STREAMS * at + s * VECTOR));
                folded[s] = _mm256_clmulepi64_epi128(folded[s], factors, 0x00) ^
                            _mm256_clmulepi64_epi128(folded[s], factors, 0x11) ^
                            _mm256_loadu_si256((const void *)(bytes + ROUND + STREAMS * at + s * VECTOR));
            }
        }
        uint64_t words[STEP / 8];
        memcpy(words, folded, STEP);
        for (size_t i = 0; i < SLW_COUNT_OF(words); i++)
            second = _mm_crc32_u64(second, words[i]);
        crc = ~(uint32_t)(skip(join(crcs), past_round) ^ second);
    }
    return slw_crc32c_x86(crc, bytes, size);
}
