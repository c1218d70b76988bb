#include "cli/link_table.h"

#include <stdio.h>

#include "core/util.h"
#include "link/profile.h"

slw_quantity_text cli_bytes(double bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < SLW_COUNT_OF(units); unit++)
        bytes /= 1024;
    slw_quantity_text text;
    snprintf(text.text, sizeof text.text, "%g %s", slw_round_digits(bytes, 3), units[unit]);
    return text;
}

slw_quantity_text cli_bit_rate(double bytes_a_second)
{
    return slw_quantity_format(slw_round_digits(8 * bytes_a_second, 3) / 8, SLW_UNIT_BIT_RATE);
}

void cli_print_link(const slw_profile *profile, slw_link_class link_class)
{
    slw_link link = slw_profile_link_or_default(profile, link_class);
    printf("%s: %s usable, latency %s%s\n", slw_link_class_name(link_class),
           cli_bit_rate(link.bandwidth * link.rate).text, slw_seconds_text(link.latency).text,
           slw_profile_has_link(profile, link_class) ? ""
                                                     : " (typical figures: no profile describes this link)");
}
