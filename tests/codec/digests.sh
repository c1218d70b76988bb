#!/usr/bin/env bash
# An instruction set gives the same frames, decoded values, residuals and tokens as scalar code.
set -euo pipefail
on_cpu=$1 cpu=$2 digests=$3

got=$("$on_cpu" "$cpu" "$digests")
want=$("$on_cpu" scalar "$digests")
diff <(echo "$want") <(echo "$got")
