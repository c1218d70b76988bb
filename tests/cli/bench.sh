#!/usr/bin/env bash
# The collective benchmarks: their rows, columns and refusals, but not their times.
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
samples=$checkout/tests/cli/samples

# Measuring the links would take most of the time.
export SLW_PROFILE=$checkout/profiles/pcie-25gbe.json

# bench RANKS COLLECTIVE OPTION...
bench() {
    "$MPIEXEC" -n "$1" slimwire bench "${@:2}" --rounds 1 --round-time 0
}

# An nccl-tests command line. int8 sends 65,536 values and 256 scales, with an error near 0.0065 a rounding.
bench 2 allreduce -b 64K -e 256K -f 2 -g 1 -n 2 -w 1 -d float -o sum -c 1 -z 0 \
    --codec int8 --algorithm gather --algorithm twoshot --json out.json >table.txt
[[ $(grep -vc '^#' table.txt) == 12 ]] || fail "three sizes of four rows are expected: $(cat table.txt)"
has table.txt '^ +262144 +65536 +float32 +sum +MPI .* 1\.00x +[0-9.]+x$'
has table.txt '^ +262144 +65536 +float32 +sum +int8 +int8 +gather .* 66560 +[67]\.[0-9]e-03 '
has table.txt '^ +262144 +65536 +float32 +sum +int8 +int8 +twoshot .* 66[56].. +[78]\.[0-9]e-03 '
has table.txt '^# Ignored: -z 0$'
has table.txt '^# On 256 KiB of float32, .* is the fastest'
has out.json '"wire_bytes": 66560'

# The options that nccl-tests had added by 2.19, short and long.
bench 2 allreduce -b 4K -e 4K -S 1 -x 1 -D 0 -V 16 -M 1 -u 1 -I 1 -K 2 -J short.json >table.txt
has table.txt '^# Ignored: -S 1 -x 1 -D 0 -V 16 -M 1 -u 1 -I 1 -K 2$'
has short.json '"size": 4096'
bench 2 allreduce -b 4K -e 4K --report_timestamps 1 --cta_policy 1 --device_implementation 0 --device_cta_count 16 \
    --memory 1 --unalign 1 --per_iter_timing 1 --per_iter_skip 2 --output_file long.json --device cpu >table.txt
has table.txt '^# Ignored: -S 1 -x 1 -D 0 -V 16 -M 1 -u 1 -I 1 -K 2$'
has long.json '"size": 4096'

# MPI's rows are checked too, so they vouch for the reference.
for collective in allreduce reduce_scatter allgather alltoall broadcast sendrecv; do
    bench 3 $collective --minbytes 5000 --maxbytes 5000 -d all -o all -r all --codec int4 --codec auto --feedback >table.txt
    ! grep -v uint8 table.txt | grep WRONG || fail "MPI disagrees with the reference"
    has table.txt ' bfloat16 .* int4 +int4 .* [0-9]\.[0-9]e-0[12] '
    has table.txt ' int64 .* auto +none .* 0 +[0-9.]+x +[0-9.]+x$'
done

# The numbers from 0 to 23 are exact in bfloat16. A payload is padded to 16 bytes.
bench 2 allgather --data "$samples/counting-big-fortran.npy" --codec bf16 >table.txt
has table.txt '^ +96 +12 +float32 +- +bf16 +bfloat16 .* 32 +0 '

# 1e6 overflows float16.
{ head -c -4 "$samples/counting.npy" && printf '\x00\x24\x74\x49'; } >large.npy
refuses 1 'float16 .*WRONG' bench 2 allreduce --data large.npy --codec float16
refuses 2 'int9' bench 2 allreduce -b 4K -e 4K --codec int9
[[ $(grep -c int9 refusal.txt) == 1 ]] || fail "one rank should speak for all: $(cat refusal.txt)"
refuses 2 '-g is "8", but must be 1' bench 1 allreduce -g 8
