/* Numbers with units, as people write them. Nothing here depends on the locale. */
#ifndef SLW_LINK_UNITS_H
#define SLW_LINK_UNITS_H

#include <slimwire/core.h>

typedef enum slw_unit {
    SLW_UNIT_SECONDS,    /* "10 us" */
    SLW_UNIT_BYTE_RATE,  /* Bytes a second, written as "3 GB/s". */
    SLW_UNIT_BIT_RATE,   /* Also bytes a second, but written as "24 Gbit/s". Both parse either form. */
    SLW_UNIT_VALUE_RATE, /* "2.5 Gvalues/s" */
    SLW_UNIT_FRACTION    /* "90%" */
} slw_unit;

typedef struct slw_quantity_text {
    char text[48];
} slw_quantity_text;

/* Reads a decimal number without a sign, and gives the double nearest to it times 10^power.
 * Returns its end, or NULL if there is none or it has more than 40 digits. */
const char *slw_decimal_read(const char *text, int power, double *value);

/* Gives a finite value that is not negative, or SLW_ERR_FORMAT with a sentence about `field`. */
slw_status slw_quantity_parse(const char *field, const char *text, slw_unit unit, double *value);

/* The shortest text that parses to exactly `value`, which is finite and not negative. */
slw_quantity_text slw_quantity_format(double value, slw_unit unit);

/* Rounds to significant decimal digits, so that a measurement is short when it is saved or printed. */
double slw_round_digits(double value, int digits);

/* A time for people to read, in three digits. */
static inline slw_quantity_text slw_seconds_text(double seconds)
{
    return slw_quantity_format(slw_round_digits(seconds, 3), SLW_UNIT_SECONDS);
}

#endif
