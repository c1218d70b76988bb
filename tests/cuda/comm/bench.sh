#!/usr/bin/env bash
# The benchmark of a whole call, on the emulator. Its times mean nothing there.
bench=$1
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../../support/script.sh"

"$bench" -b 16K -e 256K -f 16 --codec fp8 --codec topk_int8:ratio=0.01 --rounds 1 --round-time 0 --json call.json >table.txt
has table.txt 'on Emulated GPU.*, as one rank of 8 '
[[ $(grep -vc '^#' table.txt) == 4 ]] || fail "expected 2 sizes of 2 codecs: $(cat table.txt)"
has table.txt '^ *262144 +fp8 +twoshot +3 +2 '
# 65,536 values in 8 shards, each of 8,192 codes and 32 scales. Each of two stages sends 7.
has call.json '"wire_bytes": *116480\b'

refuses 2 int7 "$bench" -b 1K -e 1K --codec int7
