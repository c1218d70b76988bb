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

# need_python_env: fills .tools/pyenv, and puts it on PATH.
need_python_env() {
    local stamp=.tools/pyenv/requirements.txt
    if ! cmp -s python/requirements.txt $stamp; then
        pip_into .tools/pyenv --requirement python/requirements.txt
        # Most of torch's gigabytes are CUDA libraries, which a machine with the toolkit has already.
        pip_into .tools/pyenv --no-deps torch==2.13.0 nvidia-nccl-cu13==2.29.7 nvidia-cusparselt-cu13==0.8.1 \
            nvidia-nvshmem-cu13==3.4.5 nvidia-cufile==1.15.1.6
        .tools/pyenv/bin/python -c 'import torch' 2>/dev/null || pip_into .tools/pyenv torch==2.13.0
        cp python/requirements.txt $stamp
    fi
    PATH=$PWD/.tools/pyenv/bin:$PATH
}

# build_python_package: builds the wheel in build/python/dist, unpacks it, and puts that on PYTHONPATH.
build_python_package() {
    rm -rf build/python/dist build/python/site
    SKBUILD_BUILD_DIR=build/python/cmake SKBUILD_CMAKE_DEFINE=SLW_WITH_CUDA=OFF \
        pip wheel --quiet --disable-pip-version-check --no-build-isolation --no-deps --wheel-dir build/python/dist .
    pip_into .tools/pyenv --no-deps --root-user-action=ignore --target build/python/site build/python/dist/*.whl
    export PYTHONPATH=$PWD/build/python/site
}
