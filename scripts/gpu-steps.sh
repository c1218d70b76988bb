# shellcheck shell=bash disable=SC2034,SC2154
# The steps of ./dev gpu-check, which exports build, deps, emulated and report. Status 77 means "not run".

# The most telling come first. The first two always run.
steps='build       300  The build
launch       20  A first launch
kernels      60  The kernels and the sampler against the host
speed        60  The speed of the kernels, and of torch.topk
collectives  90  Collectives and the decode worker over NCCL
torch        90  The Python package, DDP and FSDP2 on two ranks
call         40  What a whole call costs its rank
sampler      40  The speed of the sampler
training     90  What compression adds to a GPT-2 step
failures     90  Timeouts, mismatches, closing and the other tests
backend     120  The torch.distributed back end and LocalSteps
halves       90  The speed of the kernels on 16-bit types
compiler     90  The machine code
nccl        120  All-reduce beside NCCL, with MPI and two GPUs
memcheck    300  compute-sanitizer --tool memcheck
racecheck   300  compute-sanitizer --tool racecheck
synccheck   300  compute-sanitizer --tool synccheck
initcheck   300  compute-sanitizer --tool initcheck'

if ${emulated:-false}; then
    label=cuda bench=$build/tests/bin/emulated-bench device=cpu
    sizes=(-b 64K -e 64K --rounds 1 --round-time 0)
else
    label=device bench=${build-}/bin/slimwire-bench device=cuda
    sizes=(-b 1M -e 256M -f 16 --rounds 3 --round-time 0.01)
fi

not_run() {
    echo "$*"
    exit 77
}

# The package runs from the build tree, so that no pip is needed.
lay_out_package() {
    local package=$build/site/slimwire
    rm -rf "$package" && mkdir -p "$build/site" && cp -r python/slimwire "$package" &&
        mkdir -p "$package/_native/share/slimwire" && ln -sr "$build/lib" "$package/_native/lib" &&
        ln -sr profiles "$package/_native/share/slimwire/profiles"
}

step_build() {
    local options=(-DSLW_DEVICE_TESTS=ON "-DCMAKE_PREFIX_PATH=$deps" -U 'JANSSON_*' -U 'CMOCKA_*') gpus found
    gpus=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^[0-9.]+$' |
        tr -d . | sort -u | paste -sd ';')
    options+=("-DCMAKE_CUDA_ARCHITECTURES=${gpus:-90}")
    [[ -f "$build"/CMakeCache.txt ]] || ! command -v ninja >/dev/null || options+=(-G Ninja)
    if ! cmake -S . -B "$build" "${options[@]}" --log-level=WARNING >/dev/null; then
        [[ $deps ]] || echo "If jansson is missing, see ./dev gpu-pack."
        return 1
    fi
    found=$(grep -E '^(CMAKE_CUDA_ARCHITECTURES|JANSSON_LIBRARY|CMOCKA_LIBRARY|NCCL_INCLUDE_DIR):' "$build"/CMakeCache.txt)
    echo "$found"
    if [[ $found == *NOTFOUND* || $found != *NCCL_INCLUDE_DIR* ]]; then
        echo "It needs the CUDA Toolkit 12.1 or later, nccl.h (set NCCL_ROOT) and cmocka (see ./dev gpu-pack)."
        return 1
    fi
    # A rehearsal builds what a GPU would run too, since that build is part of what can go wrong.
    local targets=(gpu_check_device)
    ! $emulated || targets+=(gpu_check_emulated)
    cmake --build "$build" --parallel "$(nproc)" --target "${targets[@]}" &>"$build"/log ||
        { tail -n 40 "$build"/log && return 1; }
    lay_out_package
}

step_launch() {
    "$bench-kernels" -b 16K -e 16K --codec int8 --round-time 0
}

run_ctest() {
    ctest --test-dir "$build" --output-on-failure --no-tests=error "$@" | tee "$build"/tests.log || return 1
    grep -q ' Passed ' "$build"/tests.log || not_run "Every test was skipped."
}

# A few at a time, since most of a test is the host's reference and NCCL's start.
run_tests() {
    run_ctest --parallel 4 -L "^$label\$" -LE compiler "$@"
}

kernel_tests='_(kernels_(dense|topk|batch)|sample_(tokens|cuts|logprobs|shards))$'
collective_tests='_(collectives|streams|worker_tokens|worker_steps)$'

step_kernels() {
    run_tests -R "$kernel_tests"
}

step_collectives() {
    run_tests -R "$collective_tests"
}

step_failures() {
    run_tests -E "$kernel_tests|$collective_tests"
}

step_compiler() {
    run_ctest -L compiler
}

# need_modules NAME...
need_modules() {
    local find='import sys, importlib.util as u; sys.exit(not all(map(u.find_spec, sys.argv[1:])))'
    python3 -c "$find" "$@" || not_run "python3 lacks one of: $*"
}

time_kernels() {
    "$bench-kernels" "${sizes[@]}" -d "$1" --json "${report%.txt}-$1.json"
}

step_speed() {
    time_kernels float32 || return
    need_modules torch
    python3 bench/kernels/torch_topk.py --device $device "${report%.txt}-float32.json"
}

step_halves() {
    time_kernels bfloat16 && time_kernels float16
}

step_call() {
    local options=(--rounds 3 --round-time 0.01)
    ! $emulated || options=("${sizes[@]}")
    "$bench-call" "${options[@]}" --json "${report%.txt}-call.json"
}

step_sampler() {
    local options=()
    ! $emulated || options=(--vocab 2000 --rows 1 --rows 3 --positions 2 --rounds 1 --round-time 0)
    "$bench-sampler" "${options[@]}" --json "${report%.txt}-sampler.json"
}

step_training() {
    need_modules torch transformers
    local options=("$build/lib/libfree_link.so")
    ! $emulated || options=("$build/tests/emulated/libemulated_free_link.so" --emulated --rounds 1 --steps 1)
    python3 bench/gpu_call/training_step.py "${options[@]}" --json "${report%.txt}-training.json"
}

run_pytest() {
    need_modules torch pytest
    SLW_TEST_DEVICE=$device python3 -m pytest -q --tb=short -p no:cacheprovider "$@"
}

# The worker's test goes last. It starts CUDA in pytest's own process, which can then fork no more ranks.
step_torch() {
    run_pytest python/tests/pytorch/test_torch_{device,ddp}.py python/tests/test_gpu_worker.py \
        -k 'test_torch_device or (test_torch_ddp and cuda) or real_gpu'
}

step_backend() {
    need_modules transformers
    run_pytest python/tests/pytorch/test_torch_{backend,backend_users,backend_waits,local*}.py
}

step_nccl() {
    local gpus=2 program=$build/tests/bin/emulated_slimwire options=("${sizes[@]}")
    if $emulated; then
        export LD_LIBRARY_PATH=$PWD/$build/tests/emulated OMPI_MCA_rmaps_base_oversubscribe=1
    else
        gpus=$(nvidia-smi --list-gpus | grep -c ^GPU) program=$build/bin/slimwire-mpi options=(-b 64K -e 256M -f 16)
    fi
    [[ $gpus -ge 2 && -x $program ]] || not_run "It needs MPI and two GPUs."
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 mpirun -n "$gpus" "$program" bench allreduce \
        --device cuda "${options[@]}"
}

# sanitize TOOL PATTERN: runs the tests whose names match. A rehearsal runs the first of them, without the tool.
sanitize() {
    local program status=0
    local tool=(compute-sanitizer --tool "$1" --error-exitcode 1 --print-limit 10 --target-processes all
        --report-api-errors no)
    ! $emulated || tool=(env "LD_LIBRARY_PATH=$build/tests/emulated")
    command -v "${tool[0]}" >/dev/null || not_run "compute-sanitizer is not on PATH."
    for program in "$build/tests/bin/test_${label}_"*; do
        [[ $program =~ $2 ]] || continue
        echo "${program##*/}"
        "${tool[@]}" "$program" 2>&1 | grep -vE '^\[ +(RUN|OK) +\]' || status=1
        ! $emulated || break
    done
    return $status
}

# Only memcheck runs the programs that use NCCL: the other tools would judge NCCL's own kernels too.
step_memcheck() { sanitize memcheck "$kernel_tests|$collective_tests"; }
step_racecheck() { sanitize racecheck "$kernel_tests"; }
step_synccheck() { sanitize synccheck "$kernel_tests"; }
step_initcheck() { sanitize initcheck "$kernel_tests"; }
