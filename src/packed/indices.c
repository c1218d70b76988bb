/* Encodes and decodes a list of indices in top-k's index format. It builds a top-k span whose values are
 * dummy zeros, and stores only the span's index part. */
#include <stdlib.h>
#include <string.h>

#include <slimwire/packed.h>

#include "codec/sparse.h"
#include "core/dtype.h"
#include "core/error.h"

static slw_status lay_out(size_t k, size_t count, slw_codec *codec, slw_span_layout *span)
{
    static const char name[] = "topk_sign:block=0";
    if (k == 0 || k > count || count > SLW_MAX_COUNT)
        return slw_fail(SLW_ERR_ARG, "%zu indices among %zu positions: 1 <= k <= count <= 2^48 must hold", k,
                        count);
    SLW_TRY(slw_codec_parse(name, strlen(name), codec));
    codec->ratio = (double)k / (double)count;
    *span = slw_span_layout_of(codec, count);
    return SLW_OK;
}

static slw_status check_size(const slw_span_layout *span, size_t size, slw_status failure)
{
    if (size != span->size - span->low)
        return slw_fail(failure, "%zu indices among %zu positions take %zu bytes, not %zu", span->k,
                        span->count, span->size - span->low, size);
    return SLW_OK;
}

slw_status slw_indices_size(size_t k, size_t count, size_t *size)
{
    slw_codec codec;
    slw_span_layout span;
    SLW_REQUIRE(size);
    SLW_TRY(lay_out(k, count, &codec, &span));
    *size = span.size - span.low;
    return SLW_OK;
}

slw_status slw_indices_encode(const size_t *indices, size_t k, size_t count, void *data, size_t size)
{
    slw_codec codec;
    slw_span_layout span;
    SLW_REQUIRE(indices);
    SLW_REQUIRE(data);
    SLW_TRY(lay_out(k, count, &codec, &span));
    SLW_TRY(check_size(&span, size, SLW_ERR_ARG));
    for (size_t j = 0; j < k; j++)
        if (indices[j] >= count || (j && indices[j] <= indices[j - 1]))
            return slw_fail(SLW_ERR_ARG, "index number %zu is %zu, which is out of order or not below %zu", j,
                            indices[j], count);
    float *zeros = calloc(k * sizeof *zeros + span.size, 1);
    if (!zeros)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for %zu indices", k);
    uint8_t *payload = (uint8_t *)(zeros + k);
    slw_span_write(slw_kernels_get(), &span, zeros, indices, payload);
    memcpy(data, payload + span.low, size);
    free(zeros);
    return SLW_OK;
}

slw_status slw_indices_decode(const void *data, size_t size, size_t *indices, size_t k, size_t count)
{
    slw_codec codec;
    slw_span_layout span;
    SLW_REQUIRE(indices);
    SLW_REQUIRE(data);
    SLW_TRY(lay_out(k, count, &codec, &span));
    SLW_TRY(check_size(&span, size, SLW_ERR_FORMAT));
    uint8_t *payload = calloc(span.size, 1);
    if (!payload)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for %zu indices", k);
    memcpy(payload + span.low, data, size);

    slw_sparse_reader reader;
    slw_sparse_open(&reader, slw_kernels_get(), &codec, count, payload);
    slw_status status = slw_sparse_check(&reader);
    slw_sparse_open(&reader, slw_kernels_get(), &codec, count, payload);
    for (size_t j = 0; status == SLW_OK && j < k; j += reader.size) {
        /* An empty range just past the last index moves the reader on to its next batch. */
        slw_sparse_scatter(&reader, j ? indices[j - 1] + 1 : 0, 0, 0, false, NULL);
        memcpy(indices + j, reader.indices, reader.size * sizeof *indices);
    }
    free(payload);
    return status;
}
