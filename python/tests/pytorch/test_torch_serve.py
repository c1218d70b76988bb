"""The serving examples, held to single-process transformers. By default on small random models."""

import json
import re
import sys
from pathlib import Path
from unittest import mock

import pytest
import tokenizers
import torch
import torch.distributed as dist
from torch_ranks import FAST, SLOW, on_ranks, run_script
from transformers import (
    AutoTokenizer,
    DynamicCache,
    GPT2Config,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

import slimwire
import slimwire.torch

ROOT = Path(__file__).parents[3]
sys.path += [str(ROOT / "examples/serve"), str(ROOT / "bench/torch")]

import generate  # noqa: E402
import job  # noqa: E402
import kv_handoff  # noqa: E402
import serve  # noqa: E402
from drafts import NgramDrafter  # noqa: E402
from engine import Engine  # noqa: E402

VOCAB, WIDTH, LAYERS = 23, 192, 3
PROMPT = [3, 7, 11, 5, 3, 7, 20, 9, 14]
GREEDY = slimwire.Sampling(temperature=0)
SPLITS = pytest.mark.parametrize("split", generate.PARTS)


def llama(**changes):
    """Its heads, neurons, layers and vocabulary do not divide by two. So few tokens soon repeat."""
    torch.manual_seed(0)
    shape = dict(
        num_hidden_layers=LAYERS, num_attention_heads=6, num_key_value_heads=3, intermediate_size=101
    )
    options = dict(vocab_size=VOCAB, hidden_size=WIDTH, initializer_range=0.06, eos_token_id=None)
    model = LlamaForCausalLM(LlamaConfig(**shape | options | changes)).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias") or "norm" in name:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def greedy(model, prompt, count):
    tokens = torch.tensor([prompt])
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), max_new_tokens=count, do_sample=False
    )
    return output[0, len(prompt) :].tolist()


def engine_of(model, comm, split, codec="none", max_draft=4, table=None):
    """A measured table would make the drafts' lengths depend on this machine's load."""
    with mock.patch("engine.measure_costs", return_value=table or slimwire.CostTable.placeholder(5)):
        return Engine(generate.PARTS[split](model, comm), codec, max_draft)


def joined(steps):
    return [token for step in steps for token in step]


def words(tokens):
    return " ".join(f"w{token}" for token in tokens)


def save(model, folder):
    """With a tokenizer in which the word "w5" is token 5."""
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(VOCAB)}, "w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    if dist.get_rank() == 0:
        PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    model.save_pretrained(folder)
    dist.barrier()
    return folder


@pytest.mark.parametrize(
    ("text", "most", "want"),
    [
        pytest.param([1, 2, 3], 4, [], id="nothing repeats"),
        pytest.param([1, 2, 3, 4, 1], 2, [2, 3], id="a quotation"),
        pytest.param([1, 2, 7, 9, 2, 8, 1, 2], 1, [7], id="the longest match wins"),
        pytest.param([2, 7, 2, 8, 2], 1, [8], id="then the latest"),
        pytest.param([5, 6, 5], 5, [6, 5, 6, 5, 6], id="a loop goes on"),
        pytest.param([5, 5], 0, [], id="no room"),
    ],
)
def test_a_draft_continues_an_earlier_passage(text, most, want):
    tokens, confidences = NgramDrafter(text).propose(most)
    assert tokens == want and len(confidences) == len(want)


def test_confidences_follow_how_often_guesses_are_right():
    def confidence_after(follower):
        # Each pair starts with a token that matches alone, since the one before it is new there.
        drafter = NgramDrafter([token for n in range(41) for token in (n, 100 + n, -1)])
        drafter.extend([token for n in range(40) for token in (200 + n, n, follower(n))] + [40])
        (token,), (confidence,) = drafter.propose(1)
        assert token == 140
        return confidence

    assert confidence_after(lambda n: 100 + n) > 0.9
    assert confidence_after(lambda n: 100 + n if n % 2 else 300 + n) == pytest.approx(0.5, abs=0.05)
    assert confidence_after(lambda n: 300 + n) < 0.05


def check_greedy_text(split, **changes):
    want = greedy(llama(**changes), PROMPT, 30)
    engine = engine_of(llama(**changes), slimwire.torch.connect(profile=SLOW), split)
    steps = list(engine.generate(PROMPT, 30, GREEDY))
    assert joined(steps) == want and len(steps) < 30


@SPLITS
@on_ranks(2)
def test_two_ranks_write_what_one_process_writes(rank, split):
    check_greedy_text(split, attention_bias=True, mlp_bias=True, head_dim=16)


@SPLITS
@on_ranks(3)
def test_three_ranks_write_what_one_process_writes(rank, split):
    check_greedy_text(split, tie_word_embeddings=True)


@SPLITS
@on_ranks(2)
def test_an_answer_ends_at_its_count_or_its_stop_even_within_a_draft(rank, split):
    engine = engine_of(llama(), slimwire.torch.connect(profile=SLOW), split)
    prompt = PROMPT + greedy(llama(), PROMPT, 60)
    want = greedy(llama(), prompt, 6)
    assert len(next(engine.generate(prompt, 6, GREEDY))) > 2
    for count, token in enumerate(want, 1):
        assert joined(engine.generate(prompt, count, GREEDY)) == want[:count]
        assert joined(engine.generate(prompt, 6, GREEDY, stop=[token])) == want[: want.index(token) + 1]


@SPLITS
@on_ranks(2)
def test_drafts_and_splits_do_not_change_sampled_text(rank, split):
    model, sampler, want = llama(), slimwire.Sampler(VOCAB), list(PROMPT)
    settings = dict(temperature=0.7, top_k=5, seed=5)
    while len(want) < len(PROMPT) + 40:
        logits = model(torch.tensor([want])).logits[0, -1].detach()
        want.append(int(sampler.sample(logits, slimwire.Sampling(**settings, position=len(want)))))
    engine = engine_of(model, slimwire.torch.connect(profile=SLOW), split)
    steps = list(engine.generate(PROMPT, 40, slimwire.Sampling(**settings)))
    assert PROMPT + joined(steps) == want and len(steps) < 40


@SPLITS
@on_ranks(2)
def test_a_codec_shrinks_the_activations_and_keeps_the_logits_close(rank, split):
    want = llama()(torch.tensor([PROMPT])).logits[0].detach()
    engine = engine_of(llama(), slimwire.torch.connect(profile=SLOW), split, "rot8")
    with torch.inference_mode():
        got = engine.part.forward(torch.tensor(PROMPT), DynamicCache(), len(PROMPT))
    if rank == 1:
        want = want[:, -got.shape[1] :]
        assert 1e-4 < (got - want).norm() / want.norm() < 0.03
    else:
        values = len(PROMPT) * WIDTH * {"pipeline": 1, "tensor": 2 * LAYERS}[split]
        assert values < engine.worker.stats.activation_bytes < 1.2 * values


@SPLITS
@on_ranks(2)
def test_a_long_link_lengthens_drafts_and_scheduling_does_not_cross_it(rank, split):
    table = slimwire.CostTable.floor({size: 1000 / size for size in range(1, 6)})
    link = slimwire.Link(1e9, latency=0.02)
    far = slimwire.Profile({"intra_node": link, "inter_node": link})
    for profile, length in (FAST, 0), (far, 4):
        engine = engine_of(llama(), slimwire.torch.connect(profile=profile), split, table=table)
        exchanges = engine.worker.stats.exchanges
        assert engine.schedule([0.7] * 4) == engine.worker.forecast.budget == length
        assert engine.worker.stats.exchanges == exchanges
        assert engine.worker.schedule([[0.7] * 4]) == [length]


@on_ranks(2)
def test_too_few_heads_are_refused(rank):
    with pytest.raises(ValueError, match="2 ranks cannot share the model's 1 key-value heads"):
        engine_of(llama(num_key_value_heads=1), slimwire.torch.connect(profile=SLOW), "tensor")


@on_ranks(1)
def test_bad_options_are_refused_before_the_ranks_meet(rank, tmp_path):
    small = save(llama(max_position_embeddings=16), tmp_path / "small")
    GPT2Config().save_pretrained(tmp_path / "other")
    for arguments, message in [
        ([small, "w1 w2", "--tokens=15"], "from 1 to the 14 that"),
        ([small, "w1 w2", "--tokens=0"], "--tokens is 0"),
        ([small, ""], "the prompt is empty"),
        ([tmp_path / "other"], 'of type "gpt2"'),
    ]:
        with pytest.raises(SystemExit, match=message):
            run_script(generate, "--model", *arguments)


def check_programs(rank, model, prompt, count, want):
    options = "--model", model, "--codec=none", "--tokens", count, prompt
    for split in generate.PARTS:
        output = run_script(generate, "--split", split, *options)
        assert re.fullmatch(re.escape(want) + r"\n\d+ tokens in \d+ steps, .*\n" if rank == 0 else "", output)
    output = run_script(kv_handoff, *options)
    assert rank == kv_handoff.PREFILL_RANK or output == want + "\n"


@on_ranks(2)
def test_the_programs_print_the_text_of_one_process(rank, tmp_path):
    model = llama()
    model.generation_config.eos_token_id = [0, greedy(model, PROMPT, 8)[-1]]
    check_programs(rank, save(model, tmp_path), words(PROMPT), 20, words(greedy(model, PROMPT, 20)))


@on_ranks(2)
def test_the_cache_is_handed_over_compressed(rank, tmp_path):
    model = llama(head_dim=64)
    output = run_script(kv_handoff, "--model", save(model, tmp_path), "--tokens=4", words(PROMPT))
    if rank == kv_handoff.PREFILL_RANK:
        whole, sent = map(int, re.findall(r"\d+", output))
        assert whole == LAYERS * 2 * 3 * len(PROMPT) * 64 * 4
        assert sent == pytest.approx(whole * 8.25 / 32, rel=0.02)
    else:
        assert output == words(greedy(model, PROMPT, 4)) + "\n"


@on_ranks(2)
def test_a_prompt_of_one_token_is_handed_over(rank, tmp_path):
    output = run_script(kv_handoff, "--model", save(llama(), tmp_path), "--codec=none", "--tokens=4", "w3")
    assert rank == kv_handoff.PREFILL_RANK or output == words(greedy(llama(), [3], 4)) + "\n"


@on_ranks(2)
def test_the_benchmark_compares_the_same_answers(rank, tmp_path):
    options = "--model", save(llama(), tmp_path), "--codec=none", "--tokens=6", "--rounds=1"
    run_script(serve, *options, "--json", tmp_path / "rows.json")
    if rank == 0:
        rows = json.loads((tmp_path / "rows.json").read_text())["rows"]
        assert [(row["tokens"], row["same_text"]) for row in rows] == [(6, True)] * 6
        assert [row["steps"] for row in rows if row["drafts"] == "none"] == [6, 6]


@pytest.mark.slow
@on_ranks(2)
def test_smollm2_writes_what_one_process_writes(rank):
    tokenizer, text = AutoTokenizer.from_pretrained(job.MODEL), serve.PROMPTS["quoting"]
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
    want = greedy(LlamaForCausalLM.from_pretrained(job.MODEL, dtype="float32"), prompt.input_ids, 40)
    check_programs(rank, job.MODEL, text, 40, tokenizer.decode(want, skip_special_tokens=True))
