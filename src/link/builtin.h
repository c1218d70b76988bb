/* The files of profiles/, which the build compiles into the library. */
#ifndef SLW_LINK_BUILTIN_H
#define SLW_LINK_BUILTIN_H

typedef struct slw_builtin_profile {
    const char *name, *json;
} slw_builtin_profile;

/* Ends with a row whose name is NULL. */
extern const slw_builtin_profile slw_builtin_profiles[];

#endif
