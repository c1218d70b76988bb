/* Reads and writes top-k payloads: kept values, and their indices as Elias-Fano or a bitmap. */
#ifndef SLW_CODEC_SPARSE_H
#define SLW_CODEC_SPARSE_H

#include "codec/kernels/kernels.h"

/* `indices` ascend, and count from the start of the span. */
void slw_span_write(const slw_kernels *kernels, const slw_span_layout *span, const float *values,
                    const size_t *indices, uint8_t *payload);

/* A place between two entries of a payload. */
typedef struct slw_sparse_cursor {
    const uint8_t *span; /* The span's payload. */
    size_t start;        /* The span's first position in the tensor. */
    size_t entry;        /* Within the span. */
    size_t bit;          /* The bit of the high part or bitmap at which the search for indices resumes. */
} slw_sparse_cursor;

/* Indices are extracted a whole 64-bit word at a time, so up to this many extra may be written after a
 * batch. */
enum { SLW_SPARSE_SLACK = 63 };

/* Goes forward through a payload, decoding a batch of entries at a time. */
typedef struct slw_sparse_reader {
    const slw_kernels *kernels;
    size_t count;
    slw_span_layout whole, last;
    slw_sparse_cursor batch, after, mark; /* The batch's start and end, and where to rewind to. */
    size_t taken, size;                   /* The batch's entries consumed so far, and in all. */
    size_t indices[SLW_SPARSE_VALUE_BLOCK + SLW_SPARSE_SLACK];
    float values[SLW_SPARSE_VALUE_BLOCK];
} slw_sparse_reader;

/* `count` must be at least 1. */
void slw_sparse_open(slw_sparse_reader *reader, const slw_kernels *kernels, const slw_codec *codec,
                     size_t count, const uint8_t *payload);

/* For each entry at start + i, with i below `count`: out[i] = weight * value, plus the old out[i] if `add`.
 * NaNs are made canonical. `start` must not be before the end of the last range that was read. */
void slw_sparse_scatter(slw_sparse_reader *reader, size_t start, size_t count, float weight, bool add,
                        slw_f32 *out);

/* Mark saves the reader's position, and rewind returns to it. */
void slw_sparse_mark(slw_sparse_reader *reader);
void slw_sparse_rewind(slw_sparse_reader *reader);

/* Reads a newly opened payload to its end, and refuses indices and scales that no encoder writes. */
slw_status slw_sparse_check(slw_sparse_reader *reader);

#endif
