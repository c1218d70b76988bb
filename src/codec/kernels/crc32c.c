/* Table-driven CRC-32C (slicing-by-8), for CPUs without a CRC instruction. */
#include <pthread.h>

#include "codec/kernels/shared.h"

static pthread_once_t once = PTHREAD_ONCE_INIT;

/* tables[n][b] is the CRC of the byte b followed by n zero bytes. */
static uint32_t tables[8][256];

static void fill_tables(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++)
                crc = (crc >> 1) ^ (crc & 1 ? 0x82f63b78 : 0);
            tables[zeros][byte] = crc;
        }
    }
}

uint32_t slw_crc32c_scalar(uint32_t crc, const void *data, size_t size)
{
    pthread_once(&once, fill_tables);
    const uint8_t *bytes = data;
    crc = ~crc;
    for (; size >= 8; size -= 8, bytes += 8) {
        uint64_t word = *(const slw_u64 *)bytes ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++)
            crc ^= tables[7 - i][(word >> 8 * i) & 0xff];
    }
    for (; size > 0; size--)
        crc = (crc >> 8) ^ tables[0][(crc ^ *bytes++) & 0xff];
    return ~crc;
}
