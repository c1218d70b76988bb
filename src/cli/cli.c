#include "cli/cli.h"

#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "core/error.h"

int cli_finish(slw_status status)
{
    if (status == SLW_OK)
        return CLI_OK;
    fflush(stdout);
    fprintf(stderr, "slimwire: %s\n", slw_last_error());
    return status == SLW_ERR_ARG ? CLI_USAGE : CLI_FAILED;
}

slw_status cli_parse_int(const char *option, const char *text, long low, long high, long *value)
{
    char *end;
    errno = 0;
    *value = strtol(text, &end, 10);
    if (errno || end == text || *end || *value < low || *value > high)
        return slw_fail(SLW_ERR_ARG, "%s is \"%s\", but must be a whole number from %ld to %ld", option, text,
                        low, high);
    return SLW_OK;
}

slw_status cli_parse_real(const char *option, const char *text, double *value)
{
    char *end;
    *value = strtod(text, &end);
    if (end == text || *end || !isfinite(*value))
        return slw_fail(SLW_ERR_ARG, "%s is \"%s\", but must be a number", option, text);
    return SLW_OK;
}

slw_status cli_parse_size(const char *option, const char *text, size_t *bytes)
{
    static const char prefixes[] = "KMGT";
    char *end;
    double value = strtod(text, &end);
    const char *unit = end + strspn(end, " ");
    const char *prefix = *unit ? strchr(prefixes, toupper((unsigned char)*unit)) : NULL;
    if (prefix) {
        value = ldexp(value, 10 * (int)(prefix - prefixes + 1));
        unit += strcasecmp(unit + 1, "iB") == 0 ? 2 : 1;
    }
    if (end == text || (*unit && strcasecmp(unit, "B") != 0) || !(value >= 0 && value <= 0x1p48))
        return slw_fail(SLW_ERR_ARG, "%s is \"%s\", but must be a size such as 4096, 64K or 16M", option,
                        text);
    *bytes = (size_t)value;
    return SLW_OK;
}

slw_status cli_bad_option(int result, char **argv)
{
    const char *word = argv[optind - 1];
    if (result == ':')
        return slw_fail(SLW_ERR_ARG, "%s needs a value", word);
    if (optopt > 0 && optopt < 128 && strncmp(word, "--", 2) != 0)
        return slw_fail(SLW_ERR_ARG, "unknown option -%c; see --help", optopt);
    return slw_fail(SLW_ERR_ARG, "unknown option %s; see --help", word);
}
