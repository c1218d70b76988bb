#!/usr/bin/env bash
# The preload in a program of MPI 4's sessions, which Open MPI has from version 5.
program=$2
# shellcheck source=tests/pmpi/common.sh
source "$(dirname "$0")/common.sh"

nm -D "$program" >symbols.txt
grep -q MPI_Session_init symbols.txt || skip "this MPI has no sessions"

# compresses CALLS [WAY]
compresses() {
    passes 2 SLW_CODEC=auto "$program" "${@:2}"
    [[ $(grep -c '^0 values were not compressed' log.txt) == 2 ]] || fail "$*: $(cat log.txt)"
    has log.txt "rank 0 compressed $1 of $1 "
}

compresses 3
compresses 4 with_world
[[ $(grep -c 'rank 0 compressed' log.txt) == 1 ]] || fail "only MPI_Finalize should report: $(cat log.txt)"

"$MPIEXEC" -n 2 "$program" again >log.txt 2>&1 || skip "this MPI itself crashes in a second session, as MPICH 4.0 does"
compresses 4 again
