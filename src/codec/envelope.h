/* What frames and checkpoints share:
 * a header that starts with a magic number and a version, a body, and a CRC. */
#ifndef SLW_CODEC_ENVELOPE_H
#define SLW_CODEC_ENVELOPE_H

#include <slimwire/core.h>

enum { SLW_ENVELOPE_VERSION = 1, SLW_CRC_SIZE = 4 };

typedef struct slw_envelope {
    const char *name, *magic;
    size_t header_size;
} slw_envelope;

static inline size_t slw_envelope_size(const slw_envelope *envelope, size_t body_size)
{
    return envelope->header_size + body_size + SLW_CRC_SIZE;
}

/* Copies the header out, if it has the magic number and a known version. */
slw_status slw_envelope_read_header(const slw_envelope *envelope, const void *data, size_t size,
                                    void *header);

slw_status slw_envelope_check_size(const slw_envelope *envelope, size_t size, size_t body_size);

/* Checks the size and the CRC. */
slw_status slw_envelope_check(const slw_envelope *envelope, const void *data, size_t size, size_t body_size);

/* Stores `crc`, the CRC of the preceding bytes, in the last four of the `size` bytes. */
void slw_envelope_seal(void *data, size_t size, uint32_t crc);

/* Refuses a caller's output buffer that is too small, or NULL though it is needed. */
slw_status slw_check_room(const char *name, const void *buffer, size_t capacity, size_t needed);

#endif
