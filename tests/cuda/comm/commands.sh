#!/usr/bin/env bash
# The benchmark, the probe and the example under MPI, on the emulator. Their timings mean nothing here.
set -euo pipefail
slimwire=$1 example=$2
export LD_LIBRARY_PATH=$3${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

run() {
    timeout 200 "$MPIEXEC" -n "$@" >"$work/out"
    cat "$work/out"
}

shows() {
    grep -qE -- "$1" "$work/out" || { echo "no line matches: $1" >&2 && exit 1; }
}

run 2 "$slimwire" probe --device cuda --seconds 0.05 -o "$work/profile.json"
shows 'device_device'
shows 'host_device'
export SLW_PROFILE=$work/profile.json

quick=(--device cuda -b 12K -e 12K -n 1 -w 0 --rounds 1 --round-time 0.001 --codec int8 --codec none)
run 3 "$slimwire" bench allreduce "${quick[@]}"
shows '3072 +float32 +sum +NCCL'
shows '3072 +bfloat16 +sum +NCCL'
shows 'none +none +nccl'
shows 'int8 +int8 +(gather|twoshot|tree)'
for collective in alltoall sendrecv; do
    run 2 "$slimwire" bench $collective "${quick[@]}"
    shows 'int8 +int8 +direct'
done

run 2 "$example" 4096
shows '2 ranks, over NCCL: int8 .* RMS error 0\.00[1-9]'
# The emulator has four GPUs.
run 5 "$example" 4096
shows '5 ranks, staged through MPI: int8 .* RMS error 0\.0[01]'
