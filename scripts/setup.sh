# shellcheck shell=bash
# Shared by the ./dev commands, which run in the root of the checkout.

PATH=$PATH:/usr/sbin:/sbin

# need PACKAGE...: installs the Debian packages that are missing. Elsewhere, lists them.
need() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. If the next step fails, install your system's equivalents of: $*" >&2
        return
    fi
    local package missing=() root=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID != 0)); then
        command -v sudo >/dev/null || { echo "As root, run: apt-get install ${missing[*]}" >&2; return 1; }
        root=(sudo)
    fi
    echo "Installing ${missing[*]}"
    "${root[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 update
    "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install -y \
        --no-install-recommends "${missing[@]}" >/dev/null
}

need_build_packages() {
    need build-essential cmake ninja-build pkg-config libjansson-dev libcmocka-dev libhwloc-dev \
        libopenmpi-dev openmpi-bin gfortran libopenblas-dev zlib1g-dev dataset-fashion-mnist iproute2 nftables \
        vde-switch vde-wirefilter
}

need_fuzz_packages() {
    need build-essential cmake ninja-build libjansson-dev libcmocka-dev clang libclang-rt-dev llvm
}

# need_python_tools REQUIREMENT...: installs them into .tools/venv, and puts that on PATH.
need_python_tools() {
    if [[ ! -x .tools/venv/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
        python3 -m venv .tools/venv
    fi
    .tools/venv/bin/pip install --quiet --disable-pip-version-check "$@"
    PATH=$PWD/.tools/venv/bin:$PATH
}

# A toolkit made from NVIDIA's wheels lacks the tools that the test of the compiler's output needs.
need_cuda_tools() {
    command -v nvcc >/dev/null || return 0
    local bin
    for bin in "$(dirname "$(readlink -f "$(command -v nvcc)")")" .tools/cuda/nvidia/cu13/bin; do
        ! PATH=$PATH:$bin type cuobjdump nvdisasm >/dev/null 2>&1 || return 0
    done
    need_python_tools --target .tools/cuda nvidia-cuda-cuobjdump==13.2.86 nvidia-cuda-nvdisasm==13.2.86
}

# build PRESET [TARGET]...
build() {
    cmake --preset "$1" --log-level=WARNING >/dev/null
    cmake --build --preset "$1" --parallel "$(nproc)" ${2:+--target "${@:2}"}
}
