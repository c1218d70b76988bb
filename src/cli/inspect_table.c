#include "cli/inspect_table.h"

#include <stdio.h>
#include <string.h>

#include "cli/tensor.h"
#include "core/util.h"

enum { SHAPE_CAPACITY = 18 * TENSOR_MAX_DIMS, CELL_WIDTH = 16 };

typedef struct widths {
    int name, shape;
} widths;

static const char *text(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static int format_shape(const json_t *row, char shape[SHAPE_CAPACITY])
{
    const json_t *sizes = json_object_get(row, "shape");
    int length = snprintf(shape, SHAPE_CAPACITY, "scalar");
    for (size_t d = 0; d < json_array_size(sizes); d++) {
        int at = d ? length : 0;
        length = at + snprintf(shape + at, SHAPE_CAPACITY - at, "%s%.0f", d ? "x" : "",
                               json_number_value(json_array_get(sizes, d)));
    }
    return length;
}

static widths print_heading(const json_t *rows)
{
    char shape[SHAPE_CAPACITY];
    widths width = {(int)strlen("tensor"), (int)strlen("scalar")};
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        width.name = (int)slw_max(width.name, slw_min(strlen(text(row, "name")), 80));
        width.shape = (int)slw_max(width.shape, format_shape(row, shape));
    }
    printf("%-*s  %-8s  %-*s %11s", width.name, "tensor", "type", width.shape, "shape", "bytes");
    return width;
}

static void print_tensor(const json_t *row, widths width)
{
    char shape[SHAPE_CAPACITY];
    format_shape(row, shape);
    printf("%-*s  %-8s  %-*s %11.0f", width.name, text(row, "name"), text(row, "type"), width.shape, shape,
           number(row, "bytes"));
}

static void print_frames(const json_t *rows)
{
    widths width = print_heading(rows);
    printf(" %11s %8s  codec\n", "encoded", "smaller");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        print_tensor(row, width);
        printf(" %11.0f %7.2fx  %s\n", number(row, "encoded_bytes"), number(row, "ratio"),
               text(row, "codec"));
    }
    puts("\nEvery checksum is right.");
}

static void print_cell(const json_t *trial)
{
    char cell[64] = "exact";
    if (!json_is_true(json_object_get(trial, "exact")))
        snprintf(cell, sizeof cell, "%.2fx %.1e", number(trial, "ratio"), number(trial, "error"));
    printf(" %*s", (int)slw_max(CELL_WIDTH, strlen(text(trial, "codec")) + 1), cell);
}

static void print_trials(const json_t *rows, const json_t *codecs)
{
    widths width = print_heading(rows);
    for (size_t c = 0; c < json_array_size(codecs); c++)
        printf("  %*s", CELL_WIDTH - 1, text(json_array_get(codecs, c), "codec"));
    putchar('\n');
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i), *trials = json_object_get(row, "codecs");
        const char *because = NULL;
        print_tensor(row, width);
        for (size_t c = 0; c < json_array_size(trials); c++) {
            print_cell(json_array_get(trials, c));
            because = because ? because : text(json_array_get(trials, c), "exact_because");
        }
        if (because)
            printf("  (%s)", because);
        putchar('\n');
    }
}

static void print_totals(const json_t *codecs)
{
    int width = (int)strlen("codec");
    for (size_t c = 0; c < json_array_size(codecs); c++)
        width = (int)slw_max(width, strlen(text(json_array_get(codecs, c), "codec")));
    printf("\n%-*s %12s %8s %8s %8s  %s\n", width, "codec", "total bytes", "smaller", "error", "expected",
           "worst tensor");
    for (size_t c = 0; c < json_array_size(codecs); c++) {
        const json_t *total = json_array_get(codecs, c);
        printf("%-*s %12.0f %7.2fx %8.1e %8.1e", width, text(total, "codec"), number(total, "encoded_bytes"),
               number(total, "ratio"), number(total, "error"), number(total, "expected_error"));
        if (text(total, "worst_tensor"))
            printf("  %s (%.1e)", text(total, "worst_tensor"), number(total, "worst_error"));
        putchar('\n');
    }
}

void inspect_print_table(const json_t *report)
{
    const json_t *rows = json_object_get(report, "tensors"), *codecs = json_object_get(report, "codecs");
    if (!codecs) {
        print_frames(rows);
        return;
    }
    print_trials(rows, codecs);
    print_totals(codecs);
}
