/* Times, sizes and links, as `probe` and `explain` print them. */
#ifndef SLW_CLI_LINK_TABLE_H
#define SLW_CLI_LINK_TABLE_H

#include <stdbool.h>
#include <stdio.h>

#include <slimwire/link.h>

#include "comm/probe/probe.h"
#include "link/units.h"

/* Each formats a value to three significant digits, with its unit. */
slw_quantity_text cli_bytes(double bytes);
slw_quantity_text cli_bit_rate(double bytes_a_second);

void cli_print_link(const slw_profile *profile, slw_link_class link_class);

/* Prints each link that was probed, with the spread of its measurements. `evidence` is indexed by link class.
 * A noisy link's figures are printed as bounds, and a note about it is appended to the profile's source.
 * Returns whether any link was noisy. */
bool cli_print_measured_links(FILE *out, slw_profile *profile, const slw_link_evidence *evidence);

/* The probe's timings of whole calls over NCCL, if the profile has any. */
void cli_print_timings(FILE *out, const slw_profile *profile);

#endif
