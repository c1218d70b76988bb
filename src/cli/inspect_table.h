#ifndef SLW_CLI_INSPECT_TABLE_H
#define SLW_CLI_INSPECT_TABLE_H

#include <jansson.h>

/* Prints as a table what `inspect --json` would print. */
void inspect_print_table(const json_t *report);

#endif
