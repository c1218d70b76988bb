/* Times, sizes and links, as `probe` and `explain` print them. */
#ifndef SLW_CLI_LINK_TABLE_H
#define SLW_CLI_LINK_TABLE_H

#include <stdbool.h>

#include <slimwire/link.h>

#include "link/units.h"

/* Each to three digits, with its unit. */
slw_quantity_text cli_bytes(double bytes);
slw_quantity_text cli_bit_rate(double bytes_a_second);

void cli_print_link(const slw_profile *profile, slw_link_class link_class);

#endif
