#include "core/options.h"
#include "sample/sampler.h"

slw_status slw_sampling_copy(const slw_sampling *settings, size_t row, slw_sampling *ours)
{
    *ours = (slw_sampling)SLW_SAMPLING_INIT;
    if (!settings)
        return SLW_OK;
    if (!slw_is_settings_size(settings->struct_size))
        return slw_fault_status(slw_fault_of(SLW_BAD_STRUCT_SIZE, settings->struct_size, 0), 0);

    /* The caller's array is laid out by the caller's headers. */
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

static bool has_history_of(const slw_sampling *ours, const slw_sampling *settings, size_t row)
{
    slw_sampling other;
    if (slw_sampling_copy(settings, row, &other) != SLW_OK || other.history_count != ours->history_count)
        return false;
    if (!ours->history_count || other.history == ours->history)
        return true;
    return other.history && ours->history &&
           memcmp(other.history, ours->history, ours->history_count * sizeof *ours->history) == 0;
}

/* A window of recent tokens can come back to the first row's, so the row before is compared too. */
slw_drafted slw_drafted_before(const slw_sampling *settings, size_t first, size_t step, const int32_t *draft)
{
    slw_sampling ours;
    bool repeats = step && slw_sampling_copy(settings, first + step, &ours) == SLW_OK &&
                   slw_sets_penalty(&ours) && has_history_of(&ours, settings, first) &&
                   has_history_of(&ours, settings, first + step - 1);
    return (slw_drafted){draft, repeats ? step : 0};
}
