"""The decode worker: one rank's scheduler, sampler and activations, kept in step with the other ranks."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from ._abi import core
from ._buffer import Array, Buffer, as_numpy, dtype_code
from ._comm_handle import in_step
from ._ffi import Handle
from ._refusal import collective
from .comm import Comm
from .cost import CostTable
from .errors import ArgumentError, Error
from .report import QueryOptions, query
from .sample import NO_TOKEN, run_rows, verify_rows
from .sampling import Settings, pack_drafts, pack_logits, pack_settings
from .sched import Forecast, SchedulerOptions, pack_confidences, scheduler_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class WorkerStats:
    """What this rank has sent."""

    activation_bytes: int
    decision_bytes: int
    """Lengths, candidates, logits and tokens."""
    exchanges: int


class Worker:
    """Making one, `schedule()`, `sample()`, `verify()`, `allgather()` and `allreduce()` are collective.

    `shard` is how many logits of a row this rank holds: by default all, and in a pipeline 0 on all ranks but
    the last. `width`, `dtype` and `codec` describe one token's activations. The scheduler adds the price of
    `sends_per_step`, `gathers_per_step` and `allreduces_per_step` to its table. Rank 0's `seed` is used by all;
    0 means a random one.
    """

    def __init__(
        self,
        comm: Comm,
        vocab: int,
        *,
        shard: int | None = None,
        seed: int = 0,
        table: CostTable | None = None,
        width: int = 0,
        dtype: Any = "float32",
        codec: str | None = None,
        sends_per_step: int = 0,
        gathers_per_step: int = 0,
        allreduces_per_step: int = 0,
        **scheduler: Unpack[SchedulerOptions],
    ) -> None:
        self._comm, self._comm_handle = comm, comm._handle
        with self._lock(), _joining(core.worker_create, comm._handle, None, None):
            self._options = _abi.WorkerOptions(
                vocab=vocab,
                shard=vocab if shard is None else shard,
                seed=seed,
                scheduler=scheduler_options(table, **scheduler),
                width=width,
                codec=codec,
                dtype=dtype_code(dtype),
                sends_per_step=sends_per_step,
                gathers_per_step=gathers_per_step,
                allreduces_per_step=allreduces_per_step,
            )
        with self._lock():
            self._handle = Handle(
                "worker", core.worker_destroy, core.worker_create, comm._handle, self._options
            )
        self._forecast = _abi.Forecast()
        self._draws = 0

    @property
    def seed(self) -> int:
        """The seed that all ranks share. Given to the constructor, it repeats the run."""
        return int(core.worker_seed(self._handle))

    def sequence_seed(self, sequence: int) -> int:
        """A seed for a sequence that came without one. It is the same on every rank."""
        return int(core.worker_sequence_seed(self._handle, sequence))

    @property
    def forecast(self) -> Forecast:
        """That of the last `schedule()`."""
        return _convert.read(Forecast, self._forecast)

    @property
    def stats(self) -> WorkerStats:
        stats = _abi.WorkerStats()
        core.worker_get_stats(self._handle, stats)
        return _convert.read(WorkerStats, stats)

    def add_transfer(self, count: int, *, times: int = 1, **options: Unpack[QueryOptions]) -> None:
        """As `Scheduler.add_transfer()`, on the communicator's links."""
        with self._lock():
            nodes = options.setdefault("nodes", self._comm.nodes)
            options.setdefault("ranks_per_node", math.ceil(self._comm.ranks / max(nodes, 1)))
            scheduler, profile = core.worker_scheduler(self._handle), self._comm.profile
            core.scheduler_add_transfer(scheduler, profile._handle, query(count, **options), times)

    @collective
    def schedule(self, confidences: Any = None, *, requests: int = 0) -> NDArray[np.int32]:
        """The lengths that the first rank with confidences chooses. A rank that has none gives `requests`."""
        with self._lock():
            with _joining(core.worker_schedule, self._handle, None, None, None):
                offer = (
                    _abi.Confidences(requests=requests)
                    if confidences is None
                    else pack_confidences(confidences)
                )
                lengths = np.zeros(offer.requests, np.int32)
            core.worker_schedule(self._handle, offer, lengths, self._forecast)
        return lengths

    @collective
    def sample(self, logits: Any = None, settings: Settings = None, *, rows: int = 0) -> NDArray[np.int32]:
        """The tokens drawn from the whole rows, of which `logits` is this rank's shard.

        A rank that holds none gives `rows`. If several hold shards, all give the same settings.
        """
        with self._lock():
            with _joining(core.worker_sample, self._handle, None, None, None):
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
            with _joining(core.worker_verify, self._handle, None, None, None, None, None):
                if drafts is None:
                    lengths = as_numpy(lengths, np.uint32, "lengths")
                    offer, rows = _abi.Drafts(requests=lengths.size), int(lengths.sum()) + lengths.size
                else:
                    offer = pack_drafts(drafts, probs, self._options.vocab, settings, extend_history)
                    rows = sum(len(draft) + 1 for draft in drafts)
                batch, _ = self._open(logits, settings, rows)
            return verify_rows(core.worker_verify, self._handle, *batch, offer)

    @in_step
    def send(self, activations: Any, peer: int) -> None:
        """Sends whole tokens, of `width` values each, through the worker's codec."""
        buffer = Buffer(activations, "activations")
        with self._lock():
            core.worker_send(self._handle, buffer.pointer, self._tokens(buffer), peer)

    @in_step
    def recv(self, out: Array, peer: int) -> Array:
        buffer = Buffer(out, "out", write=True)
        with self._lock():
            core.worker_recv(self._handle, buffer.pointer, self._tokens(buffer), peer)
        buffer.finish()
        return out

    @collective
    def allgather(self, activations: Array, *, out: Array | None = None) -> Array:
        """Stacks the ranks' activations along a new first dimension."""
        send = Buffer(activations, "activations")
        tokens, recv = self._tokens(send), send.output(out, (self._comm.ranks, *send.shape))
        with self._lock():
            core.worker_allgather(self._handle, send.pointer, recv.pointer, tokens)
        recv.finish()
        result: Array = recv.array
        return result

    @collective
    def allreduce(self, activations: Array, *, out: Array | None = None) -> Array:
        """Sums the ranks' activations through the worker's codec, with the same bits on every rank.

        Each token is encoded apart from the others. `out=activations` sums in place.
        """
        send = Buffer(activations, "activations")
        tokens, recv = self._tokens(send), send.output(out, send.shape)
        with self._lock():
            core.worker_allreduce(self._handle, send.pointer, recv.pointer, tokens)
        recv.finish()
        result: Array = recv.array
        return result

    @contextmanager
    def _lock(self) -> Iterator[None]:
        with self._comm._handle.lock:
            self._comm._handle.is_accepted = True
            self._comm._handle.check()
            if self._comm._group is not None:
                raise ArgumentError("a worker cannot be used inside a group of its communicator")
            yield

    def _tokens(self, buffer: Buffer) -> int:
        width, dtype = self._options.width, self._options.dtype
        if buffer.on_host().dtype != dtype or not width or buffer.count % width:
            raise ArgumentError(
                f"the activations are {buffer.type_name} of shape {buffer.shape}, "
                f"but the worker's tokens are {width} {_abi.DTYPES[dtype]} values each"
            )
        return int(buffer.count // width)

    def _open(self, logits: Any, settings: Settings, rows: int) -> tuple[tuple[Any, Any], tuple[int, ...]]:
        # Each call takes seeds from a range of its own, whatever the ranks took in earlier calls.
        self._draws += 1
        sequences = itertools.count(1 << 63 | self._draws << 24)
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
        rows = packed.rows
        return (
            packed,
            pack_settings(settings, rows, vocab, lambda: self.sequence_seed(next(sequences))),
        ), shape


@contextmanager
def _joining(function: Any, *arguments: Any) -> Iterator[None]:
    """If the block refuses an argument, makes a call that C refuses too, so that no peer is left waiting."""
    try:
        yield
    except Exception:
        with suppress(Error):
            function(*arguments)
        raise
