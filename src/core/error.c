#include "core/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[SLW_ERROR_CAPACITY];

const char *slw_last_error(void)
{
    return last_error;
}

slw_status slw_set_error(slw_status status, const char *format, ...)
{
    /* The arguments may point into last_error. */
    char text[SLW_ERROR_CAPACITY];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(last_error, text, strlen(text) + 1);
    return status;
}

const char *slw_status_name(slw_status status)
{
    static const char *const names[] = {
        "SLW_OK",         "SLW_ERR_ARG", "SLW_ERR_FORMAT",    "SLW_ERR_MISMATCH", "SLW_ERR_TIMEOUT",
        "SLW_ERR_MEMORY", "SLW_ERR_IO",  "SLW_ERR_TRANSPORT", "SLW_ERR_DEVICE",   "SLW_ERR_UNSUPPORTED",
    };
    return (size_t)status < sizeof names / sizeof *names ? names[status] : "unknown";
}

const char *slw_version(void)
{
    return SLW_VERSION_TEXT;
}
