/* Lines on stderr, printed only if SLW_LOG asks for them. */
#ifndef SLW_CORE_LOG_H
#define SLW_CORE_LOG_H

#include <stdbool.h>

bool slw_log_enabled(void);
void slw_log(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
