/* In the shared library alone, these stand in for libslimwire's hidden functions. */
#include "comm/private.h"

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define FUNCTION(result, name, parameters, arguments)                                                        \
    result name parameters                                                                                   \
    {                                                                                                        \
        return slw_private_table.name arguments;                                                             \
    }

#define PROCEDURE(name, parameters, arguments)                                                               \
    void name parameters                                                                                     \
    {                                                                                                        \
        slw_private_table.name arguments;                                                                    \
    }
/* NOLINTEND(bugprone-macro-parentheses) */

SLW_PRIVATE_FUNCTIONS(FUNCTION, PROCEDURE)
