#!/usr/bin/env bash
# The sampler's benchmark, on the emulator. Its times mean nothing there.
set -euo pipefail
bench=$1
json=$(mktemp)
trap 'rm -f "$json"' EXIT

fail() {
    echo "$*" >&2
    exit 1
}

table=$("$bench" --vocab 2000 --rows 1 --rows 3 --positions 2 -d bfloat16 --rounds 1 --round-time 0 --json "$json")
echo "$table"
grep -q 'sampler on Emulated GPU' <<<"$table" || fail "the table does not name the device"
[[ $(grep -c '^ .* 0$' <<<"$table") == 10 ]] || fail "expected 2 batches of 5 recipes, none wrong"
[[ $(grep -o '"wrong": *0\b' "$json" | wc -l) == 10 ]] || fail "the JSON does not have those 10 rows"

while read -r words options; do
    read -ra options <<<"$options"
    ! message=$("$bench" "${options[@]}" 2>&1) || fail "${options[*]} was accepted"
    [[ $message == *"$words"* ]] || fail "${options[*]} gave: $message"
done <<'END'
int32 -d int32
--rows --rows 0
--vocab --vocab 0
END
