#include "core/options.h"

#include <string.h>

#include "core/error.h"
#include "core/util.h"

slw_status slw_options_check(const void *theirs, const char *type)
{
    size_t size = theirs ? *(const size_t *)theirs : sizeof size;
    if (size < sizeof size || size > SLW_LARGEST_STRUCT)
        return slw_fail(SLW_ERR_ARG, "%s.struct_size is %zu; set it to sizeof(%s)", type, size, type);
    return SLW_OK;
}

slw_status slw_options_read(const void *theirs, void *ours, size_t size, const char *type)
{
    if (!theirs)
        return SLW_OK;
    SLW_TRY(slw_options_check(theirs, type));
    size_t given = *(const size_t *)theirs;
    for (size_t i = size; i < given; i++)
        if (((const unsigned char *)theirs)[i])
            return slw_fail(SLW_ERR_UNSUPPORTED, "%s sets a field at byte %zu, which slimwire %s lacks", type,
                            i, slw_version());
    memcpy(ours, theirs, slw_min(given, size));
    *(size_t *)ours = size;
    return SLW_OK;
}

void slw_options_write(void *theirs, const void *ours, size_t size)
{
    if (theirs)
        memcpy((char *)theirs + sizeof size, (const char *)ours + sizeof size,
               slw_min(*(size_t *)theirs, size) - sizeof size);
}
