#include "link/units.h"

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "core/error.h"
#include "core/text.h"
#include "core/util.h"
#include "link/link.h"

enum { MAX_DIGITS = 40, ROUND_TRIP_DIGITS = 17 };

/* A unit is 10^ten * 2^two base units. The power of ten is added to the decimal exponent before parsing, and
 * scaling by a power of two is exact, so a quantity is rounded only once. */
typedef struct scale {
    int ten, two;
} scale;

static const char *const examples[] = {
    [SLW_UNIT_SECONDS] = "\"10 us\" (s, ms, us or ns)",
    [SLW_UNIT_BYTE_RATE] = "\"25 Gbit/s\" or \"3 GB/s\"",
    [SLW_UNIT_BIT_RATE] = "\"25 Gbit/s\" or \"3 GB/s\"",
    [SLW_UNIT_VALUE_RATE] = "\"2.5 Gvalues/s\"",
    [SLW_UNIT_FRACTION] = "\"90%\" or 0.9",
};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* The text passed to strtod() has no decimal point, so the locale cannot affect it. */
static double from_digits(const char *digits, int power)
{
    char text[MAX_DIGITS + 16];
    snprintf(text, sizeof text, "%se%d", digits, power);
    return strtod(text, NULL);
}

/* Rounds to `count` digits, and gives the power of ten of the first. */
static int to_digits(double value, int count, char digits[static ROUND_TRIP_DIGITS + 1])
{
    char text[48];
    snprintf(text, sizeof text, "%.*e", count - 1, value);
    const char *exponent = strrchr(text, 'e');
    for (const char *c = text; c < exponent; c++)
        if (is_digit(*c))
            *digits++ = *c;
    *digits = 0;
    return (int)strtol(exponent + 1, NULL, 10);
}

double slw_round_digits(double value, int digits)
{
    if (!isfinite(value) || digits < 1 || digits >= ROUND_TRIP_DIGITS)
        return value;
    char text[ROUND_TRIP_DIGITS + 1];
    int power = to_digits(value, digits, text);
    return copysign(from_digits(text, power - digits + 1), value);
}

const char *slw_decimal_read(const char *text, int power, double *value)
{
    char digits[MAX_DIGITS + 1];
    int count = 0;
    for (bool fraction = false; is_digit(*text) || (*text == '.' && !fraction); text++) {
        if (*text == '.') {
            fraction = true;
        } else if (count == MAX_DIGITS) {
            return NULL;
        } else {
            digits[count++] = *text;
            power -= fraction;
        }
    }
    if (count == 0)
        return NULL;
    digits[count] = 0;
    if (slw_lower(*text) == 'e' && is_digit(text[1 + (text[1] == '-' || text[1] == '+')])) {
        char *end;
        power += (int)fmax(-9999, fmin(9999, (double)strtol(text + 1, &end, 10)));
        text = end;
    }
    *value = from_digits(digits, power);
    return text;
}

/* Takes k, M, G or T, or Ki, Mi, Gi or Ti, in either case: nobody means millibits. */
static const char *read_prefix(const char *text, scale *size)
{
    static const char prefixes[] = "kmgt";
    const char *prefix = *text ? strchr(prefixes, slw_lower(*text)) : NULL;
    if (!prefix)
        return text;
    int step = (int)(prefix - prefixes) + 1;
    bool binary = slw_lower(text[1]) == 'i';
    *size = binary ? (scale){.two = 10 * step} : (scale){.ten = 3 * step};
    return text + 1 + binary;
}

static bool read_time_unit(const char *text, scale *size)
{
    static const struct {
        const char *name;
        int ten;
    } units[] = {{"s", 0},     {"sec", 0},        {"ms", -3},        {"msec", -3}, {"us", -6},
                 {"usec", -6}, {"\xc2\xb5s", -6}, {"\xce\xbcs", -6}, {"ns", -9},   {"nsec", -9}};
    for (size_t i = 0; i < SLW_COUNT_OF(units); i++) {
        size->ten = units[i].ten;
        if (slw_spells(text, units[i].name))
            return true;
    }
    return false;
}

static bool read_bandwidth_unit(const char *text, scale *size)
{
    const char *rest = read_prefix(text, size);
    if (strcmp(rest, "B/s") == 0 || slw_spells(rest, "byte/s") || slw_spells(rest, "bytes/s"))
        return true;
    size->two -= 3;
    /* "Gbps" always means bits, but tc(8) reads "gbps" as bytes, so a lower-case prefix is refused as
     * ambiguous. */
    return slw_spells(rest, "bit/s") || slw_spells(rest, "bits/s") || slw_spells(rest, "bit") ||
           (strcmp(rest, "bps") == 0 && slw_lower(*text) != *text);
}

static bool read_unit(const char *text, slw_unit unit, scale *size)
{
    switch (unit) {
    case SLW_UNIT_SECONDS:
        return read_time_unit(text, size);
    case SLW_UNIT_VALUE_RATE:
        return slw_spells(read_prefix(text, size), "values/s");
    case SLW_UNIT_FRACTION:
        size->ten = *text ? -2 : 0;
        return !*text || strcmp(text, "%") == 0;
    default:
        return read_bandwidth_unit(text, size);
    }
}

/* Includes the no-break spaces that come with text pasted from a data sheet. */
static const char *skip_spaces(const char *text)
{
    for (;;) {
        if (*text == ' ' || *text == '\t')
            text++;
        else if (strncmp(text, "\xc2\xa0", 2) == 0)
            text += 2;
        else if (strncmp(text, "\xe2\x80\xaf", 3) == 0)
            text += 3;
        else
            return text;
    }
}

static slw_status fail_unit(const char *field, const char *text, const char *name, slw_unit unit)
{
    const char *rest = read_prefix(name, &(scale){0});
    int prefix = (int)(rest - name);
    if ((unit == SLW_UNIT_BYTE_RATE || unit == SLW_UNIT_BIT_RATE) &&
        (slw_spells(rest, "b/s") || slw_spells(rest, "bps") || strcmp(rest, "b") == 0))
        return slw_fail(SLW_ERR_FORMAT,
                        "%s is \"%.64s\", which is ambiguous: write %.*sbit/s for bits or %.*sB/s for bytes",
                        field, text, prefix, name, prefix, name);
    return slw_fail(SLW_ERR_FORMAT, "%s is \"%.64s\", but must be a number and a unit, such as %s", field,
                    text, examples[unit]);
}

slw_status slw_quantity_parse(const char *field, const char *text, slw_unit unit, double *value)
{
    const char *number = skip_spaces(text);
    if (*number == '-')
        return slw_fail(SLW_ERR_FORMAT, "%s is \"%.64s\", but cannot be negative", field, text);
    const char *end = slw_decimal_read(number, 0, value);
    if (!end)
        return fail_unit(field, text, "", unit);

    char name[16] = "";
    size_t length = 0;
    for (end = skip_spaces(end); *end && length < sizeof name - 1; end = skip_spaces(end + 1))
        name[length++] = *end;
    if (!*name && *value == 0)
        return SLW_OK;
    scale size = {0};
    if (!read_unit(name, unit, &size))
        return fail_unit(field, text, name, unit);
    slw_decimal_read(number, size.ten, value);
    *value = ldexp(*value, size.two);
    if (!isfinite(*value))
        return slw_fail(SLW_ERR_FORMAT, "%s is \"%.64s\", which is too large", field, text);
    return SLW_OK;
}

/* Writes d.ddd * 10^power, without an exponent if that is short. */
static void write_decimal(char *text, size_t capacity, const char *digits, int power)
{
    int count = (int)strlen(digits), whole = power + 1;
    if (power < -4 || power > 5)
        snprintf(text, capacity, "%c%s%se%d", *digits, count > 1 ? "." : "", digits + 1, power);
    else if (whole <= 0)
        snprintf(text, capacity, "0.%.*s%s", -whole, "000", digits);
    else if (whole >= count)
        snprintf(text, capacity, "%s%.*s", digits, whole - count, "00000");
    else
        snprintf(text, capacity, "%.*s.%s", whole, digits, digits + whole);
}

slw_quantity_text slw_quantity_format(double value, slw_unit unit)
{
    static const char *const prefixes[] = {" n", " u", " m", " ", " k", " M", " G", " T"};
    static const char *const names[] = {"s", "B/s", "bit/s", "values/s", "%"};
    if (unit == SLW_UNIT_BIT_RATE && isfinite(value * 8))
        value *= 8;
    else if (unit == SLW_UNIT_BIT_RATE)
        unit = SLW_UNIT_BYTE_RATE;

    char digits[ROUND_TRIP_DIGITS + 1], number[32] = "0";
    int power = 0;
    for (int count = 1; count <= ROUND_TRIP_DIGITS; count++) {
        power = to_digits(value, count, digits);
        if (from_digits(digits, power - count + 1) == value)
            break;
    }
    int step = (int)floor(power / 3.0);
    step = (int)(unit == SLW_UNIT_SECONDS ? fmax(-3, fmin(0, step)) : fmax(0, fmin(4, step)));
    bool percent = unit == SLW_UNIT_FRACTION;
    if (value != 0)
        write_decimal(number, sizeof number, digits, percent ? power + 2 : power - 3 * step);

    slw_quantity_text result;
    snprintf(result.text, sizeof result.text, "%s%s%s", number, percent ? "" : prefixes[step + 3],
             names[unit]);
    return result;
}
