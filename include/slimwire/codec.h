/** @file
 *  Compression without a communicator: frames, plain payloads and error feedback.
 *
 *  A codec turns a tensor into a payload whose size depends only on the number of values. It is named by
 *  text, `NAME[:key=value,...]`, such as "int8" or "topk_int8:ratio=0.01"; NULL means "none". A frame adds 36
 *  bytes of header and checksum to a payload, so that it can be stored or sent by any means and decoded with
 *  no other knowledge:
 *
 *  ```c
 *  size_t size;
 *  slw_frame_size("int8", count, SLW_FLOAT32, &size);
 *  void *frame = malloc(size);
 *  slw_encode(update, count, SLW_FLOAT32, frame, size, NULL, SLW_CALL(.codec = "int8"));
 *  slw_decode(frame, size, values, count, SLW_FLOAT32);
 *  ```
 *
 *  Error feedback keeps what the codec lost in a residual, and adds that to the next call's input. So the
 *  outputs so far, plus the residual, add up to the inputs so far.
 *
 *  Buffers may have any alignment, may be NULL where they are empty, and must not overlap. Each calling
 *  thread keeps the scratch memory of its largest call until it exits. */
#ifndef SLIMWIRE_CODEC_H
#define SLIMWIRE_CODEC_H

#include <slimwire/core.h>

SLW_BEGIN_DECLS

/** What an error bound is a fraction of. */
typedef enum slw_bound_kind {
    /** A value's own magnitude, so zero stays zero. "fp8" counts at least 2^-14 of its block's peak. */
    SLW_BOUND_VALUE = 0,
    SLW_BOUND_PEAK = 1, /**< The largest magnitude in the value's block. */
    /** A block's L2 norm. It bounds the norm of the block's errors, and zeros get noise. */
    SLW_BOUND_BLOCK = 2
} slw_bound_kind;

/** A codec's traits, for fp32 input. Start it as SLW_CODEC_INFO_INIT. */
typedef struct slw_codec_info {
    size_t struct_size;
    char codec[96] SLW_ZERO; /**< In its canonical spelling. */
    double bits SLW_ZERO;    /**< For each value of a long tensor, with scales and indices. */
    /** The L2 norm of one encoding's error over that of its input, for Gaussian or heavy-tailed values,
     *  whichever is worse. An estimate, not a bound. */
    double expected_error SLW_ZERO;
    double error_bound SLW_ZERO; /**< The worst error of one encoding, but for the rounding of subnormals. */
    slw_bound_kind bound_kind SLW_ZERO;
    double overflows_from SLW_ZERO; /**< The least fp32 magnitude that becomes infinite, or INFINITY. */
    int needs_feedback SLW_ZERO;    /**< It loses too much of a gradient to train without a residual. */
    int is_sparse SLW_ZERO;         /**< It keeps some values, and the others become zero. */
} slw_codec_info;

#define SLW_CODEC_INFO_INIT {.struct_size = sizeof(slw_codec_info)}

/** Gives the traits of a single codec. */
SLW_API slw_status slw_codec_inspect(const char *codec, slw_codec_info *info);

/** The exact size of the frame that slw_encode() makes, whatever the values. */
SLW_API slw_status slw_frame_size(const char *codec, size_t count, slw_dtype dtype, size_t *size);

/** Encodes `count` values as a frame, which decodes with no other knowledge.
 *
 *  Of `call`, this uses `codec`, `feedback` and `report`, and sets any `*request` to NULL. The codec must be
 *  a single one, since a list or "auto" needs a link to choose by. Integers take only "none", and no
 *  feedback. On failure the frame and the residual are untouched.
 *  @param size NULL, or where to put the frame's size. */
SLW_API slw_status slw_encode(const void *src, size_t count, slw_dtype dtype, void *frame, size_t capacity,
                              size_t *size, const slw_call *call);

/** Decodes a frame of exactly `size` bytes into `count` values at `dst`.
 *
 *  A frame of floats decodes to any float type, through fp32 unless it is a "none" frame of that same type.
 *  The frame is checked first, so on failure `dst` is untouched.
 *  @return SLW_ERR_FORMAT if it is damaged, SLW_ERR_ARG if it holds another count or kind of value. */
SLW_API slw_status slw_decode(const void *frame, size_t size, void *dst, size_t count, slw_dtype dtype);

/** Adds `weight` times a frame of floats to `sum`, rounding the product and then the sum to fp32.
 *
 *  `weight` must be finite. Fails as slw_decode() does, with `sum` untouched. */
SLW_API slw_status slw_decode_add(const void *frame, size_t size, float weight, float *sum, size_t count);

/** What a frame holds. Start it as SLW_FRAME_INFO_INIT. */
typedef struct slw_frame_info {
    size_t struct_size;
    size_t count SLW_ZERO;    /**< A small frame can hold a huge count: check it before allocating. */
    size_t size SLW_ZERO;     /**< Bytes in the whole frame. */
    slw_dtype dtype SLW_ZERO; /**< The type that was encoded. */
    char codec[96] SLW_ZERO;  /**< In its canonical spelling. */
} slw_frame_info;

#define SLW_FRAME_INFO_INIT {.struct_size = sizeof(slw_frame_info)}

enum { SLW_FRAME_HEADER_SIZE = 32, SLW_FRAME_MAX_DIMS = 64 };

/** Reads a frame's header, so the first SLW_FRAME_HEADER_SIZE bytes are enough to learn its size.
 *  The checksum is left for decoding to check. */
SLW_API slw_status slw_frame_inspect(const void *frame, size_t size, slw_frame_info *info);

/** Checks a frame as slw_decode() does, without decoding it. */
SLW_API slw_status slw_frame_check(const void *frame, size_t size);

/** Records a shape in a frame of `*size` bytes, which grows by 8 bytes for each of `dims`. It decodes as
 *  before. On failure the frame is untouched. */
SLW_API slw_status slw_frame_add_shape(void *frame, size_t capacity, size_t *size, const size_t *shape,
                                       int dims);

/** Gives the shape of a frame of exactly `size` bytes: the recorded one, or else its count.
 *  The checksum is left for decoding to check. */
SLW_API slw_status slw_frame_shape(const void *frame, size_t size, size_t shape[SLW_FRAME_MAX_DIMS],
                                   int *dims);

/** The exact size of a plain payload: an untagged layout that Python compressors exchange.
 *
 *  @param mode "float32", "float16", "int8", "topk" or "topk_int8". The top-k modes hold under 2^31 values.
 *  @param ratio The fraction that top-k keeps, clamped to [1e-6, 1]. Other modes ignore it. */
SLW_API slw_status slw_plain_size(const char *mode, double ratio, size_t count, size_t *size);

/** Encodes a plain payload. The int8 modes refuse input that is not finite.
 *
 *  On failure `payload` is untouched.
 *  @param size NULL, or where to put the payload's size. */
SLW_API slw_status slw_plain_encode(const char *mode, double ratio, const float *src, size_t count,
                                    void *payload, size_t capacity, size_t *size);

/** Decodes a plain payload of exactly `size` bytes.
 *  @return SLW_ERR_FORMAT, with `dst` untouched, if it is malformed or does not hold `count` values. */
SLW_API slw_status slw_plain_decode(const char *mode, const void *payload, size_t size, float *dst,
                                    size_t count);

typedef struct slw_feedback_options {
    size_t struct_size;
    /** The fraction of the residual that is forgotten before each call, from 0 (nothing) to 1. */
    double decay SLW_ZERO;
    /** If not 0, slw_feedback_rollback() works, for twice the memory. */
    int rollback SLW_ZERO;
} slw_feedback_options;

#define SLW_FEEDBACK_OPTIONS(...) SLW_OPTIONS(slw_feedback_options, __VA_ARGS__)

/** Makes a residual of `count` fp32 zeros, for one tensor on one rank. A call that is given it adds it to the
 *  input, and leaves in it what the codec lost. It never holds a value that is not finite. The finite part
 *  of a step that overflowed does enter it, so roll such a step back.
 *
 *  It outlives communicators and changes of plan. A call for which "none" is chosen leaves it alone.
 *
 *  One thread uses it at a time. While a call that uses it is unfinished, the functions below refuse it. */
SLW_API slw_status slw_feedback_create(size_t count, const slw_feedback_options *options,
                                       slw_feedback **feedback);

/** No unfinished call may be using it. */
SLW_API void slw_feedback_destroy(slw_feedback *feedback);

/** The values that it holds. */
SLW_API size_t slw_feedback_count(const slw_feedback *feedback);

/** Copies the residual to `values`. `count` must be the feedback's. */
SLW_API slw_status slw_feedback_read(slw_feedback *feedback, float *values, size_t count);

/** Replaces the residual by `values`, as when it moves to other ranks. `count` must be the feedback's.
 *  @return SLW_ERR_ARG, with the residual unchanged, if a value is not finite. */
SLW_API slw_status slw_feedback_write(slw_feedback *feedback, const float *values, size_t count);

/** Undoes the last call's effect on the residual, as for a skipped step or a call that failed on other ranks.
 *  Changes nothing if that call failed or is already undone, or after a reset or restore.
 *  @return SLW_ERR_ARG unless the feedback was created with `rollback`. */
SLW_API slw_status slw_feedback_rollback(slw_feedback *feedback);

/** Multiplies the residual, and what a rollback would bring back, by `factor`: to follow a loss scale, or to
 *  decay it once. Refused, with nothing changed, if a value would not be finite. */
SLW_API slw_status slw_feedback_scale(slw_feedback *feedback, float factor);

/** Changes the option `decay` for later calls. */
SLW_API slw_status slw_feedback_set_decay(slw_feedback *feedback, double decay);

/** Sets the residual to zero. */
SLW_API slw_status slw_feedback_reset(slw_feedback *feedback);

/** The exact size of the checkpoint that slw_feedback_save() writes. */
SLW_API size_t slw_feedback_checkpoint_size(const slw_feedback *feedback);

/** Writes the residual, but not the options, as a versioned and checksummed checkpoint.
 *  @param size NULL, or where to put the checkpoint's size. */
SLW_API slw_status slw_feedback_save(slw_feedback *feedback, void *checkpoint, size_t capacity, size_t *size);

/** Replaces the residual by a checkpoint of exactly `size` bytes. On failure it is unchanged.
 *  @return SLW_ERR_FORMAT if the checkpoint is damaged, SLW_ERR_ARG if it holds another count. */
SLW_API slw_status slw_feedback_restore(slw_feedback *feedback, const void *checkpoint, size_t size);

SLW_END_DECLS

#endif
