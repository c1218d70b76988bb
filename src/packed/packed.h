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

/* Must be zero-initialized before use. */
typedef struct tensor_file {
    named_tensor *tensors;
    size_t count;
    json_t *metadata; /* An object of strings, or NULL. */
    bool npy;         /* The tensors came from a .npy file, or a bare frame. */
    bool packed;
    bool borrowed; /* The caller owns the data and frames. The file always owns everything else. */
} tensor_file;

/* Makes room for `count` zeroed tensors in an empty file. */
slw_status tensor_file_reserve(tensor_file *file, size_t count);
void tensor_file_free(tensor_file *file);

/* Parses a safetensors file, and copies its data. The header may be up to 100 MB, as in the reference reader.
 * Tensors are listed in the order of their data. Errors begin with `what`. Free `file` even after a
 * failure. */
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

/* Gives `file` a reference to `metadata`, which must be an object of strings, or NULL. */
slw_status safetensors_keep_metadata(json_t *metadata, const char *what, tensor_file *file);

/* Takes a newly parsed safetensors file. If that is the container of a packed file, replaces its tensors and
 * metadata with those that the manifest describes. Otherwise does nothing. */
slw_status packed_open(tensor_file *file, const char *what);

/* Copies a stand-alone frame into the only tensor of `file`. That tensor must already have its name. */
slw_status packed_open_frame(const void *frame, size_t size, const char *what, tensor_file *file);

/* Encodes the tensor's data into its frame, and keeps the data. */
slw_status packed_encode(named_tensor *entry, const char *codec);

/* Checks the tensor's frame as packed_decode() does. */
slw_status packed_check(const named_tensor *entry, const char *what);

/* Sets the tensor's data from its frame. Refuses a tensor that is larger than this machine's memory. */
slw_status packed_decode(named_tensor *entry, const char *what);

#endif
