"""The decoding loop: draft, schedule, run the model, verify. Every rank runs it alike."""

import time
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import torch
from drafts import NgramDrafter
from part import Part
from transformers import DynamicCache

import slimwire

TIMED_CONTEXT = 128
"""Tokens in the cache while a step is timed. Attention takes longer with more."""


class Engine:
    """Generates with up to `max_draft` draft tokens a step, and sends activations through `codec`."""

    def __init__(self, part: Part, codec: str, max_draft: int) -> None:
        self.part, self.max_draft = part, max_draft
        self.worker = part.worker = slimwire.Worker(
            part.comm,
            part.model.config.vocab_size,
            width=part.model.config.hidden_size,
            dtype=part.model.dtype,
            codec=codec,
            table=measure_costs(part, max_draft + 1) if max_draft else None,
            # This policy finds the best length. It would bias sampling only if the drafts were random.
            policy="search",
            **part.worker_options,
        )
        # The ranks also exchange a few bytes to agree on each step's tokens.
        self.worker.add_transfer(8, collective="allgather")

    @torch.inference_mode()
    def generate(
        self, prompt: Sequence[int], count: int, sampling: slimwire.Sampling, stop: Collection[int] = ()
    ) -> Iterator[list[int]]:
        """Yields each step's tokens, until there are `count` or one is in `stop`."""
        cache, drafter = DynamicCache(), NgramDrafter(prompt)
        unseen, position, end = list(prompt), len(prompt), len(prompt) + count
        while position < end:
            # All ranks know the text, so each makes the same draft and none has to be sent.
            draft, confidences = drafter.propose(min(self.max_draft, end - position - 1))
            draft = draft[: self.schedule(confidences)]

            batch = torch.tensor(unseen + draft, device=self.part.model.device)
            logits = self.part.forward(batch, cache, rows=len(draft) + 1).cpu()
            (tokens,) = self.worker.verify(logits, [draft], replace(sampling, position=position))

            for index, token in enumerate(tokens):
                if token in stop:
                    yield tokens[: index + 1]
                    return
            yield tokens
            rejected = len(draft) + 1 - len(tokens)
            cache.crop(-rejected)
            drafter.extend(tokens)
            unseen, position = tokens[-1:], position + len(tokens)

    def schedule(self, confidences: list[float]) -> int:
        """How many tokens of a draft are worth the time that they add to the step."""
        # All ranks have the same table and confidences, so they agree without a trip over the link.
        return int(self.worker.schedule_locally([confidences])[0]) if confidences else 0


@torch.inference_mode()
def measure_costs(part: Part, max_batch_tokens: int) -> slimwire.CostTable:
    """Times a step's computation at several sizes. All ranks get the same table, without the link's time."""
    part.worker, cache, device = None, DynamicCache(), part.model.device
    part.forward(torch.zeros(TIMED_CONTEXT, dtype=torch.long, device=device), cache, rows=1)

    def time_step(size: int) -> float:
        start = time.perf_counter()
        logits = part.forward(torch.zeros(size, dtype=torch.long, device=device), cache, rows=size)
        logits.sum().item()  # Waits for a GPU to finish.
        seconds = torch.tensor(time.perf_counter() - start)
        cache.crop(-size)
        return part.comm.allreduce(seconds, part.time_op).item()

    return slimwire.CostTable.measure(
        time_step, max_batch_tokens=max_batch_tokens, kind="curve", repeats=3, own_clock=True
    )
