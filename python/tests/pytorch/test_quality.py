"""./dev quality, with a few steps and a small random Llama."""

import copy
import json
import sys
from unittest import mock

import pytest
import torch
from support import ROOT
from torch_ranks import on_ranks
from transformers import LlamaConfig, LlamaForCausalLM

sys.path.append(str(ROOT))

from bench.quality import __main__ as command  # noqa: E402
from bench.quality import activations, local_steps, page, training  # noqa: E402


def small_llama():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 72, "intermediate_size": 100, "num_hidden_layers": 2}
    config = LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, initializer_range=0.1)
    return LlamaForCausalLM(config), torch.randint(50, [40])


@on_ranks(1)
def test_the_kls_are_those_of_rounding_each_half_of_each_sum_and_the_middle_layer(rank):
    model, tokens = small_llama()

    def in_halves(layer, inputs, _):
        first = torch.arange(layer.in_features) < {72: 48, 100: 50}[layer.in_features]
        return sum(((inputs[0] * half) @ layer.weight.T).bfloat16().float() for half in (first, ~first))

    summed, staged = copy.deepcopy(model), copy.deepcopy(model)
    for layer in summed.model.layers:
        layer.self_attn.o_proj.register_forward_hook(in_halves)
        layer.mlp.down_proj.register_forward_hook(in_halves)
    staged.model.layers[0].register_forward_hook(lambda _, __, output: output.bfloat16().float())
    p, *rounded = (each(tokens[None]).logits[0].double().softmax(1) for each in (model, summed, staged))
    want = [(p * (p / q).log()).sum(1).mean().item() for q in rounded]

    split = activations.SplitModel(model, tokens)
    got = split.compare("bfloat16")
    assert [got["kl"], got["pipeline_kl"]] == pytest.approx(want, rel=0.05)
    assert list(split.compare("none").values()) == pytest.approx([0, 0, 0], abs=1e-10)
    assert split.compare("sign")["changed"] > 0.2


@on_ranks(1)
def test_the_command_measures_resumes_and_rewrites_its_table(rank, tmp_path):
    saved, document = tmp_path / "figures.json", tmp_path / "quality.md"
    document.write_text(old := f"Before\n{page.START}\nOld\n{page.END}\nAfter\n")
    split = activations.SplitModel(*small_llama())

    def run(*arguments):
        with (
            mock.patch("sys.argv", ["quality", f"--json={saved}", "--seeds=0", *arguments]),
            mock.patch.multiple(command, PAGE=document, CODECS=("none", "rot8", "sign"), STEPS=3),
            mock.patch.object(command, "VALUES", 1 << 16),
            mock.patch.object(training, "HELD_OUT_ROWS", 16),
            mock.patch.object(activations, "smollm2", return_value=split),
            mock.patch.object(training, "held_out_loss", wraps=training.held_out_loss) as train,
        ):
            command.main()
        return [call.args[0] for call in train.call_args_list]

    assert run("--codecs", "ROT8") == ["none", "rot8"] and document.read_text() == old
    assert run("--resume") == ["sign"]
    rows = json.loads(saved.read_text())["codecs"]
    exact, fine, coarse = (row["losses"]["0"] for row in rows.values())
    # An untrained model's loss is above log(1024), which is 6.93.
    assert exact < 6.7 and 0 < abs(fine - exact) < abs(coarse - exact)
    # A sign and the mean magnitude leave 1 - 2 / pi of a Gaussian's energy.
    assert rows["sign"]["gaussian"] == pytest.approx((1 - 2 / torch.pi) ** 0.5, rel=0.01)
    text = document.read_text()
    assert text.startswith("Before\n") and text.endswith("After\n") and "Old" not in text
    assert f"| {coarse - exact:+.4f} |" in text and "| `rot8` | 8.25 |" in text and "| `sign` † |" in text
    for bad in "--steps=4", "--codecs=auto":
        with pytest.raises(SystemExit):
            run("--resume", bad)
    assert json.loads(saved.read_text())["codecs"] == rows


@on_ranks(1)
def test_the_table_of_local_steps_leaves_the_codecs_alone(rank, tmp_path):
    saved, document = tmp_path / "figures.json", tmp_path / "quality.md"
    codecs = f"{page.START}\nCodecs\n{page.END}\n"
    document.write_text(old := f"{codecs}{page.LOCAL_STEPS_START}\nOld\n{page.END}\nAfter\n")
    methods = {
        "exact": local_steps.METHODS["exact"],
        "dense": local_steps.Method("none", {"every": 2}),
        "timid": local_steps.Method("none", {"every": 2, "outer_lr": 0.1}),
    }

    def run(*arguments):
        with (
            mock.patch("sys.argv", ["quality", f"--json={saved}", "--seeds=0", *arguments]),
            mock.patch.multiple(command, PAGE=document, STEPS=3),
            mock.patch.multiple(training, HELD_OUT_ROWS=16, ROWS_PER_RANK=2),
            mock.patch.dict(local_steps.METHODS, methods, clear=True),
        ):
            command.main()

    run("--local-steps", "dense")
    assert document.read_text() == old
    run("--resume", "--local-steps")
    exact, dense, timid = (row["0"] for row in json.loads(saved.read_text())["methods"].values())
    assert max(exact, dense) < timid and max(exact, dense) < 6.9
    text = document.read_text()
    assert text.startswith(codecs) and text.endswith("After\n") and "Old" not in text
    assert f"| `dense` | `none` | `every=2` | 16.00 | {dense - exact:+.4f} | 1 |" in text
