#!/usr/bin/env bash
# Runs the scenes of program.c with the library preloaded.
program=$2 driver=$3
# shellcheck source=tests/pmpi/common.sh
source "$(dirname "$0")/common.sh"

nm -D --defined-only "$library" >symbols.txt
! grep -E ' (slw|json)_' symbols.txt || fail "the library must export only MPI's names"

passes 2 "$program" untouched
! grep slimwire log.txt || fail "without SLW_CODEC, the library must be silent"

# Two sums of 100,000 values: 400,000 bytes each, or 100,000 and 391 scales.
passes 2 SLW_CODEC=none/int8 "$program" compressed
has log.txt 'of 100000 float32 on 2 ranks at 100 Mbit/s: int8 by'
has log.txt '^slimwire: rank 0 compressed 2 of 2 MPI_Allreduce calls, and sent 0.20 MB in place of 0.80 MB: 0.60 MB saved$'
[[ $(grep -cE 'joining|int8 by|saved' log.txt) == 3 ]] || fail "each line should come once: $(cat log.txt)"

passes 2 'SLW_CODEC= Auto ' "$program" compressed small_beside_large other_calls
has log.txt 'at 100 Mbit/s: bfloat16 by'

passes 2 SLW_CODEC=auto SLW_PROFILE="$PWD/fast.json" "$program" untouched
has log.txt ': none by .*'
has log.txt 'compressed 0 of 1 '

passes 3 SLW_CODEC=int8 SLW_LOG= SLW_TIMEOUT=0.001 "$program" threads compressed other_calls communicators \
    intercommunicator pending_receive late_rank in_finalize
! grep slimwire log.txt || fail "without SLW_LOG, the library must be silent"

# Without a profile the links are measured. Only rank 1 has a GPU, whose driver it has not loaded at the first sum.
passes 1 SLW_CODEC=int8 SLW_PROFILE= "$program" compressed on_gpu : \
    -n 1 env LD_PRELOAD="$library" LD_LIBRARY_PATH="$(dirname "$driver")" SLW_CODEC=int8 "$program" compressed on_gpu

passes 2 SLW_CODEC=int9 "$program" refused
has log.txt '^slimwire: MPI_Allreduce failed under SLW_CODEC=int9: .*int9'
passes 2 SLW_CODEC=int4/rot2 "$program" late_rank
has log.txt ': rot2 by'
passes 2 SLW_CODEC=auto:error=0.05 "$program" late_rank
has log.txt ': rot[56] by'
for codec in sign none/int8/TopK_int8:ratio=0.1 topk/none; do
    passes 2 SLW_CODEC=$codec "$program" refused
    has log.txt "SLW_CODEC=$codec: \"(sign|topk).*\" cannot work without error feedback"
done
passes 1 SLW_CODEC=sign "$program" refused : -n 1 env LD_PRELOAD="$library" SLW_CODEC=auto "$program" refused
has log.txt 'SLW_CODEC=sign: another rank has a different SLW_CODEC'
has log.txt 'SLW_CODEC=auto: another rank has a different SLW_CODEC'

# MPI's default handler ends the job.
! run 2 SLW_CODEC=auto SLW_PROFILE="$PWD/missing.json" "$program" compressed >log.txt 2>&1 || fail "no profile"
has log.txt 'MPI_Allreduce failed .*missing\.json'
! grep 'is false' log.txt || fail "the call must not return"
