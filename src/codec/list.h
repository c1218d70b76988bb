/* The list of codecs. Ids, names, the CPU's kernels, the GPU's dispatch and the probe's rows are all made
 * from it, by giving SLW_CODECS() a macro for each family of codec:
 *
 *     CAST(name, ID, bits, traits...)                  each value in another float type
 *     SCALED(name, ID, bits, needs_units, traits...)   codes, and an fp32 scale for each block
 *     ROTATED(name, ID, bits, traits...)               codes of a transformed block, and a 16-bit scale
 *     OTHER(name, ID, traits...)                       a codec that is not dense, and has code of its own
 *
 * formats/format.h says what a format's header defines, and ops.h what the traits mean. Frames store a row's
 * position, so a new row goes at the end. */
#ifndef SLW_CODEC_LIST_H
#define SLW_CODEC_LIST_H

#include "codec/formats/cast.h"
#include "codec/formats/fp8.h"
#include "codec/formats/integer.h"
#include "codec/formats/rot.h"
#include "codec/formats/sign.h"

/* clang-format off */
#define SLW_CODECS(CAST, SCALED, ROTATED, OTHER)                                                              \
    OTHER(none, NONE,                                                                                         \
          .family = SLW_FAMILY_TENSOR, .size = slw_tensor_size,                                               \
          .cpu = {3, 3, 2.5}, .gpu = {200, 200, 140})                                                         \
    CAST(float32, FLOAT32, 32, .alias = "fp32",                                                               \
         .cpu = {3, 3, 2.5}, .gpu = {200, 200, 140})                                                          \
    CAST(float16, FLOAT16, 16, .alias = "fp16",                                                               \
         .bound = {SLW_BOUND_VALUE, 0x1p-11}, .expected_error = 0.00022, .overflows_from = 65520,             \
         .cpu = {3, 3, 3}, .gpu = {260, 260, 170})                                                            \
    CAST(bfloat16, BFLOAT16, 16, .alias = "bf16",                                                             \
         .bound = {SLW_BOUND_VALUE, 0x1p-8}, .expected_error = 0.0018, .overflows_from = 0x1.ffp127,          \
         .keeps_budget = true, .cpu = {2.5, 3, 3}, .gpu = {260, 260, 170})                                    \
    SCALED(int8, INT8, 8, false,                                                                              \
           .bound = {SLW_BOUND_PEAK, 0.5 / 127 + 0x1p-22}, .expected_error = 0.019, .follows_peak = true,     \
           .cpu = {1.8, 3, 3}, .gpu = {250, 300, 180})                                                        \
    SCALED(int4, INT4, 4, false,                                                                              \
           .bound = {SLW_BOUND_PEAK, 0.5 / 7 + 0x1p-22}, .expected_error = 0.29, .follows_peak = true,        \
           .needs_feedback = true, .cpu = {1.6, 2.5, 2.5}, .gpu = {250, 300, 180})                            \
    SCALED(sign, SIGN, 1, true,                                                                               \
           .bound = {SLW_BOUND_PEAK, 1}, .expected_error = 0.78,                                              \
           .needs_feedback = true, .cpu = {2.5, 3, 3}, .gpu = {300, 350, 190})                                \
    OTHER(topk, TOPK,                                                                                         \
          .family = SLW_FAMILY_SPARSE, .size = slw_sparse_size, .block_key = "block",                         \
          .bound = {SLW_BOUND_PEAK, 1},                                                                       \
          .needs_feedback = true, .cpu = {0.4, 1.5, 3}, .gpu = {30, 150, 200})                                \
    SCALED(fp8, FP8, 8, false,                                                                                \
           .bound = {SLW_BOUND_VALUE, 0x1p-4}, .expected_error = 0.027,                                       \
           .keeps_budget = true, .cpu = {1.6, 3, 3}, .gpu = {250, 300, 180})                                  \
    ROTATED(rot2, ROT2, 2, .bound = {SLW_BOUND_BLOCK, 2.7}, .expected_error = 0.37)                           \
    ROTATED(rot3, ROT3, 3, .bound = {SLW_BOUND_BLOCK, 1.25}, .expected_error = 0.20)                          \
    ROTATED(rot4, ROT4, 4, .bound = {SLW_BOUND_BLOCK, 0.85}, .expected_error = 0.105)                         \
    ROTATED(rot5, ROT5, 5, .bound = {SLW_BOUND_BLOCK, 0.65}, .expected_error = 0.053)                         \
    ROTATED(rot6, ROT6, 6, .bound = {SLW_BOUND_BLOCK, 0.53}, .expected_error = 0.026)                         \
    ROTATED(rot8, ROT8, 8, .bound = {SLW_BOUND_BLOCK, 0.036}, .expected_error = 0.0065)
/* clang-format on */

/* For the families that a use of the list leaves out. */
#define SLW_SKIP(...)

#define SLW_ID_OF_ROW(name, ID, ...) SLW_CODEC_##ID,

typedef enum slw_codec_id {
    SLW_CODECS(SLW_ID_OF_ROW, SLW_ID_OF_ROW, SLW_ID_OF_ROW, SLW_ID_OF_ROW)
    /* Has no name, and is never stored: it is how fp64 tensors are read and written. */
    SLW_CODEC_FLOAT64,
    SLW_CODEC_ID_COUNT,
    SLW_NAMED_CODECS = SLW_CODEC_FLOAT64
} slw_codec_id;

typedef enum slw_family {
    SLW_FAMILY_TENSOR,
    SLW_FAMILY_CAST,
    SLW_FAMILY_SCALED,
    SLW_FAMILY_ROTATED,
    SLW_FAMILY_SPARSE
} slw_family;

#endif
