/* Targets for .npy, .safetensors and packed files.
 * One parser tells them apart, so only their seeds differ. */
#include <stdlib.h>
#include <string.h>

#include "cli/npy.h"
#include "core/util.h"
#include "fuzz/target.h"

static slw_status write_npy(const char *path, const tensor_file *file)
{
    return npy_write(path, &file->tensors->array);
}

static bool same_tensor(const named_tensor *a, const named_tensor *b)
{
    return strcmp(a->name, b->name) == 0 && a->array.type == b->array.type &&
           a->array.dims == b->array.dims &&
           memcmp(a->array.shape, b->array.shape, (size_t)a->array.dims * sizeof(size_t)) == 0 &&
           memcmp(a->array.data, b->array.data, tensor_bytes(&a->array)) == 0;
}

static bool read_file(const void *data, size_t size, tensor_file *file)
{
    bool good = fuzz_accepted(tensor_file_parse(data, size, "the input", file));
    for (size_t i = 0; good && file->packed && i < file->count; i++)
        good = file->tensors[i].array.count <= FUZZ_MAX_VALUES &&
               fuzz_accepted(packed_decode(&file->tensors[i], "the input"));
    return good;
}

static void check_round_trip(slw_status (*write)(const char *, const tensor_file *), const tensor_file *file)
{
    size_t size;
    tensor_file again;
    char *bytes = fuzz_write(write, file, &size);
    fuzz_check(read_file(bytes, size, &again) && again.count == file->count && again.npy == file->npy);
    fuzz_check(file->metadata ? json_equal(file->metadata, again.metadata) : !again.metadata);
    for (size_t i = 0; i < file->count; i++)
        fuzz_check(same_tensor(&file->tensors[i], &again.tensors[i]));
    tensor_file_free(&again);
    free(bytes);
}

/* A file that is read survives being written, both as it is and packed with no loss. */
static bool run(const uint8_t *data, size_t size)
{
    tensor_file file;
    bool accepted = read_file(data, size, &file);
    if (accepted && size <= FUZZ_MAX_WRITTEN) {
        if (!file.packed)
            check_round_trip(file.npy ? write_npy : safetensors_write, &file);
        for (size_t i = 0; !file.packed && i < file.count; i++)
            fuzz_ok(packed_encode(&file.tensors[i], "none"));
        check_round_trip(packed_write, &file);
    }
    tensor_file_free(&file);
    return accepted;
}

static void seed_npy(fuzz_sink sink)
{
    fuzz_seed_files("cli/samples/*.npy", sink);
}

/* Takes the files that are made from other seeds. */
static fuzz_sink final_sink;

static void give(slw_status (*write)(const char *, const tensor_file *), const tensor_file *file)
{
    size_t size;
    char *bytes = fuzz_write(write, file, &size);
    final_sink(bytes, size);
    free(bytes);
}

static void convert(const void *data, size_t size)
{
    tensor_file file;
    fuzz_check(read_file(data, size, &file));
    give(safetensors_write, &file);
    tensor_file_free(&file);
}

static void seed_safetensors(fuzz_sink sink)
{
    fuzz_seed_files("cli/samples/*.safetensors", sink);
    final_sink = sink;
    seed_npy(convert);
}

static void pack(const void *data, size_t size)
{
    static const char *const codecs[] = {"bfloat16", "int4:block=0", "topk_int8:ratio=0.1"};
    tensor_file file;
    fuzz_check(read_file(data, size, &file));
    for (size_t c = 0; c < SLW_COUNT_OF(codecs); c++) {
        for (size_t i = 0; i < file.count; i++)
            fuzz_ok(packed_encode(&file.tensors[i],
                                  tensor_is_float(&file.tensors[i].array) ? codecs[c] : "none"));
        give(packed_write, &file);
    }
    tensor_file_free(&file);
}

static void seed_packed(fuzz_sink sink)
{
    fuzz_seed_files("cli/samples/*.slw", sink);
    fuzz_frame.seed(sink);
    final_sink = sink;
    seed_npy(pack);
    fuzz_seed_files("cli/samples/*.safetensors", pack);
}

const fuzz_target fuzz_npy = {"npy", FUZZ_BYTES, run, seed_npy};
const fuzz_target fuzz_safetensors = {"safetensors", FUZZ_SAFETENSORS, run, seed_safetensors};
const fuzz_target fuzz_packed = {"packed", FUZZ_PACKED, run, seed_packed};
