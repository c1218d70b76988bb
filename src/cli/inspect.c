/* `slimwire inspect`: what each codec would do to a model's tensors, or what an encoded file holds. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "cli/cli.h"
#include "cli/compress.h"
#include "cli/inspect_table.h"
#include "cli/model_folder.h"
#include "cli/tensor_file.h"
#include "core/error.h"
#include "core/json.h"
#include "core/util.h"

static const char help[] =
    "usage: slimwire inspect PATH [--codec CODEC]... [--json]\n\n"
    "For a .npy or .safetensors file, or a Hugging Face model folder, shows how many times smaller each\n"
    "codec makes each tensor, and the relative error. For an encoded file or a frame, lists the contents\n"
    "and checks every checksum.\n\n"
    "  -c, --codec CODEC   a codec to try; may be repeated (bfloat16, fp8, int8, rot4, int4; for a .npy\n"
    "                      file also sign and topk_int8:ratio=0.01)\n"
    "      --json          print JSON instead of a table\n";

enum { MAX_CODECS = 32 };

typedef struct column {
    const char *codec;
    slw_codec_info info;
    exact_rule rule; /* For the file being read. */
    compress_total total;
    const json_t *worst; /* The row of the tensor with the worst error. */
} column;

typedef struct inspection {
    model_folder model;
    tensor_file file; /* The one being read. */
    column columns[MAX_CODECS];
    int count;
    json_t *rows;  /* One for each tensor. */
    json_t *names; /* The set of tensor names, as keys. */
    bool as_json;
} inspection;

static slw_status check_json(int failed)
{
    return failed ? slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for the report") : SLW_OK;
}

static slw_status add_column(inspection *self, const char *codec)
{
    if (self->count == MAX_CODECS)
        return slw_fail(SLW_ERR_ARG, "--codec may be given at most %d times", MAX_CODECS);
    column *added = &self->columns[self->count++];
    *added = (column){codec, .info = SLW_CODEC_INFO_INIT};
    return slw_codec_inspect(codec, &added->info);
}

static slw_status add_default_columns(inspection *self)
{
    static const char *const defaults[] = {
        "bfloat16", "fp8", "int8", "rot4", "int4", "sign", "topk_int8:ratio=0.01"};
    for (size_t i = 0; i < SLW_COUNT_OF(defaults); i++) {
        SLW_TRY(add_column(self, defaults[i]));
        self->count -= !compress_suits(&self->columns[self->count - 1].info, &self->file);
    }
    return SLW_OK;
}

static slw_status add_row(inspection *self, const named_tensor *entry, const char *path, json_t **row)
{
    if (json_object_get(self->names, entry->name))
        return slw_fail(SLW_ERR_FORMAT,
                        "%s: tensor \"%s\" is in another file of the folder too; name one file", path,
                        entry->name);
    json_t *described = safetensors_entry(&entry->array);
    *row = json_pack("{ss ss sO sI}", "name", entry->name, "type", entry->array.type->name, "shape",
                     json_object_get(described, "shape"), "bytes", (json_int_t)tensor_bytes(&entry->array));
    json_decref(described);
    return check_json(json_array_append_new(self->rows, *row) ||
                      json_object_set_new(self->names, entry->name, json_null()));
}

static slw_status list_frame(const named_tensor *entry, const char *path, json_t *row)
{
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    SLW_TRY(packed_check(entry, path));
    SLW_TRY(slw_frame_inspect(entry->frame, entry->frame_size, &info));
    double ratio = compress_ratio(tensor_bytes(&entry->array), entry->frame_size);
    return check_json(
        json_object_set_new(row, "codec", json_string(info.codec)) ||
        json_object_set_new(row, "encoded_bytes", json_integer((json_int_t)entry->frame_size)) ||
        json_object_set_new(row, "ratio", json_real(ratio)));
}

static slw_status try_codecs(inspection *self, named_tensor *entry, json_t *row)
{
    json_t *trials = json_array();
    SLW_TRY(check_json(json_object_set_new(row, "codecs", trials)));
    for (column *tried = self->columns; tried < self->columns + self->count; tried++) {
        compress_result result;
        SLW_TRY(compress_tensor(&tried->rule, entry, &result));
        if (compress_add(&tried->total, entry, &result))
            tried->worst = row;
        json_t *trial = json_pack("{ss sI sf sf sb ss?}", "codec", tried->info.codec, "encoded_bytes",
                                  (json_int_t)entry->frame_size, "ratio",
                                  compress_ratio(tensor_bytes(&entry->array), entry->frame_size), "error",
                                  compress_error(&result.loss), "exact", result.is_exact, "exact_because",
                                  result.exact_because);
        SLW_TRY(check_json(json_array_append_new(trials, trial)));
    }
    free(entry->frame);
    entry->frame = NULL;
    return SLW_OK;
}

static slw_status inspect_file(inspection *self, const char *path)
{
    tensor_file *file = &self->file;
    tensor_file_free(file);
    SLW_TRY(tensor_file_read(path, file));
    if (file->packed && self->model.count > 1)
        return slw_fail(SLW_ERR_FORMAT, "%s is already encoded; inspect it alone", path);
    if (file->packed && self->count)
        return slw_fail(SLW_ERR_ARG, "%s is already encoded; to try --codec, inspect the original", path);
    if (!file->packed && self->count == 0)
        SLW_TRY(add_default_columns(self));
    for (column *tried = self->columns; tried < self->columns + self->count; tried++)
        SLW_TRY(exact_rule_of(file, tried->codec, &tried->rule));
    for (named_tensor *entry = file->tensors; entry < file->tensors + file->count; entry++) {
        json_t *row;
        SLW_TRY(add_row(self, entry, path, &row));
        SLW_TRY(file->packed ? list_frame(entry, path, row) : try_codecs(self, entry, row));
    }
    return SLW_OK;
}

static slw_status check_index(const inspection *self, const char *folder)
{
    const char *name;
    json_t *shard;
    json_object_foreach(self->model.index, name, shard)
    {
        if (!json_object_get(self->names, name))
            return slw_fail(SLW_ERR_FORMAT, "%s: the index lists the tensor \"%s\", but %s lacks it", folder,
                            name, json_string_value(shard));
    }
    return SLW_OK;
}

static json_t *total_of(const column *tried)
{
    const compress_total *total = &tried->total;
    return json_pack("{ss sI sf sf sf sO? sf}", "codec", tried->info.codec, "encoded_bytes",
                     (json_int_t)total->after, "ratio", compress_ratio(total->before, total->after), "error",
                     compress_error(&total->loss), "expected_error", tried->info.expected_error,
                     "worst_tensor", json_object_get(tried->worst, "name"), "worst_error",
                     total->worst_error);
}

static slw_status print(const inspection *self)
{
    json_t *totals = self->count ? json_array() : NULL;
    int failed = 0;
    for (int c = 0; c < self->count; c++)
        failed |= json_array_append_new(totals, total_of(&self->columns[c]));
    json_t *report = json_pack("{sO so*}", "tensors", self->rows, "codecs", totals);
    slw_status status = check_json(failed || !report);
    char *text = NULL;
    if (status == SLW_OK && self->as_json)
        status = slw_json_format(json_incref(report), &text);
    if (text)
        fputs(text, stdout);
    else if (status == SLW_OK)
        inspect_print_table(report);
    free(text);
    json_decref(report);
    return status;
}

static slw_status inspect(int argc, char **argv, inspection *self)
{
    static const struct option options[] = {
        {"codec", 1, NULL, 'c'}, {"json", 0, NULL, 'j'}, {"help", 0, NULL, 'h'}, {0}};
    for (int option; (option = getopt_long(argc, argv, ":c:h", options, NULL)) != -1;) {
        if (option == 'h') {
            fputs(help, stdout);
            return SLW_OK;
        }
        if (option == 'j')
            self->as_json = true;
        else
            SLW_TRY(option == 'c' ? add_column(self, optarg) : cli_bad_option(option, argv));
    }
    if (argc - optind != 1)
        return slw_fail(SLW_ERR_ARG, "inspect takes one file or folder; see --help");
    SLW_TRY(model_folder_open(argv[optind], &self->model));
    for (size_t i = 0; i < self->model.count; i++)
        SLW_TRY(inspect_file(self, self->model.paths[i]));
    SLW_TRY(check_index(self, argv[optind]));
    return print(self);
}

int cli_inspect(int argc, char **argv)
{
    inspection self = {.rows = json_array(), .names = json_object()};
    slw_status status = inspect(argc, argv, &self);
    tensor_file_free(&self.file);
    model_folder_free(&self.model);
    json_decref(self.rows);
    json_decref(self.names);
    return cli_finish(status);
}
