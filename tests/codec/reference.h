/* A slow encoder and decoder, written from docs/format.md. It shares no code with the library. */
#ifndef TESTS_CODEC_REFERENCE_H
#define TESTS_CODEC_REFERENCE_H

#include <slimwire/core.h>

/* As a frame's header numbers them. */
enum {
    REF_NONE,
    REF_FLOAT32,
    REF_FLOAT16,
    REF_BFLOAT16,
    REF_INT8,
    REF_INT4,
    REF_SIGN,
    REF_TOPK,
    REF_FP8,
    REF_ROT2,
    REF_ROT3,
    REF_ROT4,
    REF_ROT5,
    REF_ROT6,
    REF_ROT8
};

typedef struct ref_codec {
    int id, values;
    size_t block;
    double ratio;
    slw_dtype dtype; /* A float type, for "none". */
} ref_codec;

size_t ref_size(const ref_codec *codec, size_t count);

/* The payload, of ref_size() bytes, for the caller to free. */
uint8_t *ref_encode(const ref_codec *codec, const float *x, size_t count);

/* The values, for the caller to free. */
float *ref_decode(const ref_codec *codec, const uint8_t *payload, size_t count);

uint32_t ref_crc32c(const void *data, size_t size);

/* Fails the test unless the frame's magic, version, size and CRC are right. The caller frees the values. */
float *ref_decode_frame(const uint8_t *frame, size_t size, size_t *count);

/* Gives a changed frame or checkpoint a right CRC again. */
void ref_reseal(uint8_t *data, size_t size);

#endif
