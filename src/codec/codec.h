/* A codec is a pure function from values to bytes, whose output size depends only on the number of values.
 *
 * Terms used throughout this folder:
 *
 *     payload   the bytes that a codec makes of some values
 *     code      the stored bits of one value
 *     block     consecutive values that share a scale
 *     peak      the largest magnitude in a block
 *     dense     a codec that stores every value: a cast, scaled or rotated codec (see list.h)
 *     span      consecutive values from which top-k, the sparse codec, selects its k
 *     key       a parameter in a codec's text, such as "block" in "int8:block=64"
 *     residual  the error that encoding has made so far, which error feedback adds to the next input
 *     tile      up to SLW_TILE values that are processed together while they are in the L1 cache
 *     stream    to write with non-temporal stores, which bypass the cache */
#ifndef SLW_CODEC_CODEC_H
#define SLW_CODEC_CODEC_H

#include <stdbool.h>

#include <slimwire/core.h>

enum { SLW_CODEC_TEXT_CAPACITY = 96 };

typedef struct slw_codec_ops slw_codec_ops;

/* A parsed codec: a plain value, which owns nothing. */
typedef struct slw_codec {
    const slw_codec_ops *ops;
    const slw_codec_ops *values; /* Top-k only: the dense codec of the kept values. */
    size_t block;
    double ratio;
} slw_codec;

/* Parses one codec, not a list, from `length` bytes of text. */
slw_status slw_codec_parse(const char *text, size_t length, slw_codec *codec);

/* Copies `text` in lower case, without white space or a byte-order mark. Errors begin with `what`. */
slw_status slw_codec_fold(const char *what, const char *text, size_t length, char *folded, size_t capacity);

/* Reads a number in (0, 1] from `length` bytes of folded text, in any locale. */
bool slw_parse_fraction(const char *text, size_t length, double *ratio);

/* The canonical spelling, which omits keys at their default values. It parses back to the same codec. */
void slw_codec_format(const slw_codec *codec, char text[SLW_CODEC_TEXT_CAPACITY]);

slw_codec slw_codec_none(void);
slw_codec slw_codec_float32(void);

/* The name without keys: "int8", "topk_int8". */
const char *slw_codec_name(const slw_codec *codec);

bool slw_codec_equals(const slw_codec *a, const slw_codec *b);
bool slw_codec_is_none(const slw_codec *codec);
bool slw_codec_is_sparse(const slw_codec *codec);

/* A tensor may be cut at multiples of this without changing a decoded value. 0 if it may not be cut. */
size_t slw_codec_granule(const slw_codec *codec);

/* Changes the codec's block size, if necessary, so that no block straddles two tokens of `width` values. */
void slw_codec_fit_to_tokens(slw_codec *codec, size_t width);

/* `dtype` matters only to "none". A count of 0 has an empty payload. */
size_t slw_codec_payload_size(const slw_codec *codec, size_t count, slw_dtype dtype);

/* The worst error of one encoding, as a fraction of the largest magnitude in the value's block. */
double slw_codec_error_bound(const slw_codec *codec, slw_dtype dtype);

/* As in slw_codec_info, for a tensor of `count` values. */
double slw_codec_expected_error(const slw_codec *codec, size_t count, slw_dtype dtype);

#endif
