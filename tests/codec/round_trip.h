/* Frames through the public interface, in buffers of their exact size. */
#ifndef TESTS_CODEC_ROUND_TRIP_H
#define TESTS_CODEC_ROUND_TRIP_H

#include <slimwire/codec.h>

#include "support/test.h"

typedef struct bytes {
    uint8_t *data; /* For free(). */
    size_t size;
} bytes;

/* Every codec, and each way in which a key changes the layout. It ends with NULL. */
extern const char *const every_codec[];

/* `feedback` may be NULL. */
bytes make_frame(const char *codec, const void *x, size_t count, slw_dtype dtype, slw_feedback *feedback);

/* Encodes fp32 values and decodes them to `out`. */
void round_trip(const char *codec, const float *x, size_t count, slw_feedback *feedback, float *out);

void fill_gaussian(uint64_t seed, float *x, size_t count);

/* A file of tests/codec/samples. */
bytes read_sample(const char *name);

#endif
