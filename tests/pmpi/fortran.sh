#!/usr/bin/env bash
# The preload under each of MPI's three Fortran bindings.
compiler=$2
# shellcheck source=tests/pmpi/common.sh
source "$(dirname "$0")/common.sh"

[[ $("$compiler" --version 2>&1) == "GNU Fortran"* ]] || exit 77

for binding in MPIF_H USE_MPI USE_MPI_F08; do
    "$compiler" -D$binding -w -fallow-argument-mismatch "$checkout/tests/pmpi/program.F90" -o program
    passes 2 SLW_CODEC=auto ./program compressed
    has log.txt 'rank 0 compressed 4 of 8 '
done
passes 2 ./program untouched
