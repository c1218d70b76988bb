/* A file of tensors, held in memory. docs/files.md describes the formats. */
#ifndef SLW_CLI_TENSOR_FILE_H
#define SLW_CLI_TENSOR_FILE_H

#include <jansson.h>

#include "cli/tensor.h"

typedef struct named_tensor {
    char *name;
    tensor array;
    /* While the file is packed, this stands in for `array.data`, which is NULL. */
    void *frame;
    size_t frame_size;
} named_tensor;

/* Starts zeroed, and owns all that it points to. */
typedef struct tensor_file {
    named_tensor *tensors;
    size_t count;
    json_t *metadata; /* An object of strings, or NULL. */
    bool npy;         /* The tensors came from a .npy file, or a bare frame. */
    bool packed;
} tensor_file;

/* Tells a .npy file, a safetensors file, a packed file and a bare frame apart by their first bytes. Errors
 * begin with `what`. Free `file` even after a failure. */
slw_status tensor_file_parse(const void *bytes, size_t size, const char *what, tensor_file *file);
slw_status tensor_file_read(const char *path, tensor_file *file);
void tensor_file_free(tensor_file *file);

/* Makes room for `count` zeroed tensors in an empty file. */
slw_status tensor_file_reserve(tensor_file *file, size_t count);

/* The header may take 100 MB, as in the reference reader. Tensors keep the order of their data. */
slw_status safetensors_parse(const void *bytes, size_t size, const char *what, tensor_file *file);
slw_status safetensors_write(const char *path, const tensor_file *file);

/* A tensor's {"dtype", "shape"}, to and from JSON. */
slw_status safetensors_parse_entry(const json_t *entry, const char *what, const char *name, tensor *array);
json_t *safetensors_entry(const tensor *array);

/* Refuses metadata that is not an object of strings, and otherwise shares it with `file`. Takes NULL. */
slw_status safetensors_keep_metadata(json_t *metadata, const char *what, tensor_file *file);

/* If `file`, fresh from safetensors_parse(), is a container of frames, makes it the packed file inside. */
slw_status packed_open(tensor_file *file, const char *what);
slw_status packed_open_frame(const void *frame, size_t size, const char *what, tensor_file *file);
slw_status packed_write(const char *path, const tensor_file *file);

/* What a codec does to a tensor. */
typedef struct packed_loss {
    double error_squares, value_squares;
    const char *exact_because; /* Why "none" was used instead, or NULL. */
} packed_loss;

double packed_relative_error(const packed_loss *loss);

/* Sets the tensor's frame, and leaves its data. Where `codec` would not shrink it, or would leave a value
 * that is not finite, the frame is exact. */
slw_status packed_encode(named_tensor *entry, const char *codec, packed_loss *loss);

/* Sets the tensor's data from its frame. Refuses a tensor that is larger than this machine's memory. */
slw_status packed_decode(named_tensor *entry, const char *what);

#endif
