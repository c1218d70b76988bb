#ifndef SLW_CORE_JSON_H
#define SLW_CORE_JSON_H

#include <jansson.h>

#include <slimwire/core.h>

/* Limits on untrusted input: 3 bytes of text can make a value that takes 250 bytes of memory, and each level
 * of nesting uses stack. */
enum { SLW_JSON_MAX_VALUES = 1 << 20, SLW_JSON_MAX_DEPTH = 64 };

/* Refuses text that is past those limits, without allocating. slw_json_parse() does this first. */
slw_status slw_json_check_limits(const char *text, size_t size, const char *what);

/* Parses strict JSON, after any UTF-8 byte-order mark. Errors begin with `what`, and give line and column.
 * `flags` are jansson's. */
slw_status slw_json_parse(const char *text, size_t size, size_t flags, const char *what, json_t **json);

/* Formats `json`, indented and with a final newline, into text that the caller frees. Releases `json`. If
 * that is NULL, as after a failed json_pack(), returns SLW_ERR_MEMORY. */
slw_status slw_json_format(json_t *json, char **text);

/* The same, into the caller's `text` unless that is NULL. Sets `*length` even if `capacity` is too small. */
slw_status slw_json_copy_out(json_t *json, const char *what, char *text, size_t capacity, size_t *length);

/* The same, to a file that is replaced atomically. */
slw_status slw_json_save(json_t *json, const char *path);

#endif
