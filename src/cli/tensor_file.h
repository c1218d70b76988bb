/* Reads and writes files of tensors, in any of the formats of docs/files.md. */
#ifndef SLW_CLI_TENSOR_FILE_H
#define SLW_CLI_TENSOR_FILE_H

#include "cli/tensor.h"
#include "packed/packed.h"

/* Tells a .npy file, a safetensors file, a packed file and a bare frame apart by their first bytes. Errors
 * begin with `what`. Free `file` even after a failure. */
slw_status tensor_file_parse(const void *bytes, size_t size, const char *what, tensor_file *file);
slw_status tensor_file_read(const char *path, tensor_file *file);

/* Each replaces the file atomically. */
slw_status safetensors_write(const char *path, const tensor_file *file);
slw_status packed_write(const char *path, const tensor_file *file);

#endif
