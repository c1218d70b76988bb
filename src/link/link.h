#ifndef SLW_LINK_LINK_H
#define SLW_LINK_LINK_H

#include <stdbool.h>

#include <slimwire/link.h>

enum { SLW_LINK_CLASS_COUNT = SLW_LINK_INTER_NODE + 1 };

slw_status slw_link_class_check(slw_link_class link_class);

/* Copies a caller's link and checks it. Errors name a field as `what`.field. */
slw_status slw_link_read(const slw_link *theirs, const char *what, slw_link *link);

/* Refuses a value unless it is 0, or from 1 / SLW_MAX_FIGURE to SLW_MAX_FIGURE. NaN is refused too. */
slw_status slw_check_amount(const char *what, const char *field, double value);

#endif
