/* `slimwire inspect`: what each codec would do to a file's tensors, or what an encoded file holds. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <slimwire/codec.h>

#include "cli/cli.h"
#include "cli/tensor_file.h"
#include "core/error.h"
#include "core/util.h"

int cli_inspect(int argc, char **argv);

static const char help[] =
    "usage: slimwire inspect FILE [--codec CODEC]...\n\n"
    "For a .npy or .safetensors file, shows how many times smaller each codec makes each tensor, and the\n"
    "relative error. For an encoded file or a frame, lists the contents and checks every checksum.\n\n"
    "  -c, --codec CODEC   a codec to try; may be repeated (bfloat16, int8, int4, sign, "
    "topk_int8:ratio=0.01)\n";

enum { MAX_CODECS = 32, SHAPE_CAPACITY = 18 * TENSOR_MAX_DIMS, CELL_WIDTH = 16 };

typedef struct column {
    const char *codec, *worst_name;
    size_t bytes;
    packed_loss total;
    double worst_error;
} column;

typedef struct inspection {
    const char *path;
    tensor_file file;
    column columns[MAX_CODECS];
    int count, name_width, shape_width;
} inspection;

static int format_shape(const tensor *array, char text[SHAPE_CAPACITY])
{
    int length = snprintf(text, SHAPE_CAPACITY, "scalar");
    for (int d = 0; d < array->dims; d++) {
        int at = d ? length : 0;
        length = at + snprintf(text + at, SHAPE_CAPACITY - at, "%s%zu", d ? "x" : "", array->shape[d]);
    }
    return length;
}

static void print_heading(inspection *self)
{
    char shape[SHAPE_CAPACITY];
    self->name_width = self->shape_width = (int)strlen("tensor");
    for (const named_tensor *entry = self->file.tensors; entry < self->file.tensors + self->file.count;
         entry++) {
        self->name_width = (int)slw_max(self->name_width, slw_min(strlen(entry->name), 80));
        self->shape_width = (int)slw_max(self->shape_width, format_shape(&entry->array, shape));
    }
    printf("%-*s  %-8s  %-*s %11s", self->name_width, "tensor", "type", self->shape_width, "shape", "bytes");
}

static void print_tensor(const inspection *self, const named_tensor *entry)
{
    char shape[SHAPE_CAPACITY];
    format_shape(&entry->array, shape);
    printf("%-*s  %-8s  %-*s %11zu", self->name_width, entry->name, entry->array.type->name,
           self->shape_width, shape, tensor_bytes(&entry->array));
}

static double ratio(size_t before, size_t after)
{
    return after ? (double)before / (double)after : 1;
}

static slw_status list_frames(inspection *self)
{
    print_heading(self);
    printf(" %11s %8s  codec\n", "encoded", "smaller");
    for (named_tensor *entry = self->file.tensors; entry < self->file.tensors + self->file.count; entry++) {
        slw_frame_info info = SLW_FRAME_INFO_INIT;
        SLW_TRY(packed_decode(entry, self->path));
        free(entry->array.data);
        entry->array.data = NULL;
        SLW_TRY(slw_frame_inspect(entry->frame, entry->frame_size, &info));
        print_tensor(self, entry);
        printf(" %11zu %7.2fx  %s\n", entry->frame_size,
               ratio(tensor_bytes(&entry->array), entry->frame_size), info.codec);
    }
    puts("\nEvery checksum is right.");
    return SLW_OK;
}

static slw_status try_codec(named_tensor *entry, column *trial)
{
    packed_loss loss;
    slw_frame_info info = SLW_FRAME_INFO_INIT;
    SLW_TRY(packed_encode(entry, trial->codec, &loss));
    SLW_TRY(slw_frame_inspect(entry->frame, entry->frame_size, &info));
    free(entry->frame);
    entry->frame = NULL;
    double error = packed_relative_error(&loss);
    trial->bytes += entry->frame_size;
    trial->total.error_squares += loss.error_squares;
    trial->total.value_squares += loss.value_squares;
    if (error > trial->worst_error) {
        trial->worst_error = error;
        trial->worst_name = entry->name;
    }
    char cell[64];
    if (strcmp(info.codec, "none") == 0)
        snprintf(cell, sizeof cell, "%s", loss.exact_because ? "exact: NaN/Inf" : "exact");
    else
        snprintf(cell, sizeof cell, "%.2fx %.1e", ratio(tensor_bytes(&entry->array), entry->frame_size),
                 error);
    printf(" %*s", (int)slw_max(CELL_WIDTH, strlen(trial->codec) + 1), cell);
    return SLW_OK;
}

static slw_status try_codecs(inspection *self)
{
    column *end = self->columns + self->count;
    size_t bytes = 0;
    int width = (int)strlen("codec");
    print_heading(self);
    for (const column *trial = self->columns; trial < end; trial++) {
        printf("  %*s", CELL_WIDTH - 1, trial->codec);
        width = (int)slw_max(width, strlen(trial->codec));
    }
    putchar('\n');
    for (named_tensor *entry = self->file.tensors; entry < self->file.tensors + self->file.count; entry++) {
        print_tensor(self, entry);
        for (column *trial = self->columns; trial < end; trial++)
            SLW_TRY(try_codec(entry, trial));
        putchar('\n');
        bytes += tensor_bytes(&entry->array);
    }
    printf("\n%-*s %12s %8s %8s  %s\n", width, "codec", "total bytes", "smaller", "error", "worst tensor");
    for (const column *trial = self->columns; trial < end; trial++) {
        printf("%-*s %12zu %7.2fx %8.1e", width, trial->codec, trial->bytes, ratio(bytes, trial->bytes),
               packed_relative_error(&trial->total));
        if (trial->worst_name)
            printf("  %s (%.1e)", trial->worst_name, trial->worst_error);
        putchar('\n');
    }
    return SLW_OK;
}

static slw_status inspect(int argc, char **argv, inspection *self)
{
    static const char *const defaults[] = {"bfloat16", "int8", "int4", "sign", "topk_int8:ratio=0.01"};
    static const struct option options[] = {{"codec", 1, NULL, 'c'}, {"help", 0, NULL, 'h'}, {0}};
    for (int option; (option = getopt_long(argc, argv, ":c:h", options, NULL)) != -1;) {
        size_t ignored;
        if (option == 'h') {
            fputs(help, stdout);
            return SLW_OK;
        }
        if (option != 'c')
            return cli_bad_option(option, argv);
        if (self->count == MAX_CODECS)
            return slw_fail(SLW_ERR_ARG, "--codec may be given at most %d times", MAX_CODECS);
        SLW_TRY(slw_frame_size(optarg, 0, SLW_FLOAT32, &ignored));
        self->columns[self->count++].codec = optarg;
    }
    if (argc - optind != 1)
        return slw_fail(SLW_ERR_ARG, "inspect takes one file; see --help");
    self->path = argv[optind];
    SLW_TRY(tensor_file_read(self->path, &self->file));
    if (self->file.packed && self->count)
        return slw_fail(SLW_ERR_ARG, "%s is already encoded; to try --codec, inspect the original",
                        self->path);
    if (self->count == 0)
        for (; self->count < (int)SLW_COUNT_OF(defaults); self->count++)
            self->columns[self->count].codec = defaults[self->count];
    return self->file.packed ? list_frames(self) : try_codecs(self);
}

int cli_inspect(int argc, char **argv)
{
    inspection self = {0};
    slw_status status = inspect(argc, argv, &self);
    tensor_file_free(&self.file);
    return cli_finish(status);
}
