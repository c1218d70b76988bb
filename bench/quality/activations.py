"""How far a Llama's predictions move when it is split over two ranks, with a codec between them."""

import functools
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedModel

from .ranks import Ranks

sys.path.append(str(Path(__file__).parents[2] / "examples" / "pytorch"))
from diloco_distilgpt2 import load_rows  # noqa: E402

MODEL, TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 512


class RowParallel(nn.Module):
    """A linear layer without bias, of whose inputs rank 0 has the first `cut` and rank 1 the rest."""

    def __init__(self, whole: nn.Linear, cut: int, add: Callable[[list[torch.Tensor]], torch.Tensor]) -> None:
        super().__init__()
        self.weight, self.cut, self.add = whole.weight, cut, add

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shards = slice(self.cut), slice(self.cut, None)
        return self.add([x[..., shard] @ self.weight[:, shard].T for shard in shards])


class SplitModel:
    """Has both splits: within every layer, as in tensor parallelism, and after the middle layer."""

    def __init__(self, model: PreTrainedModel, tokens: torch.Tensor) -> None:
        self.model, self.tokens, self.ranks = model, tokens, Ranks(2)
        self.exact = self._predict()
        layers, groups = model.model.layers, model.config.num_key_value_heads
        for layer in layers:
            attention, mlp = layer.self_attn, layer.mlp
            # Heads that share their keys and values stay on one rank.
            cut = attention.o_proj.in_features // groups * ((groups + 1) // 2)
            attention.o_proj = RowParallel(attention.o_proj, cut, self._add)
            mlp.down_proj = RowParallel(mlp.down_proj, mlp.down_proj.in_features // 2, self._add)
        layers[len(layers) // 2 - 1].register_forward_hook(lambda _, __, output: self._pass_on(output))

    def _add(self, terms: list[torch.Tensor]) -> torch.Tensor:
        width = terms[0].shape[-1]
        return self.ranks.allreduce(terms, "sum", codec=self.sum_codec, algorithm="gather", token_width=width)

    def _pass_on(self, hidden: torch.Tensor) -> torch.Tensor:
        return self.ranks.send(hidden, codec=self.stage_codec, token_width=hidden.shape[-1])

    @torch.no_grad()
    def _predict(self, sum_codec: str = "none", stage_codec: str = "none") -> torch.Tensor:
        """Each position's log-probabilities."""
        self.sum_codec, self.stage_codec = sum_codec, stage_codec
        return self.model(self.tokens[None], use_cache=False).logits[0].double().log_softmax(1)

    def _kl(self, got: torch.Tensor) -> float:
        return nn.functional.kl_div(got, self.exact, reduction="batchmean", log_target=True).item()

    def compare(self, codec: str) -> dict[str, float]:
        """Mean KL divergences from the whole model, and the share of likeliest tokens that changed."""
        summed = self._predict(sum_codec=codec)
        return {
            "kl": self._kl(summed),
            "changed": (summed.argmax(1) != self.exact.argmax(1)).double().mean().item(),
            "pipeline_kl": self._kl(self._predict(stage_codec=codec)),
        }


@functools.cache
def smollm2() -> SplitModel:
    tokens = load_rows(AutoTokenizer.from_pretrained(MODEL), TOKENS)[0]
    return SplitModel(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), tokens)
