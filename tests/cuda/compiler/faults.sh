#!/usr/bin/env bash
# check.sh finds every fault in faulty.cu.
# usage: faults.sh OBJECT
set -uo pipefail

found=$(bash "$(dirname "$0")/check.sh" "$1" 80 90-real 100-virtual)
status=$?
echo "$found"
((status != 77)) || exit 77
((status == 1)) || { echo "check.sh gave the status $status"; exit 1; }
for fault in 'local_array.* uses local memory' 'spill.* uses local memory' 'dense_narrow.* no 128-bit load' \
    'approximate.* div.approx' 'fusable.* mul.f32' 'no machine code for sm_90' 'no PTX for sm_100'; do
    grep -q "$fault" <<<"$found" || { echo "check.sh missed: $fault"; exit 1; }
done
