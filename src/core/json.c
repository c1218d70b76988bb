#include "core/json.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/file.h"

slw_status slw_json_check_limits(const char *text, size_t size, const char *what)
{
    long depth = 0, values = 0;
    bool quoted = false;
    for (size_t i = 0; i < size; i++) {
        char c = text[i];
        quoted ^= c == '"';
        if (quoted) {
            i += c == '\\';
            continue;
        }
        bool opens = c == '[' || c == '{';
        depth += opens - (c == ']' || c == '}');
        values += opens || c == ',';
        if (depth > SLW_JSON_MAX_DEPTH)
            return slw_fail(SLW_ERR_FORMAT, "%s is nested deeper than the limit of %d levels", what,
                            SLW_JSON_MAX_DEPTH);
        if (values > SLW_JSON_MAX_VALUES)
            return slw_fail(SLW_ERR_FORMAT, "%s has more than the limit of %d JSON values", what,
                            SLW_JSON_MAX_VALUES);
    }
    return SLW_OK;
}

slw_status slw_json_parse(const char *text, size_t size, size_t flags, const char *what, json_t **json)
{
    if (size >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return slw_fail(SLW_ERR_FORMAT, "%s is UTF-16 text; save it as UTF-8", what);
    SLW_TRY(slw_json_check_limits(text, size, what));
    size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    if (size == mark)
        return slw_fail(SLW_ERR_FORMAT, "%s is empty, but must be JSON", what);
    json_error_t error;
    *json = json_loadb(text + mark, size - mark, flags, &error);
    if (!*json)
        return slw_fail(SLW_ERR_FORMAT, "%s is not valid JSON: line %d, column %d: %s", what, error.line,
                        error.column, error.text);
    return SLW_OK;
}

slw_status slw_json_format(json_t *json, char **text)
{
    size_t size = json ? json_dumpb(json, NULL, 0, JSON_INDENT(2)) : 0;
    *text = size ? malloc(size + 2) : NULL;
    if (*text && json_dumpb(json, *text, size, JSON_INDENT(2)) == size) {
        memcpy(*text + size, "\n", 2);
    } else {
        free(*text);
        *text = NULL;
    }
    json_decref(json);
    return *text ? SLW_OK : slw_fail(SLW_ERR_MEMORY, "cannot allocate memory for JSON text");
}

slw_status slw_json_copy_out(json_t *json, const char *what, char *text, size_t capacity, size_t *length)
{
    char *whole;
    SLW_TRY(slw_json_format(json, &whole));
    *length = strlen(whole);
    if (text && capacity > *length)
        memcpy(text, whole, *length + 1);
    free(whole);
    if (text && capacity <= *length)
        return slw_fail(SLW_ERR_ARG, "%s needs %zu bytes, but capacity is %zu", what, *length + 1, capacity);
    return SLW_OK;
}

slw_status slw_json_save(json_t *json, const char *path)
{
    char *text;
    SLW_TRY(slw_json_format(json, &text));
    slw_status status = slw_file_write(path, text, strlen(text));
    free(text);
    return status;
}
