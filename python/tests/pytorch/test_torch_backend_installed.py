"""The back end under torchrun, as a user installs it: outside the checkout."""

import os
import subprocess
import venv
from pathlib import Path

import pytest
import torch
from support import ROOT

PROGRAM = """
import sys
from importlib.metadata import entry_points

import torch
import torch.distributed as dist

import slimwire.torch

assert slimwire.__file__.startswith(sys.prefix), slimwire.__file__
entry_points(group="torch.distributed.backends")["slimwire"].load()()

dist.init_process_group("slimwire")
terms = torch.randn(2, 1 << 16, generator=torch.Generator().manual_seed(0))
x, want = terms[dist.get_rank()].clone(), terms.sum(0)
dist.all_reduce(x)
sys.stdout.write(f"error {(x - want).norm() / want.norm():.3f}\\n")

# A program may end with a call that it has not waited for, and with its group open.
dist.all_reduce(x, async_op=True).get_future()
"""


def run(*command, **options):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment.update(SLW_CODEC="rot8", GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    environment.update(SKBUILD_CMAKE_DEFINE="SLW_WITH_CUDA=OFF")  # Its kernels take minutes to compile.
    result = subprocess.run(command, env=environment, text=True, capture_output=True, timeout=1200, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def install_and_run(requirement, folder):
    """The new environment borrows PyTorch and the build tools from this one."""
    venv.create(prefix := folder / "env")
    python, (site,) = prefix / "bin/python", prefix.glob("lib/*/site-packages")
    borrowed = Path(torch.__file__).parents[1], Path(pytest.__file__).parents[1]
    (site / "borrowed.pth").write_text("".join(f"{path}\n" for path in borrowed))
    run(
        python, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--ignore-installed", requirement
    )

    (folder / "job.py").write_text(PROGRAM)
    torchrun = python, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"
    assert run(*torchrun, "--nproc-per-node", "2", "job.py", cwd=folder).count("error 0.006\n") == 2


def test_from_a_wheel(tmp_path):
    (wheel,) = (ROOT / "build/python/dist").glob("*.whl")
    install_and_run(wheel, tmp_path)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="the sources are no git checkout")
def test_from_a_git_url(tmp_path):
    install_and_run(f"git+{ROOT.as_uri()}", tmp_path)
