/* Decides which of a model's tensors are stored without loss. docs/files.md states the rule. */
#ifndef SLW_PACKED_EXACT_H
#define SLW_PACKED_EXACT_H

#include "packed/packed.h"

typedef enum exactness {
    EXACT_NOT,
    EXACT_NO_GAIN, /* It holds no floats, or the codec would not shrink it. */
    EXACT_SMALL,
    EXACT_STATISTIC
} exactness;

/* The rule for one model and one codec. */
typedef struct exact_rule {
    const char *codec;
    /* The most values that a vector, or any tensor, may have to count as small. */
    size_t small_vector, small_tensor;
} exact_rule;

slw_status exact_rule_of(const tensor_file *model, const char *codec, exact_rule *rule);

slw_status exact_reason(const exact_rule *rule, const named_tensor *entry, exactness *reason);

#endif
