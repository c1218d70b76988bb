# shellcheck shell=bash
# Checks for the script tests, and a scratch folder.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# expect STATUS PATTERN COMMAND...: the command exits so, and its whole output matches the glob.
expect() {
    local want=$1 pattern=$2 status=0 output
    shift 2
    output=$("$@" 2>&1) || status=$?
    # shellcheck disable=SC2053
    [[ $status == "$want" && $output == $pattern ]] && return
    printf '%s\nexited with %s and printed:\n%s\nExpected %s and:\n%s\n' "$*" "$status" "$output" "$want" "$pattern"
    exit 1
}
