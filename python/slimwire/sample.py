"""Token sampling, speculative verification and multi-codebook stepping."""

from __future__ import annotations

import ctypes
import itertools
import secrets
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._abi import core
from ._buffer import as_numpy, is_tensor
from ._ffi import Handle, checked
from ._gpu_sampler import GpuSampler
from .errors import ArgumentError, RowError
from .sampling import MT19937, Settings, pack_drafts, pack_logits, pack_settings, with_reason

NO_TOKEN = -1
"""Stands where a row has no token."""

Result = TypeVar("Result")


class Sampler:
    """Takes logits of any shape that ends in `vocab`, and gives NumPy arrays with their leading dimensions.

    A row with bad settings, a NaN or +inf logit, or nothing allowed raises RowError, which names the row and
    holds the results of the others. CUDA tensors are read on their GPU, and the call waits for its result.
    Only `probs()`, and `top_logprobs()` of more than 1,024 tokens, copy them to the host. Reading on a GPU
    needs torch, for pinned memory, even if the logits are another library's.

    ```python
    sampler = slimwire.Sampler(vocab=1024)
    settings = slimwire.Sampling(temperature=0.8, top_p=0.95, seed=7, position=0)
    tokens = sampler.sample(logits, settings)                   # one for each row
    accepted = sampler.verify(logits[:3], [[17, 4]], settings)  # a list of tokens for each request
    ```
    """

    def __init__(self, vocab: int) -> None:
        self._handle = Handle("sampler", core.sampler_destroy, core.sampler_create, vocab)
        self._vocab = int(vocab)
        self._gpu = GpuSampler(self._vocab)

    @property
    def vocab(self) -> int:
        return self._vocab

    def sample(self, logits: Any, settings: Settings = None) -> NDArray[np.int32]:
        """Draws one token for each row."""
        batch, shape = self._open(logits, settings, stay_on_gpu=not _needs_host(logits, settings))
        tokens = np.full(shape, NO_TOKEN, np.int32)
        function = self._gpu.sample if batch[1].buffer.on_gpu else core.sample
        return run_rows(lambda: tokens, function, *batch, tokens)

    def probs(self, logits: Any, settings: Settings = None) -> NDArray[np.float32]:
        """The distributions that `sample()` draws from."""
        batch, shape = self._open(logits, settings)
        probs = np.zeros((*shape, self._vocab), np.float32)
        return run_rows(lambda: probs, core.sample_probs, *batch, probs)

    def logprobs(self, logits: Any, tokens: Any, settings: Settings = None) -> NDArray[np.float32]:
        """The natural logarithm of the probability of each row's token."""
        batch, shape = self._open(logits, settings, stay_on_gpu=not _needs_host(logits, settings))
        tokens, logprobs = as_numpy(tokens, np.int32, "tokens"), np.full(shape, np.nan, np.float32)
        if tokens.size != logprobs.size:
            raise ArgumentError(f"there are {tokens.size} tokens for {logprobs.size} rows")
        function = self._gpu.logprobs if batch[1].buffer.on_gpu else core.logprobs
        return run_rows(lambda: logprobs, function, *batch, tokens, logprobs)

    def top_logprobs(
        self, logits: Any, count: int, settings: Settings = None
    ) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """Each row's `count` likeliest tokens, in descending order, and their log-probabilities."""
        count = checked(_abi.Size, count, "count")
        stay_on_gpu = count <= _abi.CUDA_MAX_TOP_LOGPROBS and not _needs_host(logits, settings)
        batch, shape = self._open(logits, settings, stay_on_gpu=stay_on_gpu)
        shape = (*shape, count)
        result = np.full(shape, NO_TOKEN, np.int32), np.full(shape, -np.inf, np.float32)
        function = self._gpu.top_logprobs if batch[1].buffer.on_gpu else core.top_logprobs
        return run_rows(lambda: result, function, *batch, count, *result)

    def verify(
        self,
        logits: Any,
        drafts: Sequence[Any],
        settings: Settings = None,
        *,
        probs: Any = None,
        extend_history: bool = False,
    ) -> list[list[int]]:
        """For each request, the accepted prefix of its draft and one more token, as `sample()` would draw them.

        A request has a row of logits for each draft token, and one for the token after them. `probs` has a
        row for each draft token, as `probs()` gives it, unless the drafts are deterministic.

        With one `Sampling`, or with `extend_history`, a history ends before the draft, and a row's penalties
        also count the draft tokens before it. Otherwise each row's history should hold those itself.
        """
        batch, _ = self._open(logits, settings, stay_on_gpu=not _needs_host(logits, settings))
        function = self._gpu.verify if batch[1].buffer.on_gpu else core.verify
        packed = pack_drafts(drafts, probs, self._vocab, settings, extend_history, batch[1].buffer)
        return verify_rows(function, *batch, packed)

    def _open(
        self, logits: Any, settings: Settings, step: int = 1, stay_on_gpu: bool = False
    ) -> tuple[tuple[Any, Any, Any], tuple[int, ...]]:
        rows, shape = pack_logits(logits, self._vocab, stay_on_gpu)
        packed = pack_settings(
            settings, rows.rows, self._vocab, lambda: secrets.randbits(64), step, rows.buffer.on_gpu
        )
        return (self._handle, rows, packed), shape


class Codebooks:
    """One stream of a model that emits `count` codes a step, with codebook c delayed by c steps."""

    def __init__(
        self, count: int, vocab: int, *, begin_code: int = 1024, end_code: int = 1025, stop_code: int = -1
    ) -> None:
        options = _abi.CodebookOptions(begin_code=begin_code, end_code=end_code, stop_code=stop_code)
        self._handle = Handle("stream", core.codebooks_destroy, core.codebooks_create, count, options)
        self._count = int(count)
        self._sampler = Sampler(vocab)
        self._done = np.zeros(1, np.intc)

    def step(self, logits: Any, settings: Settings = None) -> NDArray[np.int32]:
        """Samples a row for each codebook. After the step that sets `done`, it gives stop codes.

        At step t, codebook c is drawn at the settings' position plus t * count + c.
        """
        batch, shape = self._sampler._open(logits, settings, step=0)
        codes = np.zeros(shape, np.int32)
        try:
            with self._handle.lock:
                core.codebooks_step(self._handle, *batch, codes, self._done)
        except ArgumentError as error:
            raise ArgumentError(with_reason(error, batch[2])) from None
        return codes

    @property
    def done(self) -> bool:
        return bool(self._done[0])

    @property
    def steps(self) -> int:
        return int(core.codebooks_step_count(self._handle))

    @property
    def last(self) -> NDArray[np.int32]:
        """The codes of the last step that did not end the stream, or zeros."""
        return np.array((ctypes.c_int32 * self._count).from_address(core.codebooks_last(self._handle)))


def _needs_host(logits: Any, settings: Settings) -> bool:
    """Generators run on the CPU, and only torch tensors can be copied there."""
    rows = settings if isinstance(settings, Sequence) else [settings]
    return is_tensor(logits) and any(isinstance(getattr(row, "generator", None), MT19937) for row in rows)


def run_rows(
    result: Callable[[], Result], function: Any, handle: Handle, logits: Any, settings: Any, *arguments: Any
) -> Result:
    try:
        with handle.lock:
            function(handle, logits, settings, *arguments)
    except ArgumentError as error:
        partial = RowError(with_reason(error, settings))
        partial.result = result()
        raise partial from None
    return result()


def verify_rows(function: Any, handle: Handle, logits: Any, settings: Any, drafts: Any) -> list[list[int]]:
    tokens, counts = np.full(logits.rows, NO_TOKEN, np.int32), np.zeros(drafts.requests, np.int32)

    def split() -> list[list[int]]:
        drawn = iter(tokens[tokens != NO_TOKEN].tolist())
        return [list(itertools.islice(drawn, count)) for count in counts.tolist()]

    return run_rows(split, function, handle, logits, settings, drafts, tokens, counts)
