#ifndef SLW_CORE_FILE_H
#define SLW_CORE_FILE_H

#include <slimwire/core.h>

/* Reads a file or pipe into memory that the caller frees, with a zero byte after it.
 * More than `limit` bytes give SLW_ERR_FORMAT. */
slw_status slw_file_read(const char *path, size_t limit, char **data, size_t *size);

/* Replaces a regular file atomically. A device or pipe is written to directly. */
slw_status slw_file_write(const char *path, const void *data, size_t size);

#endif
