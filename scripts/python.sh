# shellcheck shell=bash
# Shared by the ./dev commands that use the Python package. Source scripts/setup.sh first.

# Without it, each start compiles all of torch again.
unset PYTHONDONTWRITEBYTECODE

# pip_into VENV ARGUMENT...: makes the virtual environment if need be, and installs into it.
pip_into() {
    if [[ ! -x $1/bin/pip ]]; then
        python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
        python3 -m venv "$1"
    fi
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# torch_into VENV VERSION: most of torch's gigabytes are CUDA libraries, which a machine with the same major
# version of the toolkit has already. So it first tries with only those that the toolkit lacks.
torch_into() {
    local libraries
    pip_into "$1" --no-deps "torch==$2"
    mapfile -t libraries < <(grep -ohE 'nvidia-(nccl|cusparselt|nvshmem)-cu[0-9]+==[^; ]+' \
        "$1"/lib/python*/site-packages/torch-*.dist-info/METADATA)
    pip_into "$1" --no-deps --ignore-installed nvidia-cufile==1.15.1.6 "${libraries[@]}"
    "$1/bin/python" -c 'import torch' 2>/dev/null || pip_into "$1" "torch==$2"
}

# need_python_env: fills .tools/pyenv, and puts it on PATH.
need_python_env() {
    local stamp=.tools/pyenv/requirements.txt divide='/^# These depend on torch/'
    if ! cmp -s python/requirements.txt $stamp; then
        pip_into .tools/pyenv --requirement <(sed "$divide,\$d" python/requirements.txt)
        torch_into .tools/pyenv 2.13.0
        # Left to resolve these, pip would download all of torch's CUDA libraries.
        pip_into .tools/pyenv --no-deps --requirement <(sed "1,${divide}d" python/requirements.txt)
        cp python/requirements.txt $stamp
    fi
    PATH=$PWD/.tools/pyenv/bin:$PATH
}

# need_torch VERSION: fills an environment with that PyTorch, and puts it on PATH. It takes its other packages
# from .tools/pyenv.
need_torch() {
    local venv=.tools/torch-$1 site
    if [[ ! -e $venv/complete ]]; then
        python3 -m venv "$venv"
        site=$(echo "$venv"/lib/python*/site-packages)
        realpath .tools/pyenv/lib/python*/site-packages >"$site/pyenv.pth"
        torch_into "$venv" "$1"
        touch "$venv/complete"
    fi
    PATH=$PWD/$venv/bin:$PATH
}

# build_python_package: builds the wheel in build/python/dist, unpacks it, and puts that on PYTHONPATH.
build_python_package() {
    rm -rf build/python/dist build/python/site
    SKBUILD_BUILD_DIR=build/python/cmake SKBUILD_CMAKE_DEFINE=SLW_WITH_CUDA=OFF \
        pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir build/python/dist .
    pip_into .tools/pyenv --no-deps --root-user-action=ignore --target build/python/site build/python/dist/*.whl
    export PYTHONPATH=$PWD/build/python/site
}
