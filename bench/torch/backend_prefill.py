"""Times SmolLM2's prefill in fp32, split by transformers' tp_plan="auto" over the back end "slimwire".

The baseline is the same model under the codec "none", where the back end hands every call to Gloo.
"""

import copy
import functools
from pydoc_data.topics import topics

import harness
import torch
import torch.distributed as dist
from transformers import AutoTokenizer, LlamaForCausalLM, logging
from transformers.distributed import DistributedConfig

import slimwire.torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def split(whole: LlamaForCausalLM, ranks: int) -> LlamaForCausalLM:
    """SmolLM2 has 3 heads of keys and values. Heads of zeros, which change no output, let the ranks share them."""
    config, weights = copy.deepcopy(whole.config), whole.state_dict()
    queries_per_key = config.num_attention_heads // config.num_key_value_heads
    missing = -config.num_key_value_heads % ranks
    config.num_key_value_heads += missing
    config.num_attention_heads += missing * queries_per_key
    keys, queries = missing * config.head_dim, missing * queries_per_key * config.head_dim
    padding = {
        "q_proj": (0, 0, 0, queries),
        "k_proj": (0, 0, 0, keys),
        "v_proj": (0, 0, 0, keys),
        "o_proj": (0, queries),
    }
    for name, weight in weights.items():
        if (layer := name.split(".")[-2]) in padding:
            weights[name] = torch.nn.functional.pad(weight, padding[layer])
    return LlamaForCausalLM.from_pretrained(
        None,
        config=config,
        state_dict=weights,
        dtype=torch.float32,
        distributed_config=DistributedConfig(tp_plan="auto"),
    )


@torch.no_grad()
def prefill(model: LlamaForCausalLM, tokens: torch.Tensor, codec: str, positions: int = 1) -> torch.Tensor:
    """The logits of the last `positions`. Generating needs one."""
    with slimwire.torch.use_codec(codec):
        return model(tokens, logits_to_keep=positions).logits[0]


def kl(got: torch.Tensor, want: torch.Tensor) -> float:
    """The mean over positions, from logits."""
    got, want = (logits.double().log_softmax(1) for logits in (got, want))
    return torch.nn.functional.kl_div(got, want, reduction="batchmean", log_target=True).item()


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--codecs", nargs="+", default=["auto", "rot8"])
    parser.add_argument("--tokens", type=int, default=512)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    if min(args.tokens, args.repeats) < 1:
        parser.error("--tokens and --repeats must be above 0")

    logging.disable_progress_bar()
    dist.init_process_group("slimwire")
    # Python's language reference, under the PSF licence.
    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens = tokenizer(text, truncation=True, max_length=args.tokens, return_tensors="pt").input_ids
    whole = LlamaForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model = split(whole, dist.get_world_size())

    codecs = {"gloo": "none"} | {codec: codec for codec in args.codecs}
    calls = {name: functools.partial(prefill, model, tokens, codec) for name, codec in codecs.items()}
    seconds = harness.time_interleaved(calls, args.repeats)
    want = prefill(whole, tokens, "none", args.tokens)
    rows = [
        {
            "method": name,
            "seconds": seconds[name],
            "speedup": seconds["gloo"] / seconds[name],
            "kl": kl(prefill(model, tokens, codec, args.tokens), want),
        }
        for name, codec in codecs.items()
    ]
    harness.report("backend_prefill", args, rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
