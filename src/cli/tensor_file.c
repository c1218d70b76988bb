#include "cli/tensor_file.h"

#include <stdlib.h>
#include <string.h>

#include "cli/npy.h"
#include "core/dtype.h"
#include "core/error.h"
#include "core/file.h"

static bool has_at(const void *bytes, size_t size, size_t offset, const char *text)
{
    return size >= offset + strlen(text) && memcmp((const char *)bytes + offset, text, strlen(text)) == 0;
}

slw_status tensor_file_parse(const void *bytes, size_t size, const char *what, tensor_file *file)
{
    *file = (tensor_file){0};
    bool is_frame = has_at(bytes, size, 0, "SLWF");
    if (is_frame || npy_has_magic(bytes, size)) {
        file->npy = true;
        SLW_TRY(tensor_file_reserve(file, 1));
        file->tensors->name = strdup("array");
        if (!file->tensors->name)
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate a tensor's name");
        return is_frame ? packed_open_frame(bytes, size, what, file)
                        : npy_parse(bytes, size, what, &file->tensors->array);
    }
    if (has_at(bytes, size, 8, "{")) {
        SLW_TRY(safetensors_parse(bytes, size, what, file));
        return packed_open(file, what);
    }
    const char *cause = size == 0                          ? "it is empty"
                        : has_at(bytes, size, 0, "PK\3\4") ? "it is a zip archive, as .npz and .pt files are"
                        : has_at(bytes, size, 0, "\x1f\x8b")     ? "it is gzipped"
                        : has_at(bytes, size, 0, "version http") ? "it is a Git LFS pointer to one"
                                                                 : "it begins like neither";
    return slw_fail(SLW_ERR_FORMAT, "%s is not a .npy or .safetensors file: %s", what, cause);
}

slw_status tensor_file_read(const char *path, tensor_file *file)
{
    char *bytes;
    size_t size;
    *file = (tensor_file){0};
    SLW_TRY(slw_file_read(path, SLW_MAX_COUNT, &bytes, &size));
    slw_status status = tensor_file_parse(bytes, size, path, file);
    free(bytes);
    return status;
}

static slw_status write_as(tensor_file_formatter *format, const char *path, const tensor_file *file)
{
    size_t size;
    SLW_TRY(format(file, path, NULL, 0, &size));
    void *bytes = malloc(size);
    if (!bytes)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for %s", size, path);
    slw_status status = format(file, path, bytes, size, &size);
    if (status == SLW_OK)
        status = slw_file_write(path, bytes, size);
    free(bytes);
    return status;
}

slw_status safetensors_write(const char *path, const tensor_file *file)
{
    return write_as(safetensors_format, path, file);
}

slw_status packed_write(const char *path, const tensor_file *file)
{
    return write_as(packed_format, path, file);
}
