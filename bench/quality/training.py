"""Trains a small transformer on Python source, with its gradients averaged through a codec."""

import functools
import re
import sysconfig
from collections import Counter
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import slimwire

from .ranks import Ranks

VOCAB, WIDTH, HEADS, LAYERS, CONTEXT = 1024, 128, 4, 2, 64
RANKS, ROWS_PER_RANK, HELD_OUT_ROWS = 4, 8, 512
LEARNING_RATE, WARM_UP_SHARE = 2e-3, 0.05
MASK = torch.full((CONTEXT, CONTEXT), -torch.inf, dtype=torch.bfloat16).triu(1)


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_in = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH))
        self.attention_out = nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.ReLU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attention_in(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        # In bfloat16 on a CPU, scaled_dot_product_attention takes several times as long.
        heads = (query @ key.mT * query.shape[-1] ** -0.5 + MASK).softmax(-1) @ value
        x = x + self.attention_out(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class LanguageModel(nn.Module):
    def __init__(self, bfloat16: bool) -> None:
        super().__init__()
        self.bfloat16 = bfloat16
        self.embeddings = nn.Parameter(0.02 * torch.randn(VOCAB, WIDTH))
        self.positions = nn.Parameter(0.02 * torch.randn(CONTEXT, WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(LAYERS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCAB, bias=False))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """The mean loss, in nats a token, on rows of CONTEXT + 1 tokens."""
        with torch.autocast("cpu", torch.bfloat16, enabled=self.bfloat16):
            hidden = self.blocks(functional.embedding(rows[:, :-1], self.embeddings) + self.positions)
            return functional.cross_entropy(self.head(hidden).flatten(0, 1), rows[:, 1:].flatten())


@functools.cache
def load_rows() -> tuple[torch.Tensor, torch.Tensor]:
    """Rows to train on and held-out rows, from the top-level modules of Python's standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-z]*.py"))
    texts = [re.findall(r" ?\w+| ?[^\w\s]|\s+", path.read_text("utf-8")) for path in paths]
    held_out = [word for text in texts[::10] for word in text]
    training = [word for index, text in enumerate(texts) if index % 10 for word in text]
    # Token 0 stands for every word that is not among the commonest.
    tokens = {word: token for token, (word, _) in enumerate(Counter(training).most_common(VOCAB - 1), 1)}

    def rows(words: list[str]) -> torch.Tensor:
        return torch.tensor([tokens.get(word, 0) for word in words]).unfold(0, CONTEXT + 1, CONTEXT)

    tests = rows(held_out)
    return rows(training), tests[torch.linspace(0, len(tests) - 1, HELD_OUT_ROWS).long()]


def start(seed: int, steps: int, bfloat16: bool) -> tuple[LanguageModel, torch.Tensor]:
    """The model, and the rows of each step and rank. The seed alone decides both."""
    training, _ = load_rows()
    torch.manual_seed(seed)
    return LanguageModel(bfloat16), training[torch.randint(len(training), (steps, RANKS, ROWS_PER_RANK))]


def learning_rate(step: int, steps: int) -> float:
    return LEARNING_RATE * min((step + 1) / (WARM_UP_SHARE * steps), 1 - step / steps)


@torch.no_grad()
def evaluate(model: LanguageModel) -> float:
    _, held_out = load_rows()
    return torch.stack([model(rows) for rows in held_out.split(ROWS_PER_RANK)]).mean().item()


def held_out_loss(codec: str, seed: int, steps: int, bfloat16: bool = True) -> float:
    model, batches = start(seed, steps, bfloat16)
    parameters = list(model.parameters())
    sizes = [parameter.numel() for parameter in parameters]
    optimizer = torch.optim.AdamW(parameters, LEARNING_RATE, fused=True)

    ranks, info = Ranks(RANKS), slimwire.codec_info(codec)
    feedbacks = [slimwire.Feedback(sum(sizes)) for _ in range(RANKS)] if info.needs_feedback else None
    algorithm = "gather" if info.is_sparse else "twoshot"

    def gradient(rows: torch.Tensor) -> torch.Tensor:
        return nn.utils.parameters_to_vector(torch.autograd.grad(model(rows), parameters))

    for step, batch in enumerate(batches):
        terms = [gradient(rows) for rows in batch]
        mean = ranks.allreduce(terms, "avg", feedbacks, codec=codec, algorithm=algorithm)
        for parameter, part in zip(parameters, mean.split(sizes), strict=True):
            parameter.grad = part.view_as(parameter)
        nn.utils.clip_grad_norm_(parameters, 1)
        optimizer.param_groups[0]["lr"] = learning_rate(step, steps)
        optimizer.step()
    return evaluate(model)
