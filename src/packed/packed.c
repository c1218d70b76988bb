/* A packed file is a safetensors file of frames. Its manifest is a frame too, so a checksum covers the names,
 * shapes and metadata as well as the values. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <slimwire/codec.h>

#include "core/error.h"
#include "core/json.h"
#include "core/util.h"
#include "packed/packed.h"

static const char version_key[] = "slimwire.version", version[] = "1";
static char manifest_name[] = "__slimwire__";

/* A type that has no slw_dtype is stored as raw bytes. */
static slw_dtype frame_dtype(const tensor *array)
{
    return array->type->dtype < 0 ? SLW_UINT8 : (slw_dtype)array->type->dtype;
}

static size_t frame_count(const tensor *array)
{
    return array->type->dtype < 0 ? tensor_bytes(array) : array->count;
}

static tensor vector(slw_dtype dtype, void *data, size_t count)
{
    return (tensor){tensor_type_of(dtype), .dims = 1, .shape = {count}, .count = count, .data = data};
}

static slw_status blame(slw_status status, const char *what, const char *name)
{
    return status == SLW_OK ? SLW_OK
                            : slw_fail(status, "%s: tensor \"%s\": %s", what, name, slw_last_error());
}

slw_status packed_encode(named_tensor *entry, const char *codec)
{
    const tensor *array = &entry->array;
    SLW_TRY(slw_frame_size(codec, frame_count(array), frame_dtype(array), &entry->frame_size));
    free(entry->frame);
    entry->frame = malloc(entry->frame_size);
    if (!entry->frame)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for a frame", entry->frame_size);
    return slw_encode(array->data, frame_count(array), frame_dtype(array), entry->frame, entry->frame_size,
                      NULL, SLW_CALL(.codec = codec));
}

slw_status packed_check(const named_tensor *entry, const char *what)
{
    return blame(slw_frame_check(entry->frame, entry->frame_size), what, entry->name);
}

slw_status packed_decode(named_tensor *entry, const char *what)
{
    tensor *array = &entry->array;
    size_t bytes = tensor_bytes(array),
           memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    array->data = bytes <= memory ? malloc(slw_max(bytes, 1)) : NULL;
    if (!array->data)
        return slw_fail(SLW_ERR_MEMORY, "%s: tensor \"%s\" takes %zu bytes, which do not fit in memory", what,
                        entry->name, bytes);
    return blame(
        slw_decode(entry->frame, entry->frame_size, array->data, frame_count(array), frame_dtype(array)),
        what, entry->name);
}

slw_status packed_open_frame(const void *frame, size_t size, const char *what, tensor_file *file)
{
    named_tensor *entry = file->tensors;
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    SLW_TRY(blame(slw_frame_inspect(frame, size, &info), what, entry->name));
    entry->array = vector(info.dtype, NULL, info.count);
    SLW_TRY(blame(slw_frame_shape(frame, size, entry->array.shape, &entry->array.dims), what, entry->name));
    SLW_TRY(tensor_count(&entry->array, what));
    entry->frame = malloc(size);
    if (!entry->frame)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu bytes for %s", size, what);
    memcpy(entry->frame, frame, size);
    entry->frame_size = size;
    file->packed = true;
    return SLW_OK;
}

static slw_status check_contents(const named_tensor *entry, const slw_frame_info *info, const char *what)
{
    if (info->dtype != frame_dtype(&entry->array) || info->count != frame_count(&entry->array))
        return slw_fail(SLW_ERR_FORMAT,
                        "%s: tensor \"%s\" should have %zu values of %s, but its frame has %zu of %s", what,
                        entry->name, entry->array.count, entry->array.type->name, info->count,
                        slw_dtype_name(info->dtype));
    return SLW_OK;
}

/* Converts a tensor of the container, whose bytes are a frame, into the tensor that the frame holds.
 * `described` is its entry in the manifest, or NULL for the manifest itself. */
static slw_status open_tensor(named_tensor *entry, const json_t *described, const char *what)
{
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    entry->frame = entry->array.data;
    entry->frame_size = tensor_bytes(&entry->array);
    entry->array.data = NULL;
    SLW_TRY(blame(slw_frame_inspect(entry->frame, entry->frame_size, &info), what, entry->name));
    entry->array = vector(SLW_UINT8, NULL, info.count);
    if (described)
        SLW_TRY(safetensors_parse_entry(described, what, entry->name, &entry->array));
    return check_contents(entry, &info, what);
}

static slw_status apply_manifest(tensor_file *file, const json_t *manifest, const char *what)
{
    const json_t *tensors = json_object_get(manifest, "tensors");
    const char *source = json_string_value(json_object_get(manifest, "source"));
    file->npy = source && strcmp(source, "npy") == 0;
    file->packed = true;
    json_decref(file->metadata);
    file->metadata = NULL;
    SLW_TRY(safetensors_keep_metadata(json_object_get(manifest, "metadata"), what, file));
    if (!json_is_object(tensors) || json_object_size(tensors) != file->count)
        return slw_fail(SLW_ERR_FORMAT, "%s has %zu tensors, but its manifest lists %zu", what, file->count,
                        json_object_size(tensors));
    for (named_tensor *entry = file->tensors; entry < file->tensors + file->count; entry++) {
        const json_t *described = json_object_get(tensors, entry->name);
        if (!described)
            return slw_fail(SLW_ERR_FORMAT, "%s: tensor \"%s\" is not in the manifest", what, entry->name);
        SLW_TRY(open_tensor(entry, described, what));
    }
    return SLW_OK;
}

slw_status packed_open(tensor_file *file, const char *what)
{
    const char *found = json_string_value(json_object_get(file->metadata, version_key));
    size_t at = 0;
    while (at < file->count && strcmp(file->tensors[at].name, manifest_name) != 0)
        at++;
    if (!found && at == file->count)
        return SLW_OK;
    if (found && strcmp(found, version) != 0)
        return slw_fail(SLW_ERR_FORMAT,
                        "%s is an encoded file of version \"%s\", but this slimwire reads version %s", what,
                        found, version);
    if (!found || at == file->count)
        return slw_fail(SLW_ERR_FORMAT, "%s is a damaged encoded file: it has no \"%s\"", what,
                        found ? manifest_name : version_key);

    named_tensor text = file->tensors[at];
    memmove(&file->tensors[at], &file->tensors[at + 1], (--file->count - at) * sizeof text);
    json_t *manifest = NULL;
    slw_status status = open_tensor(&text, NULL, what);
    if (status == SLW_OK && text.array.count > text.frame_size)
        status = slw_fail(SLW_ERR_FORMAT, "%s: the manifest is cut short", what);
    if (status == SLW_OK)
        status = packed_decode(&text, what);
    if (status == SLW_OK)
        status = blame(slw_json_parse(text.array.data, text.array.count, JSON_REJECT_DUPLICATES,
                                      "the manifest", &manifest),
                       what, manifest_name);
    if (status == SLW_OK)
        status = apply_manifest(file, manifest, what);
    json_decref(manifest);
    free(text.name);
    if (!file->borrowed)
        free(text.frame);
    free(text.array.data);
    return status;
}

/* Adds the tensor to the manifest's list. Fails if a reader would reject it. */
static slw_status describe(const named_tensor *entry, const char *what, json_t *tensors)
{
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    SLW_TRY(blame(slw_frame_inspect(entry->frame, entry->frame_size, &info), what, entry->name));
    SLW_TRY(check_contents(entry, &info, what));
    if (strcmp(entry->name, manifest_name) == 0 || strcmp(entry->name, "__metadata__") == 0 ||
        json_object_get(tensors, entry->name))
        return slw_fail(SLW_ERR_FORMAT, "%s: the name \"%s\" is reserved or repeated", what, entry->name);
    if (json_object_set_new(tensors, entry->name, safetensors_entry(&entry->array)))
        return slw_fail(SLW_ERR_FORMAT, "%s: the name \"%s\" is not UTF-8, or memory ran out", what,
                        entry->name);
    return SLW_OK;
}

/* The caller frees `*text`, even after a failure. */
static slw_status format_manifest(const tensor_file *file, const char *what, char **text)
{
    json_t *tensors = json_object();
    slw_status status = SLW_OK;
    for (size_t i = 0; status == SLW_OK && i < file->count; i++)
        status = describe(&file->tensors[i], what, tensors);
    json_t *manifest = json_pack("{ss sO? so}", "source", file->npy ? "npy" : "safetensors", "metadata",
                                 file->metadata, "tensors", tensors);
    *text = json_dumps(manifest, JSON_COMPACT);
    json_decref(manifest);
    SLW_TRY(status);
    return *text ? slw_json_check_limits(*text, strlen(*text), "the manifest")
                 : slw_fail(SLW_ERR_MEMORY, "cannot allocate the manifest of %s", what);
}

slw_status packed_format(const tensor_file *file, const char *what, void *bytes, size_t capacity,
                         size_t *size)
{
    char *text;
    slw_status status = format_manifest(file, what, &text);
    named_tensor manifest = {manifest_name, .array = vector(SLW_UINT8, text, text ? strlen(text) : 0)};
    /* The container only borrows the names and frames. */
    tensor_file container = {.metadata = json_pack("{ss}", version_key, version)};
    if (status == SLW_OK)
        status = container.metadata ? packed_encode(&manifest, "none")
                                    : slw_fail(SLW_ERR_MEMORY, "cannot allocate the header of %s", what);
    if (status == SLW_OK)
        status = tensor_file_reserve(&container, file->count + 1);
    for (size_t i = 0; i < container.count; i++) {
        const named_tensor *entry = i ? &file->tensors[i - 1] : &manifest;
        container.tensors[i] =
            (named_tensor){entry->name, .array = vector(SLW_UINT8, entry->frame, entry->frame_size)};
    }
    if (status == SLW_OK)
        status = safetensors_format(&container, what, bytes, capacity, size);
    free(container.tensors);
    json_decref(container.metadata);
    free(manifest.frame);
    free(text);
    return status;
}
