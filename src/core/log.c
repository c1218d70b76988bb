#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

bool slw_log_enabled(void)
{
    const char *level = getenv("SLW_LOG");
    return level && strcasecmp(level, "info") == 0;
}

void slw_log(const char *format, ...)
{
    if (!slw_log_enabled())
        return;
    /* One write, so that the lines of different ranks do not mix. */
    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof line, format, args);
    va_end(args);
    fprintf(stderr, "slimwire: %s\n", line);
}
