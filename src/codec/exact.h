/* The reductions of tensors that a sum in fp32 cannot do: integers, fp64, maxima and minima. */
#ifndef SLW_CODEC_EXACT_H
#define SLW_CODEC_EXACT_H

#include "codec/combine.h"

void slw_reduce_exactly(const slw_combination *combination);

#endif
