/* The internals that libslimwire_cuda shares with libslimwire. It cannot have copies of them, since codecs
 * and algorithms are told apart by their addresses.
 * They pass through one export, which is no part of the API. */
#ifndef SLW_COMM_PRIVATE_H
#define SLW_COMM_PRIVATE_H

#include "codec/feedback.h"
#include "codec/frame.h"
#include "codec/layout.h"
#include "comm/comm.h"
#include "comm/probe/codecs.h"
#include "link/units.h"

/* F(result, name, parameters, arguments), or without a result P(name, parameters, arguments). */
/* clang-format off */
#define SLW_PRIVATE_FUNCTIONS(F, P) \
    F(slw_codec, slw_codec_none, (void), ()) \
    F(slw_codec, slw_codec_float32, (void), ()) \
    F(bool, slw_codec_is_none, (const slw_codec *a), (a)) \
    F(bool, slw_codec_is_sparse, (const slw_codec *a), (a)) \
    F(const slw_codec_ops *, slw_codec_dense_ops, (const slw_codec *a, slw_dtype b), (a, b)) \
    F(slw_span_layout, slw_span_layout_of, (const slw_codec *a, size_t b), (a, b)) \
    F(size_t, slw_span_length, (const slw_codec *a, size_t b), (a, b)) \
    P(slw_feedback_release, (slw_feedback *a), (a)) \
    F(slw_status, slw_frame_encode, (slw_payload_writer *a, const void *b, size_t c, slw_dtype d, void *e, \
                                     size_t f, size_t *g, const slw_call *h), (a, b, c, d, e, f, g, h)) \
    F(slw_status, slw_frame_open, (const void *a, size_t b, const void *c, size_t d, slw_dtype e, \
                                   slw_codec *f), (a, b, c, d, e, f)) \
    F(double, slw_round_digits, (double a, int b), (a, b)) \
    F(size_t, slw_shape_send_count, (const slw_shape *a, int b), (a, b)) \
    F(size_t, slw_shape_recv_count, (const slw_shape *a, int b), (a, b)) \
    P(slw_choice_report, (const slw_choice *a, size_t b, slw_report *c), (a, b, c)) \
    P(slw_pipeline_init, (slw_pipeline *a, slw_job *b, size_t c, const slw_layout *d), (a, b, c, d)) \
    F(slw_status, slw_pipeline_build, (const slw_pipeline *a, slw_cursor *b, int c, slw_plan *d), \
      (a, b, c, d)) \
    F(slw_combination, slw_plan_bind, (const slw_plan *a, const slw_step *b, char *c, slw_term *d), \
      (a, b, c, d)) \
    P(slw_plan_free, (slw_plan *a), (a)) \
    P(slw_greeting_make, (slw_greeting *a, const slw_job *b, size_t c, uint32_t d), (a, b, c, d)) \
    F(slw_status, slw_greeting_check, (const slw_greeting *a, int b, const void *c, int d), (a, b, c, d)) \
    F(slw_status, slw_queue_submit, (slw_queue *a, const slw_job *b, size_t c, uint32_t d, slw_request **e), \
      (a, b, c, d, e)) \
    F(slw_status, slw_queue_lend_request, (slw_queue *a, uint64_t b, slw_request **c), (a, b, c)) \
    F(slw_status, slw_queue_drain, (slw_queue *a), (a)) \
    F(slw_status, slw_queue_fail, (slw_queue *a, slw_status b), (a, b)) \
    F(slw_status, slw_comm_from_device, (const slw_device *a, int b, int c, const slw_comm_options *d, \
                                         slw_comm **e), (a, b, c, d, e)) \
    F(slw_status, slw_comm_attach_device, (slw_comm *a, const slw_device *b), (a, b)) \
    F(slw_status, slw_comm_settle, (slw_comm *a), (a)) \
    F(slw_status, slw_comm_share_status, (slw_comm *a, slw_status b), (a, b)) \
    F(slw_codec, slw_probe_codec, (size_t a), (a)) \
    P(slw_probe_fill, (float *a, size_t b), (a, b)) \
    P(slw_probe_work_init, (slw_probe_work *a, const slw_codec *b, slw_probe_kind c, size_t d, void *e, \
                            void *f), (a, b, c, d, e, f)) \
    P(slw_probe_set_speeds, (slw_processor *a, slw_probe_times b), (a, b))
/* clang-format on */

#define SLW_PRIVATE_POINTER(name, ...) __typeof__(name) *(name);
#define SLW_PRIVATE_TYPED_POINTER(result, name, ...) __typeof__(name) *(name);

typedef struct slw_private {
    SLW_PRIVATE_FUNCTIONS(SLW_PRIVATE_TYPED_POINTER, SLW_PRIVATE_POINTER)
} slw_private;

/* The name holds the release, so that the loader refuses libraries of two releases. */
#define SLW_PRIVATE_NAME(major, minor, patch) slw_private_table_##major##_##minor##_##patch
#define SLW_PRIVATE_NAME_OF(...) SLW_PRIVATE_NAME(__VA_ARGS__)
#define slw_private_table SLW_PRIVATE_NAME_OF(SLW_VERSION_MAJOR, SLW_VERSION_MINOR, SLW_VERSION_PATCH)

SLW_API extern const slw_private slw_private_table;

#endif
