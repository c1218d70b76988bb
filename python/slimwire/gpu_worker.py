"""The decode worker for CUDA tensors."""

from __future__ import annotations

import ctypes
import dataclasses
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _gpu_memory
from ._abi import core
from ._base_worker import BaseWorker, WorkerOptions
from ._buffer import Buffer, as_numpy, is_tensor
from ._ffi import checked
from ._refusal import collective
from .comm import Comm
from .errors import ArgumentError
from .sampling import Sampling, Settings, pack_drafts, pack_settings, with_reason

if TYPE_CHECKING:
    from typing_extensions import Unpack


class GpuSettings:
    """Sampling settings at a fixed place on the GPU, which a CUDA graph can read. `GpuWorker.upload()` makes them.

    A `history` or an `allowed` that is a contiguous int32 tensor on the GPU is read in place, each time that the
    kernels run. All else is copied.
    """

    def __init__(self, worker: GpuWorker, rows: int, max_top_k: int | None) -> None:
        self._worker, self._rows, self._max_top_k = worker, rows, max_top_k
        size = rows * ctypes.sizeof(_abi.Sampling)
        self._table = Buffer(_gpu_memory.empty((size,), "uint8", worker._device))

    def update(self, settings: Sampling | Sequence[Sampling]) -> None:
        """Enqueues new settings for the same number of rows, on the current stream and outside any capture.

        Rows without a seed get fresh noise here, not in each replay. So where logits are sharded, all ranks
        call it equally often.
        """
        self._worker._draws += 1
        self._write(settings)

    def _write(self, settings: Sampling | Sequence[Sampling]) -> None:
        worker, vocab = self._worker, self._worker._options.vocab
        self._is_shared = isinstance(settings, Sampling)
        split = [_split(row, vocab) for row in ([settings] if isinstance(settings, Sampling) else settings)]
        on_host = split[0][0] if self._is_shared else [row for row, _ in split]
        packed = pack_settings(on_host, self._rows, vocab, worker._fresh_seeds(), on_gpu=True)
        self._arrays = _move_arrays(packed, worker._device), split
        for row, (_, on_gpu) in zip(packed, split * self._rows if self._is_shared else split, strict=True):
            for name, buffer in on_gpu.items():
                setattr(row, name, buffer.pointer)
            if "history" in on_gpu:
                row.history_count = on_gpu["history"].count
        _gpu_memory.write(self._table.array, np.frombuffer(packed, np.uint8))
        self._limit = _top_k_limit(packed) if self._max_top_k is None else self._max_top_k
        if any(hasattr(source, "reason") for source in packed.sources):
            worker._refused_settings = packed


class GpuWorker(BaseWorker):
    """A `Worker` whose activations, logits and results stay on its communicator's GPU. It gives the same tokens.

    It takes up to `max_rows` rows of logits in a call, and `Worker`'s keywords. Calls are enqueued on PyTorch's
    current stream, and must not overlap on several streams. Over NCCL they do not wait for the GPU; staged
    calls, and `schedule()`, do. Results are int32 and float32 CUDA tensors. A bad row gets `NO_TOKEN`, a count
    of 0 or NaN on every rank, and `synchronize()` says why.

    If every row of a call is greedy or has a `top_k`, only each shard's candidates travel. Otherwise its logits do.

    A step over NCCL that has run once can be captured, if all its arguments are on the GPU. With no settings,
    each replay draws fresh noise. Keep the worker and the settings while a graph uses them, and delete the graph
    before the communicator is closed, as NCCL requires.

    ```python
    worker = slimwire.GpuWorker(comm, vocab, max_rows=64, shard=vocab // comm.ranks)
    settings = worker.upload(slimwire.Sampling(top_k=50), rows=len(logits))
    worker.sample(logits, settings)  # NCCL connects on first use
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        tokens = worker.sample(logits, settings)
    settings.update([slimwire.Sampling(top_k=40, seed=seed, position=step) for seed in seeds])
    graph.replay()
    ```
    """

    def __init__(self, comm: Comm, vocab: int, max_rows: int, **options: Unpack[WorkerOptions]) -> None:
        self._gpu_rows = max_rows
        super().__init__(comm, vocab, **options)
        assert comm.device is not None
        self._device = comm.device
        self._refused_settings: Any = None
        """The last settings with a row that Python could not pack. C reports that row, but only these say why."""

    def upload(
        self, settings: Sampling | Sequence[Sampling], rows: int, *, max_top_k: int | None = None
    ) -> GpuSettings:
        """Copies the settings of `rows` rows to the GPU, to be used many times or in a graph.

        A graph has room for the largest `top_k` that the settings had when it was captured, and a row that
        later needs more is a bad row. `max_top_k` sets that room instead, and 0 allows any settings.
        """
        limit = None if max_top_k is None else checked(_abi.Size, max_top_k, "max_top_k")
        uploaded = GpuSettings(self, checked(_abi.Size, rows, "rows"), limit)
        uploaded.update(settings)
        return uploaded

    @collective
    def sample(self, logits: Any = None, settings: Settings | GpuSettings = None, *, rows: int = 0) -> Any:
        """Enqueues `Worker.sample()`, and returns the tensor that gets the tokens."""
        with self._lock():
            with self._drawing(core.worker_sample, None, None, None):
                batch = _Batch(self, logits, settings, rows)
                tokens = batch.output(batch.shape, "int32")
            batch.run(core.worker_sample, tokens.pointer)
        return tokens.array

    @collective
    def verify(
        self,
        logits: Any = None,
        drafts: Any = None,
        settings: Settings | GpuSettings = None,
        *,
        probs: Any = None,
        extend_history: bool = False,
        lengths: Any = (),
    ) -> tuple[Any, Any]:
        """Enqueues `Worker.verify()`.

        Args:
            logits: This rank's shard of a row for each draft token, and of one more for each request.
            drafts: A list of tokens for each request, or one CUDA tensor of all the requests' tokens in turn.
            settings: As for `Sampler.verify()`.
            probs: As for `Sampler.verify()`. If logits are sharded, all ranks give them or none does, unless
                the settings were uploaded with `max_top_k=0`.
            extend_history: As for `Sampler.verify()`.
            lengths: Each request's number of draft tokens, if `drafts` is a tensor. If one rank holds all the
                logits, the others give only these, in host memory.

        Returns:
            A token for each row, and a count for each request. A request's first `count` rows hold its tokens,
            and its other rows `NO_TOKEN`.
        """
        with self._lock():
            with self._drawing(core.worker_verify, None, None, None, None, None):
                if drafts is None:
                    lengths = as_numpy(lengths, np.uint32, "lengths")
                    batch = _Batch(self, logits, settings, int(lengths.sum()) + lengths.size)
                    offer = _abi.Drafts(requests=lengths.size)
                else:
                    if not _is_on_gpu(drafts):
                        given = pack_drafts(drafts, None, 0, None, False).given
                        drafts, lengths = given["tokens"], given["lengths"]
                    drafts = _to_gpu(drafts, "int32", "drafts", self._device)
                    lengths = _to_gpu(lengths, "int32", "lengths", self._device)
                    batch = _Batch(self, logits, settings, drafts.count + lengths.count)
                    offer = batch.pack_drafts(drafts, lengths, probs, extend_history)
                tokens = batch.output((batch.logits.rows,), "int32")
                counts = batch.output((offer.requests,), "int32")
            batch.run(core.worker_verify, offer, tokens.pointer, counts.pointer)
        return tokens.array, counts.array

    @collective
    def logprobs(
        self,
        logits: Any = None,
        tokens: Any = None,
        settings: Settings | GpuSettings = None,
        *,
        rows: int = 0,
    ) -> Any:
        """Enqueues `Worker.logprobs()`, and returns the tensor that gets them. Whole shards of logits travel."""
        with self._lock():
            with self._drawing(core.worker_logprobs, None, None, None, None):
                batch = _Batch(self, logits, settings, rows)
                asked = None if tokens is None else _to_gpu(tokens, "int32", "tokens", self._device)
                if asked and asked.count != batch.logits.rows:
                    raise ArgumentError(f"there are {asked.count} tokens for {batch.logits.rows} rows")
                logprobs = batch.output(batch.shape, "float32")
            batch.run(core.worker_logprobs, asked and asked.pointer, logprobs.pointer)
        return logprobs.array

    @collective
    def top_logprobs(
        self, logits: Any, count: int, settings: Settings | GpuSettings = None, *, rows: int = 0
    ) -> tuple[Any, Any]:
        """Enqueues `Worker.top_logprobs()`, and returns the tensors of the tokens and their log-probabilities."""
        with self._lock():
            with self._drawing(core.worker_top_logprobs, None, None, 0, None, None):
                batch = _Batch(self, logits, settings, rows)
                shape = (*batch.shape, min(checked(_abi.Size, count, "count"), _abi.WORKER_MAX_TOP))
                tokens, logprobs = batch.output(shape, "int32"), batch.output(shape, "float32")
            batch.run(core.worker_top_logprobs, count, tokens.pointer, logprobs.pointer)
        return tokens.array, logprobs.array

    def synchronize(self) -> None:
        """Waits for the current stream, within the communicator's timeout. It is not collective.

        Raises:
            ArgumentError: For the first call or replay since the last time that had a bad row, or that a rank
                refused. The worker stays usable.
            MismatchError: Likewise, if the ranks' settings or drafts differed.
        """
        with self._lock():
            try:
                core.worker_synchronize(self._handle)
            except ArgumentError as error:
                raise ArgumentError(with_reason(error, self._refused_settings)) from None

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with super()._lock():
            core.worker_set_stream(self._handle, _gpu_memory.current_stream(self._device))
            yield


class _Batch:
    """One call's logits and settings, and whatever must live until it has been enqueued."""

    def __init__(self, worker: GpuWorker, logits: Any, settings: Settings | GpuSettings, rows: int) -> None:
        self._worker = worker
        self.shape: tuple[int, ...] = (rows,)
        self.logits = _abi.Logits(rows=rows)
        if logits is not None:
            self._take_logits(Buffer(logits, "logits"))
        self._settings: GpuSettings | None = None
        if isinstance(settings, GpuSettings):
            self._settings = settings
        elif settings is not None:
            self._settings = GpuSettings(worker, self.logits.rows, None)
            self._settings._write(settings)
        if self._settings and self._settings._rows != self.logits.rows:
            raise ArgumentError(f"there are {self._settings._rows} settings for {self.logits.rows} rows")
        self._limit = self._settings._limit if self._settings else 0

    def _take_logits(self, buffer: Buffer) -> None:
        options = self._worker._options
        if buffer.shape[-1:] not in ((options.shard,), (options.shard or options.vocab,)):
            raise ArgumentError(
                f"the logits have the shape {buffer.shape}, but their rows must hold {options.shard}"
            )
        if buffer.count and not buffer.on_gpu:
            raise ArgumentError("the logits are in host memory, but a GpuWorker takes them on its GPU")
        self._buffer, self.shape = buffer, buffer.shape[:-1]
        self.logits = _abi.Logits(
            data=buffer.pointer if buffer.count else None, rows=math.prod(self.shape), dtype=buffer.dtype
        )

    def pack_drafts(self, tokens: Buffer, lengths: Buffer, probs: Any, extend_history: bool) -> Any:
        if tokens.count + lengths.count != self.logits.rows:
            raise ArgumentError(
                f"{tokens.count} draft tokens and {lengths.count} lengths need {tokens.count + lengths.count} "
                f"rows of logits, but there are {self.logits.rows}"
            )
        # One history for all rows cannot hold the tokens that come between them.
        extends = bool(extend_history or (self._settings and self._settings._is_shared))
        drafts = _abi.Drafts(
            requests=lengths.count, lengths=lengths.pointer, tokens=tokens.pointer, extend_history=extends
        )
        if probs is not None:
            vocab = self._worker._options.vocab
            self._probs = _to_gpu(probs, "float32", "probs", self._worker._device)
            if self._probs.count != tokens.count * vocab:
                raise ArgumentError(
                    f"probs have the shape {self._probs.shape}, but need {tokens.count} rows of {vocab}"
                )
            drafts.probs, self._limit = self._probs.pointer, 0
        return drafts

    def output(self, shape: tuple[int, ...], dtype: str) -> Buffer:
        return Buffer(_gpu_memory.empty(shape, dtype, self._worker._device))

    def run(self, function: Any, *arguments: Any) -> None:
        handle = self._worker._handle
        core.worker_set_top_k_limit(handle, self._limit)
        function(handle, self.logits, self._settings._table.pointer if self._settings else None, *arguments)


def _is_on_gpu(value: Any) -> bool:
    return bool(value.is_cuda) if is_tensor(value) else hasattr(value, "__cuda_array_interface__")


def _to_gpu(value: Any, dtype: str, name: str, device: int) -> Buffer:
    if not _is_on_gpu(value):
        values = as_numpy(value, dtype, name)
        value = _gpu_memory.empty(values.shape, dtype, device)
        _gpu_memory.write(value, values)
    elif is_tensor(value) and dtype == "int32" and str(value.dtype) == "torch.int64":
        # A number that does not fit must stay a bad token.
        value = value.clamp(-1, np.iinfo(np.int32).max).int()
    elif is_tensor(value) and dtype == "float32" and value.is_floating_point():
        value = value.float()
    buffer = Buffer(value, name)
    if buffer.type_name != dtype:
        raise TypeError(f"{name} must hold {dtype} on the GPU, not {buffer.type_name}")
    return buffer


def _split(row: Sampling, vocab: int) -> tuple[Sampling, dict[str, Buffer]]:
    """The settings without the arrays that kernels can read where they lie, and those arrays."""
    arrays = {name: getattr(row, name, None) for name in ("history", "allowed")}
    buffers = {
        name: Buffer(array, name, any_type=True) for name, array in arrays.items() if _is_on_gpu(array)
    }
    in_place = {
        name: buffer
        for name, buffer in buffers.items()
        if buffer.type_name == "int32" and (name == "history" or buffer.count == math.ceil(vocab / 32))
    }
    blanks: dict[str, Any] = dict.fromkeys(in_place)
    return dataclasses.replace(row, **blanks) if blanks else row, in_place


def _move_arrays(packed: Any, device: int) -> Buffer | None:
    """Copies the arrays of packed settings to the GPU in one piece, and points the settings there."""
    fields = [
        (row, name, value)
        for row, source in zip(packed, packed.sources, strict=True)
        for name, value in source.given.items()
        if isinstance(value, np.ndarray)
    ]
    if not fields:
        return None
    pieces: list[NDArray[np.uint8]] = []
    offsets: dict[int, int] = {}
    size = 0
    for *_, value in fields:
        if id(value) not in offsets:
            offsets[id(value)] = size
            pieces.append(np.pad(value.reshape(-1).view(np.uint8), (0, -value.nbytes % 4)))
            size += pieces[-1].size
    moved = _to_gpu(np.concatenate(pieces), "uint8", "the settings", device)
    for row, name, value in fields:
        setattr(row, name, moved.pointer + offsets[id(value)])
    return moved


def _top_k_limit(packed: Any) -> int:
    """The least limit that covers all rows, or 0 if one needs every logit. Bad rows fail under any limit."""
    top_ks = [
        row.top_k
        for row, source in zip(packed, packed.sources, strict=True)
        if row.temperature > np.float32(1e-5) and row.top_k >= 0 and not hasattr(source, "reason")
    ]
    return 0 if 0 in top_ks else max(top_ks, default=1)
