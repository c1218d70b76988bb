#include "link/link.h"

#include <math.h>

#include "core/error.h"
#include "core/options.h"
#include "core/text.h"
#include "core/util.h"
#include "link/channel.h"
#include "link/units.h"

static const char *const class_names[SLW_LINK_CLASS_COUNT] = {"host_device", "device_device", "intra_node",
                                                              "inter_node"};

const char *slw_link_class_name(slw_link_class link_class)
{
    return (unsigned)link_class < SLW_LINK_CLASS_COUNT ? class_names[link_class] : "unknown";
}

slw_status slw_link_class_parse(const char *name, slw_link_class *link_class)
{
    SLW_REQUIRE(name);
    SLW_REQUIRE(link_class);
    for (int i = 0; i < SLW_LINK_CLASS_COUNT; i++) {
        if (slw_spells(name, class_names[i])) {
            *link_class = (slw_link_class)i;
            return SLW_OK;
        }
    }
    return slw_fail(SLW_ERR_ARG, "unknown link class \"%.64s\"; the classes are %s, %s, %s and %s", name,
                    class_names[0], class_names[1], class_names[2], class_names[3]);
}

slw_status slw_link_class_check(slw_link_class link_class)
{
    if ((unsigned)link_class >= SLW_LINK_CLASS_COUNT)
        return slw_fail(SLW_ERR_ARG, "%d is not a link class", (int)link_class);
    return SLW_OK;
}

slw_status slw_check_amount(const char *what, const char *field, double value)
{
    if (!(value >= 0 && isfinite(value)))
        return slw_fail(SLW_ERR_ARG, "%s.%s is %g, but must be finite and not negative", what, field, value);
    if (value > SLW_MAX_FIGURE || (value > 0 && value < 1 / SLW_MAX_FIGURE))
        return slw_fail(SLW_ERR_ARG, "%s.%s is %g, but must be 0, or from %g to %g", what, field, value,
                        1 / SLW_MAX_FIGURE, SLW_MAX_FIGURE);
    return SLW_OK;
}

slw_status slw_link_read(const slw_link *theirs, const char *what, slw_link *link)
{
    *link = (slw_link){.struct_size = sizeof *link};
    SLW_TRY(slw_options_read(theirs, link, sizeof *link, "slw_link"));
    if (!(link->bandwidth > 0 && isfinite(link->bandwidth)))
        return slw_fail(SLW_ERR_ARG, "%s.bandwidth is %g, but must be finite and above 0", what,
                        link->bandwidth);
    if (!(link->rate > 0 && link->rate <= 1))
        return slw_fail(SLW_ERR_ARG, "%s.rate is %g, but must be in (0, 1]", what, link->rate);
    if (link->bandwidth * link->rate < 1 / SLW_MAX_FIGURE)
        return slw_fail(SLW_ERR_ARG, "%s.bandwidth of %g at a rate of %g is too slow to work out times with",
                        what, link->bandwidth, link->rate);
    SLW_TRY(slw_check_amount(what, "bandwidth", link->bandwidth));
    SLW_TRY(slw_check_amount(what, "latency", link->latency));
    SLW_TRY(slw_check_amount(what, "overhead", link->overhead));
    SLW_TRY(slw_check_amount(what, "long_delay", link->long_delay));
    if (link->short_bytes > INT32_MAX)
        return slw_fail(SLW_ERR_ARG, "%s.short_bytes is %lld, but must be from 0 to 2^31 - 1", what,
                        (long long)link->short_bytes);
    return slw_check_amount(what, "cpu_bandwidth", link->cpu_bandwidth);
}

slw_status slw_link_transfer_time(const slw_link *link, uint64_t bytes, double *seconds)
{
    SLW_REQUIRE(link);
    SLW_REQUIRE(seconds);
    slw_link checked;
    SLW_TRY(slw_link_read(link, "link", &checked));
    if (bytes == 0 || bytes > INT64_MAX)
        return slw_fail(SLW_ERR_ARG, "a transfer has %lld bytes, but needs at least 1", (long long)bytes);
    *seconds = slw_link_seconds(&checked, (double)bytes);
    return SLW_OK;
}
