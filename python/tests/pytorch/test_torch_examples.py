"""The examples and benchmarks, in small forms. Only the first test pays for a real launch."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch.distributed as dist
from torch_ranks import on_ranks, run_script

ROOT = Path(__file__).parents[3]
sys.path += [str(ROOT / "examples/pytorch"), str(ROOT / "bench/torch")]

import allreduce  # noqa: E402
import compressors  # noqa: E402
import ddp  # noqa: E402
import diloco_distilgpt2  # noqa: E402


def rows_of(module, folder, *arguments):
    run_script(module, "--json", folder / "rows.json", *arguments)
    dist.barrier()
    return json.loads((folder / "rows.json").read_text())["rows"]


def test_ddp_learns_under_torchrun():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    script = [ROOT / "examples/pytorch/ddp_fashion_mnist.py", "--codec=int8", "--steps=40"]
    output = subprocess.run(
        torchrun + script, stdout=subprocess.PIPE, text=True, check=True, timeout=600
    ).stdout
    assert float(re.search(r"accuracy (.*)%", output)[1]) > 55
    assert int(re.search(r"(\d+) bytes", output)[1]) == pytest.approx(1_863_690 * 260 / 256, rel=0.01)


@on_ranks(2)
def test_local_steps_lower_the_loss(rank):
    output = run_script(diloco_distilgpt2, "--rounds=2", "--steps=1", "--batch=1", "--held-out=4")
    if rank == 0:
        before, after = map(float, re.findall(r"loss (.*)", output))
        assert after < before - 0.005
        assert 82e6 * 0.03 < int(re.search(r"(\d+) bytes", output)[1]) < 82e6 * 4 / 50


@on_ranks(2)
def test_the_ddp_benchmark_trains_alike_with_each_fine_method(rank, tmp_path):
    methods = ["no hook", "fp16 hook", "bf16 hook", "int8", "powersgd 1"]
    rows = rows_of(ddp, tmp_path, "--steps=4", "--evaluations=1", "--methods", *methods)
    accuracies = [row["accuracy"] for row in rows]
    assert accuracies[1:4] == pytest.approx([accuracies[0]] * 3, abs=0.005) and min(accuracies) > 0.11


@on_ranks(2)
def test_the_allreduce_benchmark_reports_each_codec_s_error(rank, tmp_path):
    rows = rows_of(allreduce, tmp_path, "--kib=64", "--repeats=1", "--data=gaussian", "--codecs", "int8")
    errors = {row["method"]: row["relative_error"] for row in rows}
    assert errors["gloo fp32"] < 1e-7 < errors["gloo bf16"] < 2**-8 < errors["int8"] < 0.015


@on_ranks(1)
def test_the_compared_compressors_do_the_same_job(rank, tmp_path):
    rows = rows_of(compressors, tmp_path, "--kib=4000", "--repeats=1", "--data=gradients")
    errors = {row["method"]: row["relative_error"] for row in rows}
    assert errors["numpy int8"] == pytest.approx(errors["slimwire int8"], rel=1e-4)
    for other in "torch.topk top 1%", "numpy top 1%":
        assert errors[other] == pytest.approx(errors["slimwire top 1%"], rel=1e-6)
