#!/usr/bin/env bash
# The kernel benchmark, on the emulator. Its times mean nothing there.
set -euo pipefail
bench=$1
json=$(mktemp)
trap 'rm -f "$json"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

table=$("$bench" -b 2 -e 20000 -f 10000 -d half --rounds 1 --round-time 0 --json "$json")
echo "$table"
grep -q 'kernels on Emulated GPU' <<<"$table" || fail "the table does not name the device"
[[ $(grep -c '^ .*% *0$' <<<"$table") == 64 ]] || fail "expected 2 sizes of 8 codecs and 4 tasks, none wrong"
# 10,000 values: 20,000 bytes in, and 10,000 codes and 40 scales out.
grep -q '"bytes": *30160\b' "$json" || fail "int8 does not move 30,160 bytes"
grep -q '"kept": *100\b' "$json" || fail "top-k does not keep 100"

while read -r words options; do
    read -ra options <<<"$options"
    ! message=$("$bench" "${options[@]}" 2>&1) || fail "${options[*]} was accepted"
    [[ $message == *"$words"* ]] || fail "${options[*]} gave: $message"
done <<'END'
int32 -d int32
holds -b 3
int7 --codec int7
END
