#include "core/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/text.h"

bool slw_log_enabled(void)
{
    const char *level = getenv("SLW_LOG");
    return level && slw_is_name(level, "info");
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
