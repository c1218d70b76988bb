/* Implements <slimwire/packed.h> on top of tensor_file, which the slimwire command uses too. */
#include <stdlib.h>
#include <string.h>

#include <slimwire/packed.h>

#include "core/error.h"
#include "core/json.h"
#include "core/options.h"
#include "packed/exact.h"

static const char what[] = "the packed data";

struct slw_packed {
    tensor_file file;
    char *metadata;
};

static slw_status take_tensor(const void *theirs, bool is_frame, named_tensor *entry)
{
    slw_tensor given = SLW_TENSOR_INIT;
    tensor *array = &entry->array;
    SLW_TRY(slw_options_read(theirs, &given, sizeof given, "slw_tensor"));
    if (!given.name || !given.type || (given.dims && !given.shape) || (given.size && !given.data))
        return slw_fail(SLW_ERR_ARG, "a tensor's name, type, shape or data is NULL");
    array->type = tensor_type_of_name(given.type);
    if (!array->type)
        return slw_fail(SLW_ERR_ARG, "tensor \"%s\" has the type \"%s\", which is not supported", given.name,
                        given.type);
    if (given.dims < 0 || given.dims > TENSOR_MAX_DIMS)
        return slw_fail(SLW_ERR_ARG, "tensor \"%s\" has %d dimensions, but must have from 0 to %d",
                        given.name, given.dims, TENSOR_MAX_DIMS);
    for (; array->dims < given.dims; array->dims++)
        array->shape[array->dims] = given.shape[array->dims];
    if (tensor_count(array, given.name) != SLW_OK)
        return SLW_ERR_ARG;
    if (!is_frame && given.size != tensor_bytes(array))
        return slw_fail(SLW_ERR_ARG, "tensor \"%s\" has %zu bytes, but its shape and type take %zu",
                        given.name, given.size, tensor_bytes(array));
    *(is_frame ? &entry->frame : &array->data) = (void *)given.data;
    entry->frame_size = is_frame ? given.size : 0;
    entry->name = strdup(given.name);
    return entry->name ? SLW_OK : slw_fail(SLW_ERR_MEMORY, "cannot allocate a tensor's name");
}

/* Free `file` even after a failure. */
static slw_status take_tensors(const slw_tensor *tensors, size_t count, bool are_frames, tensor_file *file)
{
    *file = (tensor_file){.packed = are_frames, .borrowed = true};
    if (count)
        SLW_REQUIRE(tensors);
    SLW_TRY(tensor_file_reserve(file, count));
    for (size_t i = 0; i < count; i++)
        SLW_TRY(take_tensor((const char *)tensors + i * tensors->struct_size, are_frames, &file->tensors[i]));
    return SLW_OK;
}

static slw_status take_metadata(const char *text, tensor_file *file)
{
    json_t *metadata = NULL;
    slw_status status = slw_json_parse(text, strlen(text), JSON_REJECT_DUPLICATES, "the metadata", &metadata);
    if (status == SLW_OK)
        status = safetensors_keep_metadata(metadata, what, file);
    json_decref(metadata);
    return status;
}

slw_status slw_packed_write(const slw_tensor *tensors, size_t count, const char *metadata, void *data,
                            size_t capacity, size_t *size)
{
    tensor_file file;
    SLW_REQUIRE(size);
    slw_status status = take_tensors(tensors, count, true, &file);
    if (status == SLW_OK && metadata)
        status = take_metadata(metadata, &file);
    if (status == SLW_OK)
        status = packed_format(&file, what, data, capacity, size);
    tensor_file_free(&file);
    /* When writing, malformed data can only have come from the caller's arguments. */
    return status == SLW_ERR_FORMAT ? SLW_ERR_ARG : status;
}

static slw_status open_checked(const void *data, size_t size, slw_packed *packed)
{
    tensor_file *file = &packed->file;
    SLW_TRY(safetensors_borrow(data, size, what, file));
    SLW_TRY(packed_open(file, what));
    if (!file->packed)
        return slw_fail(SLW_ERR_FORMAT, "the data is not packed: its header is a plain safetensors file's");
    for (size_t i = 0; i < file->count; i++)
        SLW_TRY(packed_check(&file->tensors[i], what));
    packed->metadata = file->metadata ? json_dumps(file->metadata, JSON_COMPACT) : strdup("{}");
    return packed->metadata ? SLW_OK : slw_fail(SLW_ERR_MEMORY, "cannot allocate the metadata of %s", what);
}

slw_status slw_packed_open(const void *data, size_t size, slw_packed **packed)
{
    SLW_REQUIRE(packed);
    *packed = NULL;
    if (size)
        SLW_REQUIRE(data);
    slw_packed *made = calloc(1, sizeof *made);
    if (!made)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate a packed file's handle");
    slw_status status = open_checked(data, size, made);
    if (status == SLW_OK)
        *packed = made;
    else
        slw_packed_destroy(made);
    return status;
}

void slw_packed_destroy(slw_packed *packed)
{
    if (!packed)
        return;
    tensor_file_free(&packed->file);
    free(packed->metadata);
    free(packed);
}

size_t slw_packed_count(const slw_packed *packed)
{
    return packed->file.count;
}

slw_status slw_packed_get(const slw_packed *packed, size_t index, slw_tensor *result)
{
    SLW_REQUIRE(packed);
    SLW_REQUIRE(result);
    SLW_TRY(slw_options_check(result, "slw_tensor"));
    if (index >= packed->file.count)
        return slw_fail(SLW_ERR_ARG, "index is %zu, but there are %zu tensors", index, packed->file.count);
    const named_tensor *entry = &packed->file.tensors[index];
    slw_tensor found = {.name = entry->name,
                        .type = entry->array.type->name,
                        .dims = entry->array.dims,
                        .shape = entry->array.shape,
                        .data = entry->frame,
                        .size = entry->frame_size};
    slw_options_write(result, &found, sizeof found);
    return SLW_OK;
}

const char *slw_packed_metadata(const slw_packed *packed)
{
    return packed->metadata;
}

slw_status slw_packed_keep_exact(const slw_tensor *tensors, size_t count, const char *codec, int *exact)
{
    tensor_file model;
    exact_rule rule;
    if (count)
        SLW_REQUIRE(exact);
    slw_status status = take_tensors(tensors, count, false, &model);
    if (status == SLW_OK)
        status = exact_rule_of(&model, codec, &rule);
    for (size_t i = 0; status == SLW_OK && i < count; i++) {
        exactness reason;
        status = exact_reason(&rule, &model.tensors[i], &reason);
        exact[i] = reason != EXACT_NOT;
    }
    tensor_file_free(&model);
    return status;
}
