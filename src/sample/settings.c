#include "core/options.h"
#include "sample/sampler.h"

slw_status slw_sampling_copy(const slw_sampling *settings, size_t row, slw_sampling *ours)
{
    *ours = (slw_sampling)SLW_SAMPLING_INIT;
    if (!settings)
        return SLW_OK;
    if (!slw_is_settings_size(settings->struct_size))
        return slw_fault_status(slw_fault_of(SLW_BAD_STRUCT_SIZE, settings->struct_size, 0), 0);

    /* The stride is the caller's struct_size, because it may have been compiled with another version's
     * headers. */
    const char *theirs = (const char *)settings + row * settings->struct_size;
    size_t size;
    memcpy(&size, theirs, sizeof size);
    if (size != settings->struct_size)
        return slw_fault_status(slw_fault_of(SLW_BAD_STRUCT_SIZE, size, 0), 0);
    return slw_options_read(theirs, ours, sizeof *ours, "slw_sampling");
}

slw_status slw_sampling_read(const slw_sampling *settings, size_t row, size_t vocab, slw_sampling *ours)
{
    SLW_TRY(slw_sampling_copy(settings, row, ours));
    SLW_TRY(slw_fault_status(slw_settings_fault(ours), vocab));
    for (size_t item = 0; item < slw_item_count(ours); item++)
        if (slw_item_fault(ours, item, vocab).kind)
            return slw_fault_status(slw_item_fault(ours, item, vocab), vocab);
    return SLW_OK;
}
