/* An error is a sentence with the values in it, made where it is found. Callers only pass it up. */
#ifndef SLW_CORE_ERROR_H
#define SLW_CORE_ERROR_H

#include <slimwire/core.h>

enum { SLW_ERROR_CAPACITY = 1024 };

/* A macro, so that static analysis sees which status comes back.
 * The arguments may include slw_last_error(). */
#define slw_fail(status, ...) (slw_set_error(status, __VA_ARGS__), (status))

#define SLW_TRY(call)                                                                                        \
    do {                                                                                                     \
        slw_status slw_try_status = (call);                                                                  \
        if (slw_try_status != SLW_OK)                                                                        \
            return slw_try_status;                                                                           \
    } while (0)

/* Fails with the name of a pointer argument that is NULL. */
#define SLW_REQUIRE(pointer)                                                                                 \
    do {                                                                                                     \
        if (!(pointer))                                                                                      \
            return slw_fail(SLW_ERR_ARG, "%s: %s is NULL", __func__, #pointer);                              \
    } while (0)

#endif
