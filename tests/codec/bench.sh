#!/usr/bin/env bash
# slimwire bench codec reports the right sizes and errors, and refuses bad options.
set -euo pipefail

json=$(mktemp)
trap 'rm -f "$json"' EXIT
bench() { slimwire bench codec --rounds 1 --round-time 0 "$@"; }
refuses() {
    local message
    if message=$(bench "${@:2}" 2>&1); then exit 1; fi
    grep -qF -e "$1" <<<"$message"
}

# 16,384 codes, 64 scales, and 36 bytes of header and checksum.
table=$(bench -b 64K -e 64K --codec int8 --codec none --json "$json")
grep -qE '^ +65536 +float32 +int8 +16676 +3\.93x +[67]\.[0-9]e-03 ' <<<"$table"
grep -qE '^ +65536 +float32 +none +65572 +1\.00x +0 ' <<<"$table"
tail -n 1 <<<"$table" | grep -q '^# On 65536 bytes, int8 '
grep -q '"frame_bytes": 16676' "$json"

grep -qE ' topk +[0-9]+ +[0-9.]+x +0 ' <<<"$(bench -e 4K --zeros 0.9 --codec topk)"
grep -q ' int32  none ' <<<"$(bench -e 4K -d int32)"
grep -q ' int4 ' <<<"$(bench --data "$(dirname "$0")/../cli/samples/counting.npy" -d half)"
refuses 'unknown codec' --codec int3
refuses '--zeros' --zeros 2
refuses 'raise -e' -e 2
