#include "cli/compress.h"

#include <math.h>
#include <stdlib.h>

#include <slimwire/packed.h>

#include "core/error.h"

bool compress_suits(const slw_codec_info *codec, const tensor_file *file)
{
    return file->npy || !codec->needs_feedback || codec->error_bound < 1;
}

static slw_status measure_loss(const named_tensor *entry, compress_loss *loss)
{
    named_tensor copy = *entry;
    slw_dtype dtype = (slw_dtype)entry->array.type->dtype;
    slw_status status = packed_decode(&copy, "the input");
    compress_loss sum = {0};
    for (size_t i = 0; status == SLW_OK && i < copy.array.count; i++) {
        double value = tensor_load(entry->array.data, i, dtype);
        double error = tensor_load(copy.array.data, i, dtype) - value;
        sum.error_squares += error * error;
        sum.value_squares += value * value;
    }
    free(copy.array.data);
    *loss = isfinite(sum.value_squares) ? sum : (compress_loss){0};
    return status;
}

slw_status compress_tensor(const exact_rule *rule, named_tensor *entry, compress_result *result)
{
    const tensor *array = &entry->array;
    exactness reason;
    SLW_TRY(exact_reason(rule, entry, &reason));
    *result = (compress_result){.is_small = reason == EXACT_SMALL};
    if (reason == EXACT_SMALL)
        result->exact_because = "it is small";
    else if (reason == EXACT_STATISTIC)
        result->exact_because = "it looks like a statistic, such as a variance";
    else if (reason == EXACT_NOT)
        SLW_TRY(slw_packed_check_range(array->data, array->count, (slw_dtype)array->type->dtype, rule->codec,
                                       &result->exact_because));
    result->is_exact = reason == EXACT_NO_GAIN || result->exact_because;
    SLW_TRY(packed_encode(entry, result->is_exact ? "none" : rule->codec));
    return tensor_is_float(array) ? measure_loss(entry, &result->loss) : SLW_OK;
}

bool compress_add(compress_total *total, const named_tensor *entry, const compress_result *result)
{
    double error = compress_error(&result->loss);
    bool is_worst = error > total->worst_error;
    total->before += tensor_bytes(&entry->array);
    total->after += entry->frame_size;
    total->loss.error_squares += result->loss.error_squares;
    total->loss.value_squares += result->loss.value_squares;
    total->worst_error = is_worst ? error : total->worst_error;
    return is_worst;
}

double compress_error(const compress_loss *loss)
{
    return loss->error_squares == 0 ? 0 : sqrt(loss->error_squares / loss->value_squares);
}

double compress_ratio(size_t before, size_t after)
{
    return after ? (double)before / (double)after : 1;
}
