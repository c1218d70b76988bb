#include "codec/sparse.h"

#include "codec/dense.h"
#include "core/error.h"
#include "core/util.h"

/* The index given to entries that a malformed payload lacks. It is beyond the end of any tensor, and stays so
 * through the shifts that decode an index. */
#define MISSING ((size_t)1 << 62)

/* Eight fields of `bits` bits fill exactly `bits` bytes. So if `bits` is at most 8, each eight fields can be
 * read or written as one 64-bit word that starts on a byte boundary. */
enum { OCTET = 8 };

static void write_low_bits(const size_t *indices, size_t k, unsigned bits, uint8_t *low, const uint8_t *end)
{
    size_t j = 0;
    for (; bits <= 8 && j + OCTET <= k && end - low >= 8; j += OCTET, low += bits) {
        uint64_t word = 0;
        for (size_t i = OCTET; i-- > 0;)
            word = word << bits | (indices[j + i] & ((1u << bits) - 1));
        *(slw_u64 *)low = word;
    }
    uint64_t pending = 0;
    for (unsigned used = 0; j < k; j++) {
        pending |= (indices[j] & ((1ull << bits) - 1)) << used;
        for (used += bits; used >= 8; used -= 8, pending >>= 8)
            *low++ = (uint8_t)pending;
        if (used)
            *low = (uint8_t)pending;
    }
}

/* Each word is built in a register: a read-modify-write in memory would make each entry wait for the previous
 * one's store. */
static void write_high_bits(const size_t *indices, size_t k, unsigned low_bits, size_t step, slw_u32 *words)
{
    size_t last = 0;
    uint32_t word = 0;
    for (size_t j = 0; j < k; j++) {
        size_t bit = (indices[j] >> low_bits) + j * step;
        word = (word & -(uint32_t)(bit / 32 == last)) | 1u << bit % 32;
        last = bit / 32;
        words[last] = word;
    }
}

void slw_span_write(const slw_kernels *kernels, const slw_span_layout *span, const float *values,
                    const size_t *indices, uint8_t *payload)
{
    slw_dense_encode(kernels, &span->values, payload, 0, span->k, values);
    slw_dense_pad(&span->values, payload);
    memset(payload + span->values.size, 0, span->size - span->values.size);
    if (!span->is_bitmap)
        write_low_bits(indices, span->k, span->low_bits, payload + span->low, payload + span->high);
    write_high_bits(indices, span->k, span->low_bits, !span->is_bitmap, (slw_u32 *)(payload + span->high));
}

void slw_sparse_open(slw_sparse_reader *reader, const slw_kernels *kernels, const slw_codec *codec,
                     size_t count, const uint8_t *payload)
{
    size_t length = slw_span_length(codec, count);
    reader->kernels = kernels;
    reader->count = count;
    reader->whole = slw_span_layout_of(codec, length);
    reader->last = count % length ? slw_span_layout_of(codec, count % length) : reader->whole;
    reader->batch = reader->after = reader->mark = (slw_sparse_cursor){.span = payload};
    reader->taken = reader->size = 0;
}

static const slw_span_layout *span_at(const slw_sparse_reader *reader, const slw_sparse_cursor *cursor)
{
    return reader->count - cursor->start > reader->whole.count ? &reader->whole : &reader->last;
}

/* Lists the positions of the next `count` set bits of the high part or bitmap, from `bit` on, and returns the
 * position just after the last. `found` must have room for count + SLW_SPARSE_SLACK entries. */
static size_t find_bits(const slw_span_layout *span, const uint8_t *payload, size_t bit, size_t count,
                        size_t *found)
{
    const slw_u32 *words = (const slw_u32 *)(payload + span->high);
    size_t word_count = (span->size - span->high) / 4, j = 0;
    for (size_t at = bit / 32, skip = bit % 32; at < word_count && j < count; at += 2, skip = 0) {
        uint64_t word = at + 1 < word_count ? *(const slw_u64 *)(words + at) : words[at];
        for (word &= UINT64_MAX << skip; word; word &= word - 1)
            found[j++] = 32 * at + (unsigned)__builtin_ctzll(word);
    }
    while (j < count)
        found[j++] = MISSING >> span->low_bits;
    return found[count - 1] + 1;
}

static bool read_batch(slw_sparse_reader *reader)
{
    slw_sparse_cursor at = reader->after;
    const slw_span_layout *span = span_at(reader, &at);
    if (at.entry == span->k) {
        if (at.start + span->count == reader->count)
            return false;
        at = (slw_sparse_cursor){.span = at.span + span->size, .start = at.start + span->count};
        span = span_at(reader, &at);
    }
    size_t size = slw_min(span->k - at.entry, SLW_SPARSE_VALUE_BLOCK), *indices = reader->indices;
    reader->batch = reader->after = at;
    reader->after.entry += size;
    reader->after.bit = find_bits(span, at.span, at.bit, size, indices);
    reader->taken = 0;
    reader->size = size;
    slw_dense_decode(reader->kernels, &span->values, at.span, at.entry, size, NULL, reader->values);

    if (span->is_bitmap) {
        for (size_t i = 0; i < size; i++)
            indices[i] += at.start;
        return true;
    }
    /* Elias-Fano is chosen only if its low and high parts each have at least one 32-bit word, so an
     * eight-byte load always fits. */
    const uint8_t *low = at.span + span->low;
    size_t bits = span->low_bits, last_load = span->size - span->low - 8, mask = ((size_t)1 << bits) - 1;
    size_t i = 0, j = at.entry;
    for (; bits <= 8 && i + OCTET <= size && j * bits / 8 <= last_load; i += OCTET, j += OCTET) {
        uint64_t word = *(const slw_u64 *)(low + j * bits / 8);
        for (size_t n = 0; n < OCTET; n++, word >>= bits)
            indices[i + n] = at.start + ((indices[i + n] - j - n) << bits | (word & mask));
    }
    for (; i < size; i++, j++) {
        size_t byte = slw_min(j * bits / 8, last_load);
        size_t field = (*(const slw_u64 *)(low + byte) >> (j * bits - 8 * byte)) & mask;
        indices[i] = at.start + ((indices[i] - j) << bits | field);
    }
    return true;
}

void slw_sparse_scatter(slw_sparse_reader *reader, size_t start, size_t count, float weight, bool add,
                        slw_f32 *out)
{
    do {
        size_t i = reader->taken, size = reader->size;
        for (; i < size; i++) {
            size_t offset = reader->indices[i] - start;
            if (offset < count) {
                float value = weight * reader->values[i];
                out[offset] = slw_canonical(add ? out[offset] + value : value);
            } else if (reader->indices[i] >= start) {
                break;
            }
        }
        reader->taken = i;
    } while (reader->taken == reader->size && read_batch(reader));
}

void slw_sparse_mark(slw_sparse_reader *reader)
{
    reader->mark = reader->batch;
}

void slw_sparse_rewind(slw_sparse_reader *reader)
{
    if (reader->batch.span != reader->mark.span || reader->batch.entry != reader->mark.entry) {
        reader->batch = reader->after = reader->mark;
        reader->size = 0;
    }
    reader->taken = 0;
}

slw_status slw_sparse_check(slw_sparse_reader *reader)
{
    size_t least = 0;
    while (read_batch(reader)) {
        const slw_sparse_cursor *at = &reader->after;
        const slw_span_layout *span = span_at(reader, at);
        for (size_t i = 0; i < reader->size; i++) {
            if (reader->indices[i] < least || reader->indices[i] - at->start >= span->count)
                return slw_fail(
                    SLW_ERR_FORMAT,
                    "index number %zu of the span at %zu is missing, out of order, or not below %zu",
                    reader->batch.entry + i, at->start, span->count);
            least = reader->indices[i] + 1;
        }
        if (at->entry < span->k)
            continue;
        size_t extra[1 + SLW_SPARSE_SLACK];
        find_bits(span, at->span, at->bit, 1, extra);
        if (extra[0] != MISSING >> span->low_bits)
            return slw_fail(SLW_ERR_FORMAT, "the span at %zu has more than its %zu indices", at->start,
                            span->k);
        SLW_TRY(slw_dense_check(&span->values, at->span));
    }
    return SLW_OK;
}
