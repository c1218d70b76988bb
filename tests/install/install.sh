#!/usr/bin/env bash
# Programs outside the checkout build against the installed package, wherever it is moved, and run.
cmake=$1 build=$2 prefix=$3 libdir=$4 bindir=$5 mpicc=$6
# shellcheck source=tests/support/script.sh
source "$(dirname "$0")/../support/script.sh"
outside=$checkout/tests/install/outside

hash pkg-config c++ || exit 77
DESTDIR=$PWD/staged "$cmake" --install "$build" >/dev/null
mv staged root
cp "$outside"/* .
export SLW_PROFILE=$outside/../../../profiles/pcie-25gbe.json # Saves measuring the links in each run.
export PKG_CONFIG_PATH=$PWD/root$libdir/pkgconfig
strict=(-Wall -Wextra -Werror)
read -ra core < <(pkg-config --cflags --libs slimwire)
read -ra mpi < <(pkg-config --cflags --libs slimwire-mpi)

cc -std=c11 -Wpedantic "${strict[@]}" frames.c "${core[@]}" -o frames
./frames
c++ -std=c++17 "${strict[@]}" -x c++ frames.c "${core[@]}" -o frames-cxx
./frames-cxx
printf 'extern "C" {\n#include <slimwire/slimwire.h>\n}\n' >wrapped.cpp
c++ -std=c++17 "${strict[@]}" -c wrapped.cpp -I"root$prefix/include"
! ldd frames | grep -E 'libmpi|libcuda' || fail "libslimwire must need neither MPI nor CUDA"

cc -std=c11 "${strict[@]}" average.c "${mpi[@]}" -o average-cc
"$mpicc" -std=c11 "${strict[@]}" average.c "${mpi[@]}" -o average-mpicc
"$cmake" -S . -B build -DCMAKE_PREFIX_PATH="$PWD/root$prefix" >/dev/null
"$cmake" --build build >/dev/null
build/frames
for program in ./average-cc ./average-mpicc build/average build/average_cxx; do
    "$MPIEXEC" -n 2 $program >out.txt
    has out.txt '^int8 sent 1040 bytes$'
done

"$MPIEXEC" -n 2 env LD_LIBRARY_PATH="$PWD/root$libdir" LD_PRELOAD=libslimwire_pmpi.so SLW_CODEC=auto SLW_LOG=info \
    ./average-cc >out.txt 2>&1
has out.txt '^slimwire: rank 0 compressed 0 of 0 '

"$MPIEXEC" -n 2 "$PWD/root$bindir/slimwire" bench allreduce -b 4K -e 4K --rounds 1 --round-time 0 >out.txt
has out.txt '^# On 4 KiB of float32'
