/* The readers of .npy, safetensors and packed files, on odd and damaged bytes. */
#include <stdlib.h>
#include <string.h>

#include "cli/tensor_file.h"
#include "core/file.h"
#include "core/util.h"
#include "support/test.h"

typedef struct file_case {
    const char *header;
    size_t data_size;
    const char
        *words; /* Of the refusal. NULL if the file holds the 16-bit values 0x0100, 0x0302 and 0x0504. */
} file_case;

static void check_case(const file_case *c, const void *prefix, size_t prefix_size)
{
    size_t length = strlen(c->header), size = prefix_size + length + c->data_size;
    uint8_t *bytes = test_alloc(size);
    memcpy(bytes, prefix, prefix_size);
    memcpy(bytes + prefix_size, c->header, length);
    for (size_t i = 0; i < c->data_size; i++)
        bytes[prefix_size + length + i] = (uint8_t)i;
    tensor_file file;
    slw_status status = tensor_file_parse(bytes, size, "f", &file);
    if (c->words) {
        assert_fails(status, SLW_ERR_FORMAT, c->words);
    } else {
        assert_ok(status);
        const tensor *last = &file.tensors[file.count - 1].array;
        assert_string_equal(last->type->name, "uint16");
        assert_int_equal(last->count, 3);
        assert_memory_equal(last->data, "\0\1\2\3\4\5", 6);
    }
    tensor_file_free(&file);
    free(bytes);
}

static void npy_headers(void **state)
{
    static const file_case cases[] = {
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (3,), }  \n", 6, NULL},
        {"{\"shape\":(1L,3L),\"fortran_order\":True,\"descr\":\"=u2\"}", 6, NULL},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (3,)}", 5,
         "cut short: 3 values of uint16 take 6"},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (3,)}", 7, "too long"},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (-3,)}", 6, "damaged .npy header"},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (3,)} x", 6, "damaged .npy header"},
        {"{'descr': '<u2', 'fortran_order': 0, 'shape': (3,)}", 6, "damaged .npy header"},
        {"{'descr': '<u2", 0, "damaged .npy header"},
        {"{'descr': '<u2', 'shape': (3,)}", 6, "no 'fortran_order'"},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (18446744073709551619,)}", 6, "2^48"},
        {"{'descr': '<u2', 'fortran_order': False, 'shape': (4294967296, 4294967296)}", 0, "2^48"},
        {"{'descr': '|O', 'fortran_order': False, 'shape': (3,)}", 6, "type '|O'"},
        {"{'descr': '<V2', 'fortran_order': False, 'shape': (3,)}", 6, "bfloat16"},
        {"{'descr': [('a', '<u2')], 'fortran_order': False, 'shape': (3,)}", 6, "structured"},
    };
    (void)state;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        for (uint8_t version = 1; version <= 3; version++) {
            uint8_t prefix[12] = {
                0x93, 'N', 'U', 'M', 'P', 'Y', version, 0, (uint8_t)strlen(cases[i].header)};
            check_case(&cases[i], prefix, version == 1 ? 10 : 12);
        }
}

#define TENSOR(name, type, shape, offsets)                                                                   \
    "\"" name "\":{\"dtype\":\"" type "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"
#define GOOD TENSOR("a", "U16", "[3]", "[0,6]")

static void safetensors_headers(void **state)
{
    static const file_case cases[] = {
        {"{" GOOD "}   ", 6, NULL},
        {"{" GOOD "," TENSOR("b", "F32", "[0]", "[0,0]") ",\"__metadata__\":null}", 6, NULL},
        {"{" GOOD "}", 5, "cut short"},
        {"{" GOOD "}", 8, "2 bytes follow"},
        {"{" GOOD "," GOOD "}", 6, "duplicate"},
        {"{" GOOD "," TENSOR("b", "U8", "[2]", "[4,6]") "}", 6, "\"b\" starts at offset 4"},
        {"{" TENSOR("a", "U16", "[3]", "[2,8]") "}", 8, "\"a\" starts at offset 2"},
        {"{" TENSOR("a", "U16", "[4]", "[0,6]") "}", 6, "has 6 bytes, but its shape and type take 8"},
        {"{" TENSOR("a", "U16", "[3]", "[6,0]") "}", 6, "ascending"},
        {"{" TENSOR("a", "U16", "[-3]", "[0,6]") "}", 6, "dimension"},
        {"{" TENSOR("a", "U16", "[4294967296,4294967296]", "[0,0]") "}", 0, "2^48"},
        {"{" TENSOR("a", "F4", "[12]", "[0,6]") "}", 6, "\"F4\""},
        {"{\"__metadata__\":{\"k\":1}}", 0, "\"k\" is not a string"},
        {"{\"__metadata__\":{\"slimwire.version\":\"2\"}}", 0, "version \"2\""},
    };
    (void)state;
    for (size_t i = 0; i < SLW_COUNT_OF(cases); i++)
        check_case(&cases[i], &(uint64_t){strlen(cases[i].header)}, 8);
}

/* Whether the bytes are taken for a packed file, and decode. */
static bool unpack(const void *bytes, size_t size, tensor_file *file)
{
    /* A copy of the exact size lets ASan see a read past its end. */
    void *copy = memcpy(test_alloc(size), bytes, size);
    bool good = tensor_file_parse(copy, size, "f", file) == SLW_OK && file->packed;
    for (size_t i = 0; good && i < file->count; i++)
        good = packed_decode(&file->tensors[i], "f") == SLW_OK;
    free(copy);
    return good;
}

static void assert_same_files(const tensor_file *a, const tensor_file *b)
{
    assert_int_equal(a->count, b->count);
    assert_true(json_equal(a->metadata, b->metadata));
    for (size_t i = 0; i < a->count; i++) {
        const tensor *x = &a->tensors[i].array, *y = &b->tensors[i].array;
        assert_string_equal(a->tensors[i].name, b->tensors[i].name);
        assert_ptr_equal(x->type, y->type);
        assert_int_equal(x->dims, y->dims);
        assert_memory_equal(x->shape, y->shape, (size_t)x->dims * sizeof *x->shape);
        assert_memory_equal(x->data, y->data, tensor_bytes(x));
    }
}

static void damage_never_changes_what_a_packed_file_gives(void **state)
{
    char *bytes;
    size_t size, refused = 0;
    tensor_file want, got;
    (void)state;
    assert_ok(tensor_file_read(TEST_SOURCE_DIR "/cli/samples/model-bfloat16.safetensors", &want));
    assert_ok(slw_file_read(TEST_SOURCE_DIR "/cli/samples/model-v1.slw", 1 << 20, &bytes, &size));
    assert_true(unpack(bytes, size, &got));
    assert_same_files(&got, &want);
    tensor_file_free(&got);
    for (size_t i = 0; i < size; i++) {
        assert_false(unpack(bytes, i, &got));
        tensor_file_free(&got);
        bytes[i] = (char)(bytes[i] ^ 1 << i % 8);
        if (unpack(bytes, size, &got))
            assert_same_files(&got, &want);
        else
            refused++;
        tensor_file_free(&got);
        bytes[i] = (char)(bytes[i] ^ 1 << i % 8);
    }
    assert_true(refused > size - size / 100);
    tensor_file_free(&want);
    free(bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(npy_headers),
        cmocka_unit_test(safetensors_headers),
        cmocka_unit_test(damage_never_changes_what_a_packed_file_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
