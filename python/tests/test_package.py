"""The wheel, as a user installs it."""

import os
import re
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import slimwire

PROGRAM = """
import sys, numpy, slimwire, slimwire.federated
assert slimwire.__file__.startswith(sys.prefix)
numpy.save("x.npy", numpy.arange(1000.0).reshape(10, 100))
open("x.frame", "wb").write(slimwire.encode(numpy.load("x.npy"), "float16"))
assert slimwire.Profile.builtin("wan-100mbit").links
assert not {"torch", "mpi4py", "flwr", "typing_extensions"} & set(sys.modules)
print(open("/proc/self/maps").read())
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment.update(options.pop("env", {}))
    return subprocess.run(command, env=environment, text=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def wheel():
    (path,) = (ROOT / "build/python/dist").glob("*.whl")
    return path


def test_it_works_in_a_new_environment_with_only_numpy(wheel, tmp_path):
    prefix = tmp_path / "env"
    venv.create(prefix)
    python, command = prefix / "bin/python", prefix / "bin/slimwire"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel, check=True)
    (site,) = prefix.glob("lib/*/site-packages")
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        (site / part.name).symlink_to(part)

    result = run(python, "-c", PROGRAM, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    ours = {
        Path(path) for path in re.findall(r"/\S*lib(?:slimwire|jansson|hwloc|mpi|cuda)\S*", result.stdout)
    }
    assert {path.name for path in ours} == {"libslimwire.so.0", "libjansson.so.4"}
    assert all(path.is_relative_to(site) for path in ours)

    assert run(command, "--version").stdout.startswith(f"slimwire {slimwire.__version__} ")
    assert run(command, "decode", "x.frame", "y.npy", cwd=tmp_path).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.load(tmp_path / "x.npy"), strict=True)
    assert run(command, "bind", "--dry-run", "--per-node", "1").stdout.startswith("local rank 0: CPUs ")
    assert run(command, "no-such-command").returncode == 2

    for binary in "bin/slimwire", "lib/libslimwire.so.0":
        needs = run("ldd", site / "slimwire/_native" / binary, check=True).stdout
        outside = {name for name, path in re.findall(r"(\S+) => (\S+)", needs) if str(site) not in path}
        assert {name.split(".")[0] for name in outside} <= {"libc", "libm", "libpthread", "libdl", "librt"}


def test_what_it_holds(wheel):
    assert wheel.name.startswith(f"slimwire-{slimwire.__version__}-py3-none-linux")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(f"slimwire-{slimwire.__version__}.dist-info/METADATA").decode()
    assert re.findall(r"Requires-Dist: (\w+)[^;\n]*\n", metadata) == ["numpy"]
    assert "slimwire/py.typed" in names
    assert {path.name for path in ROOT.glob("profiles/*")} <= {Path(name).name for name in names}


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"CC": "/no/compiler"}, "slimwire needs a C compiler"),
        (
            {"CMAKE_ARGS": "-DCMAKE_FIND_ROOT_PATH=/no/root -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY"},
            "libjansson-dev",
        ),
    ],
)
def test_a_missing_tool_is_named(setting, message, tmp_path):
    pip = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "-w", tmp_path, ROOT]
    result = run(*pip, env=setting)
    assert result.returncode != 0 and message in " ".join((result.stdout + result.stderr).split())
