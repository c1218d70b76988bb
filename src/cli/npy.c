#include "cli/npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/dtype.h"
#include "core/error.h"
#include "core/file.h"
#include "core/util.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = 6, MAX_HEADER = 65536, HEADER_ALIGNMENT = 64 };

/* The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
typedef struct header {
    const char *at, *end;
    char descr[32];
    bool fortran_order;
} header;

static bool take(header *text, const char *token)
{
    while (text->at < text->end && *text->at && strchr(" \t\r\n", *text->at))
        text->at++;
    size_t length = strlen(token);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, token, length) != 0)
        return false;
    text->at += length;
    return true;
}

static bool take_string(header *text, char *out, size_t capacity)
{
    if (!take(text, "'") && !take(text, "\""))
        return false;
    char quote = text->at[-1];
    for (size_t i = 0; i < capacity && text->at < text->end && *text->at >= ' '; i++) {
        out[i] = *text->at++;
        if (out[i] == quote) {
            out[i] = 0;
            return true;
        }
    }
    return false;
}

static bool take_shape(header *text, tensor *array)
{
    if (!take(text, "("))
        return false;
    for (array->dims = 0; !take(text, ")");) {
        const char *start = text->at;
        size_t length = 0;
        for (; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++)
            length = slw_min(10 * length + (size_t)(*text->at - '0'), SLW_MAX_COUNT + 1);
        if (text->at == start || array->dims == TENSOR_MAX_DIMS)
            return false;
        array->shape[array->dims++] = length;
        take(text, "L"); /* Python 2 wrote long integers with this suffix. */
        if (!take(text, ","))
            return take(text, ")");
    }
    return true;
}

static slw_status parse_header(header *text, const char *what, tensor *array)
{
    const char *start = text->at;
    bool has_descr = false, has_order = false, has_shape = false, good = take(text, "{");
    while (good && !take(text, "}")) {
        char key[32];
        good = take_string(text, key, sizeof key) && take(text, ":");
        if (good && strcmp(key, "descr") == 0) {
            if (take(text, "["))
                return slw_fail(SLW_ERR_FORMAT, "%s holds a structured array; save each field by itself",
                                what);
            good = has_descr = take_string(text, text->descr, sizeof text->descr);
        } else if (good && strcmp(key, "fortran_order") == 0) {
            text->fortran_order = take(text, "True");
            good = has_order = text->fortran_order || take(text, "False");
        } else if (good) {
            good = has_shape = strcmp(key, "shape") == 0 && take_shape(text, array);
        }
        if (good && !take(text, ",")) {
            good = take(text, "}");
            break;
        }
    }
    if (!good && array->dims == TENSOR_MAX_DIMS && !has_shape)
        return slw_fail(SLW_ERR_FORMAT, "%s has more than the limit of %d dimensions", what, TENSOR_MAX_DIMS);
    if (!good || !take(text, "") || text->at != text->end)
        return slw_fail(SLW_ERR_FORMAT, "%s has a damaged .npy header, at its character %td", what,
                        text->at - start + 1);
    if (!has_descr || !has_order || !has_shape)
        return slw_fail(SLW_ERR_FORMAT, "%s has no '%s' in its .npy header", what,
                        !has_descr   ? "descr"
                        : !has_order ? "fortran_order"
                                     : "shape");
    array->type = tensor_type_of_npy(text->descr + (text->descr[0] && strchr("<>|=", text->descr[0])));
    if (!array->type)
        return slw_fail(SLW_ERR_FORMAT,
                        "%s holds type '%s', but only NumPy's own numbers and booleans are read%s", what,
                        text->descr, strstr(text->descr, "V2") ? "; save bfloat16 as .safetensors" : "");
    return tensor_count(array, what);
}

static void copy_from_fortran_order(const char *source, tensor *array)
{
    size_t size = array->type->size, stride[TENSOR_MAX_DIMS] = {0}, index[TENSOR_MAX_DIMS] = {0}, from = 0;
    for (int d = 0; d < array->dims; d++)
        stride[d] = d ? stride[d - 1] * array->shape[d - 1] : size;
    for (size_t i = 0; i < array->count; i++) {
        memcpy((char *)array->data + i * size, source + from, size);
        for (int d = array->dims - 1; d >= 0; d--) {
            from += stride[d];
            if (++index[d] < array->shape[d])
                break;
            from -= stride[d] * array->shape[d];
            index[d] = 0;
        }
    }
}

static void swap_bytes(tensor *array)
{
    /* A complex number is two reals, and the bytes of each are reversed separately. */
    size_t word = array->type->npy[0] == 'c' ? array->type->size / 2 : array->type->size;
    char *end = (char *)array->data + tensor_bytes(array);
    for (char *value = array->data; value < end; value += word)
        for (size_t i = 0; i < word / 2; i++) {
            char byte = value[i];
            value[i] = value[word - 1 - i];
            value[word - 1 - i] = byte;
        }
}

bool npy_has_magic(const void *bytes, size_t size)
{
    return size >= MAGIC_SIZE && memcmp(bytes, magic, MAGIC_SIZE) == 0;
}

slw_status npy_parse(const void *bytes, size_t size, const char *what, tensor *array)
{
    const uint8_t *file = bytes;
    *array = (tensor){0};
    if (size >= 4 && memcmp(file, "PK\3\4", 4) == 0)
        return slw_fail(SLW_ERR_FORMAT, "%s is a zip archive, such as .npz or .pt, not a .npy file", what);
    if (!npy_has_magic(file, size))
        return slw_fail(SLW_ERR_FORMAT, "%s is not a .npy file: it does not begin with \\x93NUMPY", what);
    if (size < 12)
        return slw_fail(SLW_ERR_FORMAT, "%s is cut short: it ends in its header, at %zu bytes", what, size);
    if (file[6] < 1 || file[6] > 3 || file[7] != 0)
        return slw_fail(SLW_ERR_FORMAT, "%s is .npy version %d.%d, but only 1.0 to 3.0 are read", what,
                        file[6], file[7]);
    size_t start = file[6] == 1 ? 10 : 12;
    uint32_t length = 0;
    memcpy(&length, file + 8, start - 8);
    if (length > MAX_HEADER)
        return slw_fail(SLW_ERR_FORMAT, "%s has a header of %u bytes; the limit is %d", what, length,
                        MAX_HEADER);
    if (length > size - start)
        return slw_fail(SLW_ERR_FORMAT, "%s is cut short: it ends in its header, at %zu bytes", what, size);

    header text = {.at = (const char *)file + start, .end = (const char *)file + start + length};
    SLW_TRY(parse_header(&text, what, array));
    size_t have = size - start - length, need = tensor_bytes(array);
    if (have != need)
        return slw_fail(SLW_ERR_FORMAT, "%s is %s: %zu values of %s take %zu bytes, but it has %zu", what,
                        have < need ? "cut short" : "too long", array->count, array->type->name, need, have);
    array->data = malloc(slw_max(need, 1));
    if (!array->data)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for %s", need, what);
    if (text.fortran_order)
        copy_from_fortran_order(text.end, array);
    else
        memcpy(array->data, text.end, need);
    if (text.descr[0] == '>')
        swap_bytes(array);
    return SLW_OK;
}

slw_status npy_read(const char *path, tensor *array)
{
    char *bytes;
    size_t size;
    *array = (tensor){0};
    SLW_TRY(slw_file_read(path, SLW_MAX_COUNT, &bytes, &size));
    slw_status status = npy_parse(bytes, size, path, array);
    free(bytes);
    return status;
}

slw_status npy_read_floats(const char *path, tensor *array)
{
    SLW_TRY(npy_read(path, array));
    return tensor_to_floats(array, path);
}

slw_status npy_write(const char *path, const tensor *array)
{
    enum { START = 10, ROOM = 256 + 24 * TENSOR_MAX_DIMS };
    if (!array->type->npy)
        return slw_fail(SLW_ERR_ARG, "cannot write %s: a .npy file cannot hold %s; use .safetensors", path,
                        array->type->name);
    char *file = malloc(ROOM + tensor_bytes(array));
    if (!file)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for %s", tensor_bytes(array), path);
    int end = START;
    end += snprintf(file + end, ROOM - end, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                    array->type->size == 1 ? '|' : '<', array->type->npy);
    for (int d = 0; d < array->dims; d++)
        end += snprintf(file + end, ROOM - end, "%s%zu", d ? ", " : "", array->shape[d]);
    end += snprintf(file + end, ROOM - end, "%s), }", array->dims == 1 ? "," : "");
    size_t size = slw_round_up(end + 1, HEADER_ALIGNMENT);
    memset(file + end, ' ', size - end);
    file[size - 1] = '\n';
    memcpy(file, magic, MAGIC_SIZE); // NOLINT(bugprone-not-null-terminated-result)
    memcpy(file + MAGIC_SIZE, (const uint8_t[]){1, 0, (size - START) & 0xff, (size - START) >> 8}, 4);
    if (array->count)
        memcpy(file + size, array->data, tensor_bytes(array));
    slw_status status = slw_file_write(path, file, size + tensor_bytes(array));
    free(file);
    return status;
}
