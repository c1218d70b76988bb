#include "comm/plan/algorithm.h"

#include "core/error.h"
#include "core/text.h"

const slw_algorithm *const slw_algorithms[] = {&slw_algorithm_direct,  &slw_algorithm_gather,
                                               &slw_algorithm_twoshot, &slw_algorithm_hierarchical,
                                               &slw_algorithm_tree,    NULL};

slw_status slw_algorithm_find(const char *name, slw_collective collective, const slw_algorithm **algorithm)
{
    *algorithm = NULL;
    if (!name || slw_is_name(name, "") || slw_is_name(name, "auto"))
        return SLW_OK;
    const slw_algorithm *const *found = slw_algorithms;
    while (*found && !slw_is_name(name, (*found)->name))
        found++;
    if (!*found)
        return slw_fail(SLW_ERR_ARG,
                        "unknown algorithm \"%s\"; the algorithms are direct, gather, twoshot, hierarchical "
                        "and tree",
                        name);

    *algorithm = (*found)->is_flat && !(*found)->plans[collective].build ? &slw_algorithm_direct : *found;
    if (!(*algorithm)->plans[collective].build)
        return slw_fail(SLW_ERR_ARG, "the algorithm \"%s\" has no plan for %s", (*found)->name,
                        slw_collective_name(collective));
    return SLW_OK;
}
