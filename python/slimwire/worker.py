"""The decode worker: one rank's scheduler, sampler and activations, kept in step with the other ranks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._abi import core
from ._base_worker import BaseWorker, WorkerStats
from ._buffer import as_numpy
from ._ffi import checked
from ._refusal import collective
from .errors import ArgumentError
from .sample import NO_TOKEN, run_rows, verify_rows
from .sampling import Settings, pack_drafts, pack_logits, pack_settings

__all__ = ["Worker", "WorkerStats"]


class Worker(BaseWorker):
    """One rank of an engine that decodes across ranks, on the host. `GpuWorker` is its twin for CUDA tensors.

    Every rank gets the tokens that a `Sampler` would draw from the whole rows. Making a worker is collective,
    as are all its calls but `send()` and `recv()`. A bad row raises `RowError` on every rank, and the worker
    stays usable.

    `shard` is how many logits of a row this rank holds: by default all, and in a pipeline 0 on all ranks but
    the last. `width`, `dtype` and `codec` describe one token's activations. The scheduler adds the price of
    `sends_per_step`, `gathers_per_step` and `allreduces_per_step` to its `table`, and takes the other keywords
    as `Scheduler` does. Rank 0's `seed` is used by all; 0 means a random one.

    ```python
    worker = slimwire.Worker(comm, vocab, shard=vocab // comm.ranks, width=4096, codec="rot8")
    hidden = worker.allreduce(partial_hidden)
    tokens = worker.sample(own_logits, slimwire.Sampling(top_k=50))
    ```
    """

    @collective
    def sample(self, logits: Any = None, settings: Settings = None, *, rows: int = 0) -> NDArray[np.int32]:
        """The tokens drawn from the whole rows, of which `logits` is this rank's shard.

        A rank that holds none gives `rows`. If several hold shards, all give the same settings.
        """
        with self._lock():
            with self._drawing(core.worker_sample, None, None, None):
                batch, shape = self._open(logits, settings, rows)
            tokens = np.full(shape, NO_TOKEN, np.int32)
            return run_rows(lambda: tokens, core.worker_sample, self._handle, *batch, tokens)

    @collective
    def verify(
        self,
        logits: Any = None,
        drafts: Sequence[Any] | None = None,
        settings: Settings = None,
        *,
        probs: Any = None,
        extend_history: bool = False,
        lengths: Any = (),
    ) -> list[list[int]]:
        """As `Sampler.verify()`. If one rank holds all the logits, the others need give only `lengths`."""
        with self._lock():
            with self._drawing(core.worker_verify, None, None, None, None, None):
                if drafts is None:
                    lengths = as_numpy(lengths, np.uint32, "lengths")
                    offer, rows = _abi.Drafts(requests=lengths.size), int(lengths.sum()) + lengths.size
                else:
                    offer = pack_drafts(drafts, probs, self._options.vocab, settings, extend_history)
                    rows = sum(len(draft) + 1 for draft in drafts)
                batch, _ = self._open(logits, settings, rows)
            return verify_rows(core.worker_verify, self._handle, *batch, offer)

    @collective
    def logprobs(
        self, logits: Any = None, tokens: Any = None, settings: Settings = None, *, rows: int = 0
    ) -> NDArray[np.float32]:
        """As `Sampler.logprobs()`. If one rank holds all the logits, the others need give only `rows`."""
        with self._lock():
            with self._drawing(core.worker_logprobs, None, None, None, None):
                batch, shape = self._open(logits, settings, rows)
                logprobs = np.full(shape, np.nan, np.float32)
                tokens = None if tokens is None else as_numpy(tokens, np.int32, "tokens")
                if tokens is not None and tokens.size != logprobs.size:
                    raise ArgumentError(f"there are {tokens.size} tokens for {logprobs.size} rows")
            return run_rows(lambda: logprobs, core.worker_logprobs, self._handle, *batch, tokens, logprobs)

    @collective
    def top_logprobs(
        self, logits: Any, count: int, settings: Settings = None, *, rows: int = 0
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """As `Sampler.top_logprobs()`, for a `count` of up to 256. A rank with no logits gives None and `rows`."""
        with self._lock():
            with self._drawing(core.worker_top_logprobs, None, None, 0, None, None):
                batch, shape = self._open(logits, settings, rows)
                shape = (*shape, min(checked(_abi.Size, count, "count"), _abi.WORKER_MAX_TOP))
                result = np.full(shape, NO_TOKEN, np.int32), np.full(shape, -np.inf, np.float32)
            return run_rows(lambda: result, core.worker_top_logprobs, self._handle, *batch, count, *result)

    def _open(self, logits: Any, settings: Settings, rows: int) -> tuple[tuple[Any, Any], tuple[int, ...]]:
        vocab, shard = self._options.vocab, self._options.shard
        shape: tuple[int, ...] = (rows,)
        if logits is None:
            packed = _abi.Logits(rows=rows)
        elif shard or np.shape(logits)[-1:] != (0,):
            packed, shape = pack_logits(logits, shard or vocab)
        else:
            packed, shape = pack_logits(logits, 0)
            packed.data = None
        if settings is None:
            return (packed, None), shape
        return (packed, pack_settings(settings, packed.rows, vocab, self._fresh_seeds())), shape
