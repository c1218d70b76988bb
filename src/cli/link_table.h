/* Times, sizes and links, as `probe` and `explain` print them. */
#ifndef SLW_CLI_LINK_TABLE_H
#define SLW_CLI_LINK_TABLE_H

#include <stdbool.h>
#include <stdio.h>

#include <slimwire/link.h>

#include "comm/probe/probe.h"
#include "link/units.h"

/* Each to three digits, with its unit. */
slw_quantity_text cli_bytes(double bytes);
slw_quantity_text cli_bit_rate(double bytes_a_second);

void cli_print_link(const slw_profile *profile, slw_link_class link_class);

/* Each link that was probed, with the spread of its measurements. `evidence` is by class of link. A noisy
 * link is shown as bounds, and noted in the profile's source. Gives whether there was one. */
bool cli_print_measured_links(FILE *out, slw_profile *profile, const slw_link_evidence *evidence);

/* The probe's timings of whole calls over NCCL, if the profile has any. */
void cli_print_timings(FILE *out, const slw_profile *profile);

#endif
