#include "cli/confidences.h"

#include <stdlib.h>
#include <string.h>

#include "cli/npy.h"
#include "core/buffer.h"
#include "core/error.h"
#include "core/file.h"
#include "core/util.h"

/* The parser's state. `values` holds the rows read so far, concatenated, and `counts` their lengths. */
struct reader {
    const char *what;
    size_t line;
    bool bracketed, has_point, decimal_comma;
    slw_buffer values, counts;
    size_t total, rows, width;
};

static bool is_one_of(char c, const char *set)
{
    return c != 0 && strchr(set, c);
}

static const char *find(const char *at, const char *end, const char *set)
{
    while (at < end && !is_one_of(*at, set))
        at++;
    return at;
}

/* A '#' starts a comment only before a space, a tab or the end of the line, so that a spreadsheet's #N/A or
 * #### is not taken for one. */
static const char *find_comment(const char *at, const char *end)
{
    at = find(at, end, "#");
    return end - at > 1 && !is_one_of(at[1], " \t") ? end : at;
}

static const char *next_line(const char *stop, const char *end)
{
    return stop + (stop < end) + (end - stop > 1 && stop[0] == '\r' && stop[1] == '\n');
}

static bool read_number(const char *at, const char *end, float *value)
{
    char word[64] = "", *rest;
    size_t length = (size_t)(end - at);
    if (length >= sizeof word)
        return false;
    for (size_t i = 0; i < length; i++)
        word[i] = at[i] == ',' ? '.' : at[i];
    *value = strtof(word, &rest);
    return rest == word + length;
}

static slw_status check_size(const char *what, size_t rows, size_t width)
{
    if (slw_max(rows, 1) > CONFIDENCES_MAX_VALUES / slw_max(width, 1))
        return slw_fail(SLW_ERR_FORMAT, "%s has more than the limit of %d values", what,
                        CONFIDENCES_MAX_VALUES);
    return SLW_OK;
}

static slw_status end_row(struct reader *reader, size_t count)
{
    SLW_TRY(slw_buffer_reserve(&reader->counts, (reader->rows + 1) * sizeof(int32_t),
                               reader->rows * sizeof(int32_t)));
    ((int32_t *)reader->counts.data)[reader->rows++] = (int32_t)count;
    reader->total += count;
    reader->width = slw_max(reader->width, count);
    return check_size(reader->what, reader->rows, reader->width);
}

static slw_status refuse_word(const struct reader *reader, const char *word, const char *end,
                              const char *reason)
{
    return slw_fail(SLW_ERR_FORMAT, "%s, line %zu: \"%.*s\" %s", reader->what, reader->line,
                    (int)slw_min((size_t)(end - word), 40), word, reason);
}

/* Rejects a word such as "0,1", which could be two cells or one number with a decimal comma. It is accepted
 * as two cells only if it is the whole row and the file has decimal points elsewhere. */
static slw_status check_commas(const struct reader *reader, const char *line, const char *end)
{
    while (line < end && *line == ' ')
        line++;
    while (line < end && end[-1] == ' ')
        end--;
    for (const char *at = line, *stop; at < end; at = stop + (stop < end)) {
        stop = find(at, end, ";\t \"");
        const char *comma = find(at, stop, ",");
        float value;
        if (comma > at && stop - comma > 1 && read_number(at, stop, &value) && value <= 1 &&
            !(reader->has_point && at == line && stop == end))
            return refuse_word(reader, at, stop, "could be one number or two; write decimal points");
    }
    return SLW_OK;
}

static slw_status read_row(struct reader *reader, const char *at, const char *end)
{
    /* A tab separates cells only in a line with no other separator. Otherwise it is just white space. */
    const char *separators = reader->decimal_comma ? ";" : ",;";
    if (!reader->bracketed && find(at, end, separators) == end)
        separators = "\t";
    const char *stops = reader->decimal_comma ? ";\t \"" : ",;\t \"\r\n";
    size_t count = 0, cell = 0;
    while (at < end) {
        if (is_one_of(*at, stops)) {
            cell += is_one_of(*at, separators);
            at++;
            continue;
        }
        const char *stop = find(at, end, stops);
        SLW_TRY(check_size(reader->what, 1, count + 1));
        size_t used = (reader->total + count) * sizeof(float);
        SLW_TRY(slw_buffer_reserve(&reader->values, used + sizeof(float), used));
        if (!read_number(at, stop, (float *)reader->values.data + reader->total + count))
            return refuse_word(
                reader, at, stop,
                reader->bracketed
                    ? "is not a number such as 0.9"
                    : "is not a number such as 0.9; to skip a heading, start its line with \"# \"");
        if (cell > count++)
            return slw_fail(SLW_ERR_FORMAT, "%s, line %zu: an empty cell comes before a value", reader->what,
                            reader->line);
        at = stop;
    }
    return count > 0 || reader->bracketed ? end_row(reader, count) : SLW_OK;
}

static bool rows_have(const char *at, const char *end, const char *set)
{
    for (const char *stop; at < end; at = next_line(stop, end)) {
        stop = find(at, end, "\r\n");
        const char *comment = find_comment(at, stop);
        if (find(at, comment, set) < comment)
            return true;
    }
    return false;
}

static slw_status read_lines(struct reader *reader, const char *at, const char *end)
{
    /* Spreadsheets that write decimal commas, as in 0,5, separate their cells with semicolons or tabs. */
    reader->has_point = rows_have(at, end, ".");
    reader->decimal_comma = !reader->has_point && rows_have(at, end, ";\t");
    for (const char *stop; at < end; at = next_line(stop, end), reader->line++) {
        stop = find(at, end, "\r\n");
        const char *comment = find_comment(at, stop);
        if (!reader->decimal_comma)
            SLW_TRY(check_commas(reader, at, comment));
        SLW_TRY(read_row(reader, at, comment));
    }
    return SLW_OK;
}

/* Each innermost pair of brackets is a row. */
static slw_status read_lists(struct reader *reader, const char *at, const char *end)
{
    const char *open = NULL;
    long depth = 0;
    reader->bracketed = true;
    for (; at < end && depth >= 0; at++) {
        const char *next = find(at, end, "[]");
        bool closes_row = open && next < end && *next == ']';
        if (closes_row)
            SLW_TRY(read_row(reader, at, next));
        for (; at < next; at++) {
            if (!closes_row && !is_one_of(*at, ", \t\r\n"))
                return slw_fail(SLW_ERR_FORMAT, "%s, line %zu: a value is outside a closed row", reader->what,
                                reader->line);
            reader->line += *at == '\n';
        }
        if (at == end)
            break;
        open = *at == '[' ? at : NULL;
        depth += open ? 1 : -1;
    }
    return depth == 0 ? SLW_OK : slw_fail(SLW_ERR_FORMAT, "%s: the brackets do not match", reader->what);
}

/* Pads the rows to one width. */
static slw_status finish(struct reader *reader, slw_confidences *confidences)
{
    if (reader->rows == 0)
        return slw_fail(SLW_ERR_FORMAT, "%s holds no confidences", reader->what);
    float *values = calloc(reader->rows * reader->width + 1, sizeof *values);
    if (!values)
        return slw_fail(SLW_ERR_MEMORY, "cannot allocate %zu rows of confidences", reader->rows);
    const int32_t *counts = reader->counts.data;
    for (size_t row = 0, from = 0; row < reader->rows; row++)
        for (int32_t j = 0; j < counts[row]; j++)
            values[row * reader->width + (size_t)j] = ((const float *)reader->values.data)[from++];
    *confidences = *SLW_CONFIDENCES(.values = values, .requests = reader->rows, .width = reader->width,
                                    .counts = counts);
    reader->counts = (slw_buffer){0};
    return SLW_OK;
}

static slw_status parse_text(const char *text, size_t size, const char *what, slw_confidences *confidences)
{
    if (memchr(text, 0, size))
        return slw_fail(SLW_ERR_FORMAT,
                        "%s is neither .npy nor plain text; if it is UTF-16, save it as UTF-8", what);
    const char *end = text + size;
    if (size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    const char *first = text;
    while (first < end && is_one_of(*first, " \t\r\n"))
        first++;
    struct reader reader = {.what = what, .line = 1};
    slw_status status =
        first < end && *first == '[' ? read_lists(&reader, text, end) : read_lines(&reader, text, end);
    if (status == SLW_OK)
        status = finish(&reader, confidences);
    slw_buffer_free(&reader.values);
    slw_buffer_free(&reader.counts);
    return status;
}

slw_status confidences_parse(const void *bytes, size_t size, const char *what, slw_confidences *confidences)
{
    *confidences = (slw_confidences){.struct_size = sizeof *confidences};
    if (size > CONFIDENCES_MAX_BYTES)
        return slw_fail(SLW_ERR_FORMAT, "%s is larger than the limit of %d bytes", what,
                        CONFIDENCES_MAX_BYTES);
    if (!npy_has_magic(bytes, size))
        return parse_text(size ? bytes : "", size, what, confidences);
    tensor array;
    SLW_TRY(npy_parse(bytes, size, what, &array));
    confidences->values = array.data;
    if (array.dims != 1 && array.dims != 2)
        return slw_fail(SLW_ERR_FORMAT, "%s has %d dimensions, but must be [requests, tokens] or [tokens]",
                        what, array.dims);
    confidences->requests = array.dims == 2 ? array.shape[0] : 1;
    confidences->width = array.shape[array.dims - 1];
    SLW_TRY(check_size(what, confidences->requests, confidences->width));
    slw_status status = tensor_to_floats(&array, what);
    confidences->values = array.data;
    return status;
}

slw_status confidences_read(const char *path, slw_confidences *confidences)
{
    *confidences = (slw_confidences){0};
    bool piped = strcmp(path, "-") == 0;
    char *bytes;
    size_t size;
    SLW_TRY(slw_file_read(piped ? "/dev/stdin" : path, CONFIDENCES_MAX_BYTES, &bytes, &size));
    slw_status status = confidences_parse(bytes, size, piped ? "the input" : path, confidences);
    free(bytes);
    return status;
}

void confidences_free(slw_confidences *confidences)
{
    free((void *)confidences->values);
    free((void *)confidences->counts);
    *confidences = (slw_confidences){0};
}
