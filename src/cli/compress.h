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
    /* Why the tensor stays exact. NULL if it does not, or if the codec would not have shrunk it anyway. */
    const char *exact_because;
} compress_result;

/* Must be zero-initialized before use. */
typedef struct compress_total {
    size_t before, after;
    compress_loss loss;
    double worst_error;
} compress_total;

/* Whether the codec is safe for the file. A safetensors file is assumed to hold weights, which would be
 * ruined by a codec that relies on error feedback and can lose all of a value, as top-k and "sign" do. */
bool compress_suits(const slw_codec_info *codec, const tensor_file *file);

/* Encodes the tensor into its frame, with the codec "none" if it must stay exact. Keeps its data. */
slw_status compress_tensor(const exact_rule *rule, named_tensor *entry, compress_result *result);

/* Adds a tensor's result to the total. Returns true if its error is the worst so far. */
bool compress_add(compress_total *total, const named_tensor *entry, const compress_result *result);

/* The relative error: the L2 norm of the error divided by that of the values. */
double compress_error(const compress_loss *loss);

double compress_ratio(size_t before, size_t after);

#endif
