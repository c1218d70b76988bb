/* Mutations that keep an input's syntax, lengths and checksums right,
 * so that it reaches the checks behind them. */
#include <stdlib.h>
#include <string.h>

#include "codec/envelope.h"
#include "codec/kernels/kernels.h"
#include "core/util.h"
#include "fuzz/target.h"
#include "support/test.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Bytes that are changed in place. */
typedef struct input {
    uint8_t *data;
    size_t size, capacity;
} input;

static uint64_t state;

static size_t below(size_t limit)
{
    return test_random(&state) % limit;
}

static void mutate_bytes(input *in)
{
    in->size = LLVMFuzzerMutate(in->data, in->size, in->capacity);
}

static void replace(input *in, const void *data, size_t size)
{
    if (data && size <= in->capacity) {
        memmove(in->data, data, size);
        in->size = size;
    }
}

/* NULL if the result is not UTF-8. */
static json_t *mutate_string(const char *text)
{
    char copy[300] = "";
    strncpy(copy, text, sizeof copy - 1);
    return json_stringn(copy, LLVMFuzzerMutate((uint8_t *)copy, strlen(copy), sizeof copy));
}

static json_t *mutate_scalar(const json_t *value)
{
    static const char *const others[] = {"null",
                                         "true",
                                         "[]",
                                         "{}",
                                         "\"\"",
                                         "0",
                                         "1",
                                         "-1",
                                         "0.5",
                                         "5e-324",
                                         "1.7e308",
                                         "-1.7e308",
                                         "281474976710656",
                                         "9223372036854775807"};
    json_int_t integer = json_integer_value(value);
    double real = json_real_value(value);
    if (json_is_string(value) && below(8))
        return mutate_string(json_string_value(value));
    if (!json_is_number(value) || below(3) == 0)
        return json_loads(others[below(SLW_COUNT_OF(others))], JSON_DECODE_ANY, NULL);
    LLVMFuzzerMutate(json_is_real(value) ? (uint8_t *)&real : (uint8_t *)&integer, 8, 8);
    return json_is_real(value) ? json_real(real) : json_integer(integer);
}

/* Removes, copies or changes one member of `parent`, or of a list or object within it. */
static void mutate_member(json_t *parent)
{
    size_t count = json_array_size(parent) + json_object_size(parent), index = count ? below(count) : 0;
    void *member = json_object_iter(parent);
    for (size_t i = 0; i < index; i++)
        member = json_object_iter_next(parent, member);
    const char *key = json_object_iter_key(member);
    json_t *value = key ? json_object_iter_value(member) : json_array_get(parent, index);
    size_t choice = below(10);
    if (!value) {
        json_array_append_new(parent, mutate_scalar(NULL));
    } else if (choice == 0) {
        (void)(key ? json_object_del(parent, key) : json_array_remove(parent, index));
    } else if (choice == 1) {
        json_t *name = key ? mutate_string(key) : NULL, *copy = json_deep_copy(value);
        (void)(key ? json_object_set_new(parent, json_string_value(name), copy)
                   : json_array_insert_new(parent, index, copy));
        json_decref(name);
    } else if (choice > 2 && (json_is_array(value) || json_is_object(value))) {
        mutate_member(value);
    } else {
        json_t *other = mutate_scalar(value);
        (void)(key ? json_object_iter_set_new(parent, member, other)
                   : json_array_set_new(parent, index, other));
    }
}

static void mutate_json(input *in)
{
    json_t *root = below(4) ? json_loadb((char *)in->data, in->size, 0, NULL) : NULL;
    if (!root) {
        mutate_bytes(in);
        return;
    }
    mutate_member(root);
    char *text = json_dumps(root, JSON_COMPACT);
    replace(in, text, text ? strlen(text) : 0);
    free(text);
    json_decref(root);
}

static void mutate_envelope(input *in)
{
    mutate_bytes(in);
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    if (slw_frame_inspect(in->data, in->size, &info) == SLW_OK && info.size <= in->capacity) {
        memset(in->data + in->size, 0, info.size - slw_min(in->size, info.size));
        in->size = info.size;
    }
    if (in->size >= SLW_CRC_SIZE)
        slw_envelope_seal(in->data, in->size,
                          slw_kernels_get()->crc32c(0, in->data, in->size - SLW_CRC_SIZE));
}

static input copy_of(const void *data, size_t size, size_t capacity)
{
    return (input){memcpy(test_alloc(capacity), data, size), size, capacity};
}

static void mutate_safetensors(input *in)
{
    uint64_t length = UINT64_MAX;
    memcpy(&length, in->data, slw_min(in->size, sizeof length));
    if (in->size <= sizeof length || length - 1 >= in->size - sizeof length) {
        mutate_bytes(in);
        return;
    }
    size_t rest = in->size - sizeof length - length;
    input header = copy_of(in->data + sizeof length, length, in->capacity - sizeof length - rest);
    mutate_json(&header);
    memmove(in->data + sizeof length + header.size, in->data + sizeof length + length, rest);
    length = header.size;
    memcpy(in->data, &length, sizeof length);
    memcpy(in->data + sizeof length, header.data, length);
    in->size = sizeof length + length + rest;
    free(header.data);
}

static void mutate_manifest(input *frame)
{
    size_t overhead = SLW_FRAME_HEADER_SIZE + SLW_CRC_SIZE;
    input text =
        copy_of(frame->data + SLW_FRAME_HEADER_SIZE, frame->size - overhead, frame->capacity - overhead);
    mutate_json(&text);
    fuzz_ok(slw_encode(text.data, text.size, SLW_UINT8, frame->data, frame->capacity, &frame->size, NULL));
    free(text.data);
}

/* Changes one of its frames. */
static void mutate_container(input *in)
{
    tensor_file file = {0};
    if (below(8) == 0 || in->capacity > FUZZ_MAX_WRITTEN ||
        safetensors_parse(in->data, in->size, "", &file) != SLW_OK || file.count == 0) {
        tensor_file_free(&file);
        mutate_safetensors(in);
        return;
    }
    size_t index = below(2) ? 0 : below(file.count), size;
    tensor *array = &file.tensors[index].array;
    input frame = copy_of(array->data, tensor_bytes(array), in->capacity);
    if (index == 0 && frame.size > SLW_FRAME_HEADER_SIZE + SLW_CRC_SIZE && below(8))
        mutate_manifest(&frame);
    else
        mutate_envelope(&frame);
    free(array->data);
    *array = (tensor){tensor_type_of(SLW_UINT8), 1, {frame.size}, frame.size, frame.data};
    char *bytes = fuzz_write(safetensors_write, &file, &size);
    replace(in, bytes, size);
    free(bytes);
    tensor_file_free(&file);
}

static void mutate_packed(input *in)
{
    bool is_bare_frame = in->size >= 4 && memcmp(in->data, "SLWF", 4) == 0;
    (is_bare_frame ? mutate_envelope : mutate_container)(in);
}

size_t fuzz_mutate(fuzz_syntax syntax, uint8_t *data, size_t size, size_t capacity, uint64_t seed)
{
    static void (*const mutators[])(input *) = {[FUZZ_BYTES] = mutate_bytes,
                                                [FUZZ_JSON] = mutate_json,
                                                [FUZZ_ENVELOPE] = mutate_envelope,
                                                [FUZZ_SAFETENSORS] = mutate_safetensors,
                                                [FUZZ_PACKED] = mutate_packed};
    state = seed;
    input in = {data, size, capacity};
    /* The first checks need bad input too. */
    mutators[below(8) && size <= capacity ? syntax : FUZZ_BYTES](&in);
    return in.size;
}
