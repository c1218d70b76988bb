# shellcheck shell=bash
# Sourced by the script tests, which then run in a folder of their own.
set -euo pipefail

# shellcheck disable=SC2034
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# skip REASON: ends a test that cannot run all of its subject.
skip() {
    echo "Skipped: $*" >&2
    exit 77
}

# has FILE REGEX
has() {
    grep -qE -- "$2" "$1" || fail "nothing matches '$2' in: $(cat "$1")"
}

# expect STATUS PATTERN COMMAND...: the command exits so, and its whole output matches the glob.
expect() {
    local status=0 output
    output=$("${@:3}" 2>&1) || status=$?
    # shellcheck disable=SC2053
    [[ $status == "$1" && $output == $2 ]] ||
        fail "$(printf '%s\nexited with %s and printed:\n%s\nExpected %s and:\n%s' "${*:3}" "$status" "$output" "$1" "$2")"
}

# refuses STATUS REGEX COMMAND...
refuses() {
    local status=0
    "${@:3}" >refusal.txt 2>&1 || status=$?
    ((status == $1)) || fail "${*:3} gave status $status, not $1: $(cat refusal.txt)"
    has refusal.txt "$2"
}
