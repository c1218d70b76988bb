#ifndef SLW_CORE_JSON_H
#define SLW_CORE_JSON_H

#include <jansson.h>

#include <slimwire/core.h>

/* Parses strict JSON, after any UTF-8 byte-order mark. Errors begin with `what`, and give line and column.
 * `flags` are jansson's. */
slw_status slw_json_parse(const char *text, size_t size, size_t flags, const char *what, json_t **json);

/* Writes `json`, indented and with a last newline, to text that the caller frees. Releases `json`; NULL, as
 * left by a failed json_pack(), gives SLW_ERR_MEMORY. */
slw_status slw_json_format(json_t *json, char **text);

/* The same, to a file that is replaced whole or not at all. */
slw_status slw_json_save(json_t *json, const char *path);

#endif
