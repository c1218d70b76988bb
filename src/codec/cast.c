/* Payloads of the casts. */
#include "codec/dense.h"
#include "core/util.h"

slw_dense_layout slw_cast_arrange(const slw_codec_ops *ops, size_t block, size_t count)
{
    (void)block;
    size_t size = count * ops->bits / 8;
    return (slw_dense_layout){ops, count, slw_max(count, 1), size, size, size, size};
}

void slw_cast_encode(const slw_kernels *kernels, const slw_dense_layout *layout, uint8_t *payload,
                     size_t start, size_t count, const slw_f32 *x)
{
    kernels->encode[layout->ops->id](x, count, 1, payload + start * layout->ops->bits / 8);
}

void slw_cast_decode(const slw_kernels *kernels, const slw_dense_layout *layout, const uint8_t *payload,
                     size_t start, size_t count, const slw_f32 *base, slw_f32 *out)
{
    kernels->decode[layout->ops->id](payload + start * layout->ops->bits / 8, count, 1, base, out);
}
