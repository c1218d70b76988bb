# shellcheck shell=bash
# Sourced by the preload's tests, whose first argument is the library.
library=$1
# shellcheck source=tests/support/script.sh
source "$(dirname "${BASH_SOURCE[0]}")/../support/script.sh"

# profile FILE BANDWIDTH
profile() {
    echo "{\"version\": 1, \"links\": {\"intra_node\": {\"bandwidth\": \"$2\", \"latency\": \"1 us\"}}}" >"$1"
}
profile slow.json "100 Mbit/s"
profile fast.json "100000 GB/s"
unset SLW_CODEC
export SLW_PROFILE=$PWD/slow.json SLW_LOG=info ASAN_OPTIONS=${ASAN_OPTIONS-}:verify_asan_link_order=0

# run RANKS [VARIABLE=VALUE]... PROGRAM SCENE...
run() {
    "$MPIEXEC" -n "$1" env LD_PRELOAD="$library" "${@:2}"
}
passes() {
    run "$@" >log.txt 2>&1 || fail "$*: $(cat log.txt)"
}
