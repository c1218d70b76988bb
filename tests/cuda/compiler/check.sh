#!/usr/bin/env bash
# Checks what nvcc made of the kernels, and prints each fault.
# usage: check.sh FILE ARCHITECTURE...   as in CMAKE_CUDA_ARCHITECTURES: 80-real 90-virtual 100
set -euo pipefail

file=$1
shift
if ! command -v cuobjdump >/dev/null || ! command -v nvdisasm >/dev/null; then
    echo "Skipped, for want of cuobjdump and nvdisasm, which ./dev test installs."
    exit 77
fi

# Those that read whole tensors.
wide='dense_|select_input|exact_|find_peaks|sift_rows|draw_rows'

check_targets() {
    local code ptx architecture
    code=$(cuobjdump --list-elf "$file" 2>&1)
    ptx=$(cuobjdump --list-ptx "$file" 2>&1)
    for architecture; do
        [[ $architecture == [0-9]* ]] || continue
        [[ $architecture == *-virtual || $code == *".sm_${architecture%-*}.cubin"* ]] ||
            echo "no machine code for sm_${architecture%-*}"
        [[ $architecture == *-real || $ptx == *".sm_${architecture%-*}.ptx"* ]] ||
            echo "no PTX for sm_${architecture%-*}"
    done
}

# Spills and local arrays both live in the stack frame.
check_memory() {
    cuobjdump --dump-resource-usage "$file" | awk '
        $1 == "arch" { arch = $3 }
        $1 == "Function" { name = $2 }
        /REG:/ { kernels++ }
        /REG:/ && !(/ STACK:0 / && / LOCAL:0 /) { print arch, name, "uses local memory:", $2, $4 }
        END { if (!kernels) print "no kernels found" }'
}

check_loads() {
    local names
    names=$(cuobjdump --dump-resource-usage "$file" | sed -nE "s/^ Function (.*($wide).*):$/\1/p" | sort -u)
    [[ $names ]] || { echo "no block kernels found"; return; }
    cuobjdump --dump-sass --function "${names//$'\n'/,}" "$file" 2>/dev/null | awk '
        $1 == "arch" { arch = $3 }
        $1 == "Function" { name = arch " " $3 ":"; loads[name] += 0 }
        / LDG\.E[.A-Z0-9]*\.(128|256)[. ]/ { loads[name]++ }
        END {
            if (!name) print "no block kernels disassembled"
            for (name in loads) if (!loads[name]) print name, "has no 128-bit load"
        }'
}

# Each would give other bits than the CPU. Without a rounding mode, a multiply may be fused with an add.
check_arithmetic() {
    cuobjdump --dump-ptx "$file" | awk '
        /\.(entry|func) / { name = $NF; sub(/\(.*/, "", name) }
        match($0, /[a-z][.a-z0-9]*\.(ftz|approx|full)[.a-z0-9]*|(mul|add|sub)\.f(32|64)/) {
            print name ": has inexact arithmetic:", substr($0, RSTART, RLENGTH)
        }' | sort -u
}

faults=$(check_targets "$@" && check_memory && check_loads && check_arithmetic)
if [[ $faults ]]; then
    c++filt <<<"$faults"
    exit 1
fi
echo "$(cuobjdump --dump-resource-usage "$file" | grep -c REG:) compiled kernels are sound."
