/* The safetensors format: a little-endian 64-bit length, that many bytes of JSON, then the tensors' bytes
 * with no gaps between them. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/json.h"
#include "core/util.h"
#include "packed/packed.h"

enum { LENGTH_SIZE = 8, MAX_HEADER = 100000000 };
static const char metadata_key[] = "__metadata__";

typedef struct extent {
    size_t begin, end, position;
    const char *name;
    const json_t *entry;
} extent;

slw_status tensor_file_reserve(tensor_file *file, size_t count)
{
    file->tensors = calloc(count + 1, sizeof *file->tensors);
    if (!file->tensors)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a list of %zu tensors", count);
    file->count = count;
    return SLW_OK;
}

void tensor_file_free(tensor_file *file)
{
    for (size_t i = 0; i < file->count; i++) {
        free(file->tensors[i].name);
        if (!file->borrowed) {
            free(file->tensors[i].array.data);
            free(file->tensors[i].frame);
        }
    }
    free(file->tensors);
    json_decref(file->metadata);
    *file = (tensor_file){0};
}

static bool read_size(const json_t *number, size_t *size)
{
    *size = (size_t)json_integer_value(number);
    return json_is_integer(number) && json_integer_value(number) >= 0;
}

slw_status safetensors_parse_entry(const json_t *entry, const char *what, const char *name, tensor *array)
{
    char label[SLW_ERROR_CAPACITY / 2];
    snprintf(label, sizeof label, "%s: tensor \"%s\"", what, name);
    const char *type = json_string_value(json_object_get(entry, "dtype"));
    const json_t *shape = json_object_get(entry, "shape");
    if (!type || !json_is_array(shape))
        return slw_fail(SLW_ERR_FORMAT, "%s needs a \"dtype\" and a \"shape\"", label);
    array->type = tensor_type_of_safetensors(type);
    if (!array->type)
        return slw_fail(SLW_ERR_FORMAT, "%s has the type \"%s\", which is not supported", label, type);
    if (json_array_size(shape) > TENSOR_MAX_DIMS)
        return slw_fail(SLW_ERR_FORMAT, "%s has %zu dimensions; the limit is %d", label,
                        json_array_size(shape), TENSOR_MAX_DIMS);
    array->dims = (int)json_array_size(shape);
    for (int d = 0; d < array->dims; d++)
        if (!read_size(json_array_get(shape, (size_t)d), &array->shape[d]))
            return slw_fail(SLW_ERR_FORMAT, "%s has a dimension that is not a whole number from 0 up", label);
    return tensor_count(array, label);
}

slw_status safetensors_keep_metadata(json_t *metadata, const char *what, tensor_file *file)
{
    const char *key;
    json_t *value;
    if (!metadata || json_is_null(metadata))
        return SLW_OK;
    if (!json_is_object(metadata))
        return slw_fail(SLW_ERR_FORMAT, "%s: the metadata is not a JSON object", what);
    json_object_foreach(metadata, key, value)
    {
        if (!json_is_string(value))
            return slw_fail(SLW_ERR_FORMAT, "%s: the metadata's \"%s\" is not a string", what, key);
    }
    file->metadata = json_incref(metadata);
    return SLW_OK;
}

static int compare_extents(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

static slw_status list_extents(json_t *header, const char *what, extent *extents)
{
    const char *name;
    json_t *entry;
    size_t count = 0;
    json_object_foreach(header, name, entry)
    {
        const json_t *offsets = json_object_get(entry, "data_offsets");
        extent *next = &extents[count];
        *next = (extent){.position = count++, .name = name, .entry = entry};
        if (json_array_size(offsets) != 2 || !read_size(json_array_get(offsets, 0), &next->begin) ||
            !read_size(json_array_get(offsets, 1), &next->end) || next->end < next->begin)
            return slw_fail(SLW_ERR_FORMAT, "%s: tensor \"%s\" needs two ascending \"data_offsets\"", what,
                            name);
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    return SLW_OK;
}

static slw_status take_tensors(const extent *extents, const char *data, size_t size, const char *what,
                               tensor_file *file)
{
    size_t used = 0;
    for (size_t i = 0; i < file->count; i++) {
        extent at = extents[i];
        named_tensor *entry = &file->tensors[i];
        SLW_TRY(safetensors_parse_entry(at.entry, what, at.name, &entry->array));
        size_t bytes = tensor_bytes(&entry->array);
        if (at.begin != used)
            return slw_fail(SLW_ERR_FORMAT,
                            "%s: tensor \"%s\" starts at offset %zu, but the data before it ends at %zu",
                            what, at.name, at.begin, used);
        if (at.end - at.begin != bytes)
            return slw_fail(SLW_ERR_FORMAT,
                            "%s: tensor \"%s\" has %zu bytes, but its shape and type take %zu", what, at.name,
                            at.end - at.begin, bytes);
        if (at.end > size)
            return slw_fail(SLW_ERR_FORMAT,
                            "%s is cut short: tensor \"%s\" ends at offset %zu, but the data at %zu", what,
                            at.name, at.end, size);
        entry->name = strdup(at.name);
        entry->array.data = file->borrowed ? (char *)data + at.begin : malloc(slw_max(bytes, 1));
        if (!entry->name || !entry->array.data)
            return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for tensor \"%s\"", bytes, at.name);
        if (!file->borrowed)
            memcpy(entry->array.data, data + at.begin, bytes);
        used = at.end;
    }
    if (used != size)
        return slw_fail(SLW_ERR_FORMAT, "%s is too long: %zu bytes follow its last tensor", what,
                        size - used);
    return SLW_OK;
}

static slw_status read_tensors(json_t *header, const char *data, size_t size, const char *what,
                               tensor_file *file)
{
    if (!json_is_object(header))
        return slw_fail(SLW_ERR_FORMAT, "the header of %s is not a JSON object", what);
    SLW_TRY(safetensors_keep_metadata(json_object_get(header, metadata_key), what, file));
    json_object_del(header, metadata_key);
    extent *extents = calloc(json_object_size(header) + 1, sizeof *extents);
    slw_status status = extents
                            ? list_extents(header, what, extents)
                            : slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for the header of %s", what);
    if (status == SLW_OK)
        status = tensor_file_reserve(file, json_object_size(header));
    if (status == SLW_OK)
        status = take_tensors(extents, data, size, what, file);
    free(extents);
    return status;
}

static slw_status parse(const void *bytes, size_t size, const char *what, tensor_file *file)
{
    uint64_t length = 0;
    if (size >= LENGTH_SIZE)
        memcpy(&length, bytes, LENGTH_SIZE);
    if (length > MAX_HEADER)
        return slw_fail(SLW_ERR_FORMAT, "%s claims a header of %" PRIu64 " bytes; the limit is %d", what,
                        length, MAX_HEADER);
    if (size < LENGTH_SIZE + length)
        return slw_fail(SLW_ERR_FORMAT, "%s is cut short: it ends in its header, at %zu bytes", what, size);
    char label[SLW_ERROR_CAPACITY / 2];
    snprintf(label, sizeof label, "the header of %s", what);
    const char *text = (const char *)bytes + LENGTH_SIZE;
    json_t *header;
    SLW_TRY(slw_json_parse(text, length, JSON_REJECT_DUPLICATES, label, &header));
    slw_status status = read_tensors(header, text + length, size - LENGTH_SIZE - length, what, file);
    json_decref(header);
    return status;
}

slw_status safetensors_parse(const void *bytes, size_t size, const char *what, tensor_file *file)
{
    *file = (tensor_file){0};
    return parse(bytes, size, what, file);
}

slw_status safetensors_borrow(const void *bytes, size_t size, const char *what, tensor_file *file)
{
    *file = (tensor_file){.borrowed = true};
    return parse(bytes, size, what, file);
}

json_t *safetensors_entry(const tensor *array)
{
    json_t *shape = json_array();
    int failed = 0;
    for (int d = 0; d < array->dims; d++)
        failed |= json_array_append_new(shape, json_integer((json_int_t)array->shape[d]));
    json_t *entry = failed ? NULL : json_pack("{ss sO}", "dtype", array->type->safetensors, "shape", shape);
    json_decref(shape);
    return entry;
}

/* NULL if memory runs out. */
static char *format_header(const tensor_file *file, size_t *data_size)
{
    json_t *header = json_object();
    int failed = file->metadata ? json_object_set(header, metadata_key, file->metadata) : 0;
    for (size_t i = 0; i < file->count; i++) {
        const tensor *array = &file->tensors[i].array;
        json_t *entry = safetensors_entry(array);
        json_int_t begin = (json_int_t)*data_size;
        *data_size += tensor_bytes(array);
        failed |=
            json_object_set_new(entry, "data_offsets", json_pack("[II]", begin, (json_int_t)*data_size));
        failed |= json_object_set_new(header, file->tensors[i].name, entry);
    }
    char *text = failed ? NULL : json_dumps(header, JSON_COMPACT);
    json_decref(header);
    return text;
}

static slw_status check_header(const char *header, const char *what)
{
    if (!header)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate the header of %s", what);
    if (strlen(header) > MAX_HEADER)
        return slw_fail(SLW_ERR_FORMAT, "%s would need a header of more than %d bytes", what, MAX_HEADER);
    if (slw_json_check_limits(header, strlen(header), "its header") != SLW_OK)
        return slw_fail(SLW_ERR_FORMAT, "%s could not be read back: %s", what, slw_last_error());
    return SLW_OK;
}

static void write_parts(const tensor_file *file, const char *header, uint64_t padded, char *bytes)
{
    memcpy(bytes, &padded, LENGTH_SIZE);
    bytes += LENGTH_SIZE;
    memset(bytes, ' ', padded);
    memcpy(bytes, header, strnlen(header, padded));
    bytes += padded;
    for (size_t i = 0; i < file->count; i++) {
        const tensor *array = &file->tensors[i].array;
        memcpy(bytes, array->data, tensor_bytes(array));
        bytes += tensor_bytes(array);
    }
}

slw_status safetensors_format(const tensor_file *file, const char *what, void *bytes, size_t capacity,
                              size_t *size)
{
    size_t data_size = 0;
    char *header = format_header(file, &data_size);
    slw_status status = check_header(header, what);
    if (status == SLW_OK) {
        size_t padded = slw_round_up(strlen(header), LENGTH_SIZE);
        *size = LENGTH_SIZE + padded + data_size;
        if (bytes && capacity < *size)
            status = slw_fail(SLW_ERR_ARG, "%s needs %zu bytes, but capacity is %zu", what, *size, capacity);
        else if (bytes)
            write_parts(file, header, padded, bytes);
    }
    free(header);
    return status;
}
