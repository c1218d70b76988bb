/* Lets another back end, such as CUDA, write and read a frame's payload, while the host code here checks the
 * arguments and the frame. */
#ifndef SLW_CODEC_FRAME_H
#define SLW_CODEC_FRAME_H

#include "codec/combine.h"

/* Carries out `job`, whose output is `payload_size` bytes of the frame, and updates the call's feedback. */
typedef slw_status slw_payload_writer(slw_combination job, size_t payload_size, const slw_call *call);

/* slw_encode(), through `writer` unless that is NULL. */
slw_status slw_frame_encode(slw_payload_writer *writer, const void *src, size_t count, slw_dtype dtype,
                            void *frame, size_t capacity, size_t *size, const slw_call *call);

/* Checks a frame as slw_decode() does, and gives the codec that reads its payload as `dtype`. */
slw_status slw_frame_open(const void *frame, size_t size, const void *dst, size_t count, slw_dtype dtype,
                          slw_codec *codec);

#endif
