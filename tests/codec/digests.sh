#!/usr/bin/env bash
# Every instruction set gives the same frames, decoded values, residuals and tokens.
set -euo pipefail

want=$(SLW_CPU=scalar "$1")
for cpu in avx2 avx512; do
    got=$(SLW_CPU=$cpu "$1")
    diff <(echo "$want") <(echo "$got")
done
