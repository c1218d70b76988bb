/* Encodes a file's tensors and measures what they lose, for `encode` and `inspect`. */
#ifndef SLW_CLI_COMPRESS_H
#define SLW_CLI_COMPRESS_H

#include <slimwire/codec.h>

#include "packed/exact.h"

typedef struct compress_loss {
    double error_squares, value_squares;
} compress_loss;

typedef struct compress_result {
    compress_loss loss;
    bool is_exact, is_small;
    const char *exact_because; /* NULL if it is lossy, or if the codec would have gained nothing. */
} compress_result;

/* Starts zeroed. */
typedef struct compress_total {
    size_t before, after;
    compress_loss loss;
    double worst_error;
} compress_total;

/* A safetensors file is taken to hold weights. Those cannot take a codec that counts on error feedback and
 * may lose a value whole, as top-k and "sign" do. */
bool compress_suits(const slw_codec_info *codec, const tensor_file *file);

/* Sets the tensor's frame, which is exact where the rule says so, and leaves its data. */
slw_status compress_tensor(const exact_rule *rule, named_tensor *entry, compress_result *result);

/* True if this tensor is the worst so far. */
bool compress_add(compress_total *total, const named_tensor *entry, const compress_result *result);

/* The L2 norm of the error over that of the values. */
double compress_error(const compress_loss *loss);

double compress_ratio(size_t before, size_t after);

#endif
