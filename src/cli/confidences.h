/* Draft confidences from a file: a .npy array, or text with one request to a line. */
#ifndef SLW_CLI_CONFIDENCES_H
#define SLW_CLI_CONFIDENCES_H

#include <slimwire/sched.h>

/* The limits on a file's size, and on its number of rows times the length of the longest row. */
enum { CONFIDENCES_MAX_BYTES = 32 << 20, CONFIDENCES_MAX_VALUES = 1 << 20 };

/* Text may be a CSV file, with comments, or a JSON list of lists. Its rows may differ in length.
 * `bytes` needs no zero byte at its end. Errors begin with `what`. Free the result even after a failure. */
slw_status confidences_parse(const void *bytes, size_t size, const char *what, slw_confidences *confidences);

/* "-" is standard input. */
slw_status confidences_read(const char *path, slw_confidences *confidences);

void confidences_free(slw_confidences *confidences);

#endif
