/* Structs that begin with struct_size may come from a program built against other headers. */
#ifndef SLW_CORE_OPTIONS_H
#define SLW_CORE_OPTIONS_H

#include <slimwire/core.h>

enum { SLW_LARGEST_STRUCT = 4096 };

/* Overlays the caller's struct, which may be NULL, on `ours`, which holds the defaults. A struct from newer
 * headers is taken only if the fields unknown to us are zero. */
slw_status slw_options_read(const void *theirs, void *ours, size_t size, const char *type);

/* Refuses an output struct whose struct_size was never set. `theirs` may be NULL. */
slw_status slw_options_check(const void *theirs, const char *type);

/* Copies `ours` to an output struct that has passed slw_options_check(), up to the caller's struct_size.
 * `theirs` may be NULL. */
void slw_options_write(void *theirs, const void *ours, size_t size);

#endif
