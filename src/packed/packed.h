/* A file of tensors, held in memory: plain safetensors, or packed. docs/format.md describes the latter. */
#ifndef SLW_PACKED_PACKED_H
#define SLW_PACKED_PACKED_H

#include <jansson.h>

#include "packed/tensor.h"

typedef struct named_tensor {
    char *name;
    tensor array;
    /* While the file is packed, this stands in for `array.data`, which is NULL. */
    void *frame;
    size_t frame_size;
} named_tensor;

/* Starts zeroed. */
typedef struct tensor_file {
    named_tensor *tensors;
    size_t count;
    json_t *metadata; /* An object of strings, or NULL. */
    bool npy;         /* The tensors came from a .npy file, or a bare frame. */
    bool packed;
    bool borrowed; /* The data and frames belong to someone else. All the rest is always the file's. */
} tensor_file;

/* Makes room for `count` zeroed tensors in an empty file. */
slw_status tensor_file_reserve(tensor_file *file, size_t count);
void tensor_file_free(tensor_file *file);

/* The header may take 100 MB, as in the reference reader. Tensors keep the order of their data. Errors begin
 * with `what`. Free `file` even after a failure. */
slw_status safetensors_parse(const void *bytes, size_t size, const char *what, tensor_file *file);

/* The same, but the tensors point into `bytes`. */
slw_status safetensors_borrow(const void *bytes, size_t size, const char *what, tensor_file *file);

/* Sets `*size`, and writes the file unless `bytes` is NULL. */
typedef slw_status tensor_file_formatter(const tensor_file *file, const char *what, void *bytes,
                                         size_t capacity, size_t *size);
tensor_file_formatter safetensors_format, packed_format;

/* A tensor's {"dtype", "shape"}, to and from JSON. */
slw_status safetensors_parse_entry(const json_t *entry, const char *what, const char *name, tensor *array);
json_t *safetensors_entry(const tensor *array);

/* Refuses metadata that is not an object of strings, and otherwise shares it with `file`. Takes NULL. */
slw_status safetensors_keep_metadata(json_t *metadata, const char *what, tensor_file *file);

/* If `file`, fresh from the safetensors reader, is a container of frames, makes it the packed file inside. */
slw_status packed_open(tensor_file *file, const char *what);

/* Makes a bare frame the one tensor of `file`, which has its name already. */
slw_status packed_open_frame(const void *frame, size_t size, const char *what, tensor_file *file);

/* Sets the tensor's frame, and leaves its data. */
slw_status packed_encode(named_tensor *entry, const char *codec);

/* Checks the tensor's frame as packed_decode() does. */
slw_status packed_check(const named_tensor *entry, const char *what);

/* Sets the tensor's data from its frame. Refuses a tensor that is larger than this machine's memory. */
slw_status packed_decode(named_tensor *entry, const char *what);

#endif
