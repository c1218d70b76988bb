#include "codec/envelope.h"

#include "codec/kernels/kernels.h"
#include "core/error.h"

slw_status slw_envelope_read_header(const slw_envelope *envelope, const void *data, size_t size, void *header)
{
    const uint8_t *bytes = data;
    if (size < envelope->header_size)
        return slw_fail(SLW_ERR_FORMAT,
                        "the %s is cut short: it has %zu bytes, but its header alone takes %zu",
                        envelope->name, size, envelope->header_size);
    if (!bytes)
        return slw_fail(SLW_ERR_ARG, "the %s is NULL", envelope->name);
    if (memcmp(bytes, envelope->magic, 4) != 0)
        return slw_fail(SLW_ERR_FORMAT,
                        "this is not a %s: it starts with the bytes %02x %02x %02x %02x, not \"%s\"",
                        envelope->name, bytes[0], bytes[1], bytes[2], bytes[3], envelope->magic);
    if (bytes[4] != SLW_ENVELOPE_VERSION)
        return slw_fail(SLW_ERR_FORMAT, "the %s has version %u, but slimwire %s reads only version %d",
                        envelope->name, bytes[4], slw_version(), SLW_ENVELOPE_VERSION);
    memcpy(header, bytes, envelope->header_size);
    return SLW_OK;
}

slw_status slw_envelope_check_size(const slw_envelope *envelope, size_t size, size_t body_size)
{
    size_t expected = slw_envelope_size(envelope, body_size);
    if (size != expected)
        return slw_fail(SLW_ERR_FORMAT, "the %s is %s: it has %zu bytes, but its header calls for %zu",
                        envelope->name, size < expected ? "cut short" : "too long", size, expected);
    return SLW_OK;
}

slw_status slw_envelope_check(const slw_envelope *envelope, const void *data, size_t size, size_t body_size)
{
    SLW_TRY(slw_envelope_check_size(envelope, size, body_size));
    uint32_t stored = *(const slw_u32 *)((const uint8_t *)data + size - SLW_CRC_SIZE);
    uint32_t computed = slw_kernels_get()->crc32c(0, data, size - SLW_CRC_SIZE);
    if (stored != computed)
        return slw_fail(SLW_ERR_FORMAT, "the %s is damaged: its checksum is %08x, but its bytes give %08x",
                        envelope->name, stored, computed);
    return SLW_OK;
}

void slw_envelope_seal(void *data, size_t size, uint32_t crc)
{
    memcpy((uint8_t *)data + size - SLW_CRC_SIZE, &crc, SLW_CRC_SIZE);
}

slw_status slw_check_room(const char *name, const void *buffer, size_t capacity, size_t needed)
{
    if (capacity < needed)
        return slw_fail(SLW_ERR_ARG, "the %s needs %zu bytes, but the capacity is %zu", name, needed,
                        capacity);
    if (!buffer && needed > 0)
        return slw_fail(SLW_ERR_ARG, "the buffer for the %s is NULL", name);
    return SLW_OK;
}
