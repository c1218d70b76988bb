"""What decode workers on the host and on a GPU share: settings, seeds, the scheduler and activations."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from ._abi import core
from ._buffer import Array, Buffer, dtype_code
from ._comm_handle import in_step
from ._ffi import Handle
from ._refusal import collective
from .comm import Comm
from .cost import CostTable
from .errors import ArgumentError, Error
from .report import QueryOptions, query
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


class WorkerOptions(SchedulerOptions, total=False):
    """The keywords that `Worker` and `GpuWorker` take."""

    shard: int | None
    seed: int
    table: CostTable | None
    width: int
    dtype: Any
    codec: str | None
    sends_per_step: int
    gathers_per_step: int
    allreduces_per_step: int


class BaseWorker:
    _gpu_rows: int | None = None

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
        with BaseWorker._lock(self), joining(core.worker_create, comm._handle, None, None):
            if self._gpu_rows is not None and self._gpu_rows < 1:
                raise ArgumentError(f"max_rows is {self._gpu_rows}, but must be at least 1")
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
                gpu_rows=self._gpu_rows or 0,
            )
        with BaseWorker._lock(self):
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
        """That of the last `schedule()` or `schedule_locally()`."""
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
            with joining(core.worker_schedule, self._handle, None, None, None):
                offer = (
                    _abi.Confidences(requests=requests)
                    if confidences is None
                    else pack_confidences(confidences)
                )
                lengths = np.zeros(offer.requests, np.int32)
            core.worker_schedule(self._handle, offer, lengths, self._forecast)
        return lengths

    def schedule_locally(self, confidences: Any) -> NDArray[np.int32]:
        """The lengths that this rank chooses, with no exchange. It is not collective.

        In a pipeline, `schedule()` can add a round trip to each step. This spares it, if all ranks have the
        same table, options and transfers, and give the very same confidences: they then get the same lengths.
        """
        offer = pack_confidences(confidences)
        lengths = np.zeros(offer.requests, np.int32)
        with self._comm._handle.lock:
            core.schedule(core.worker_scheduler(self._handle), offer, lengths, self._forecast)
        return lengths

    @in_step
    def send(self, activations: Any, peer: int) -> None:
        """Sends whole tokens, of `width` values each, through the worker's codec."""
        buffer = Buffer(activations, "activations")
        with self._lock():
            core.worker_send(self._handle, buffer.pointer, self._tokens(buffer), peer)

    @in_step
    def recv(self, out: Array, peer: int) -> Array:
        """Fills `out` with what `peer` sends, and returns it."""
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
        if buffer.count and buffer.on_gpu != bool(self._gpu_rows):
            raise ArgumentError(
                "the activations are on a GPU, but a Worker takes host memory: use a GpuWorker"
                if buffer.on_gpu
                else "the activations are in host memory, but a GpuWorker takes them on its GPU"
            )
        if buffer.dtype != dtype or not width or buffer.count % width:
            raise ArgumentError(
                f"the activations are {buffer.type_name} of shape {buffer.shape}, "
                f"but the worker's tokens are {width} {_abi.DTYPES[dtype]} values each"
            )
        return int(buffer.count // width)

    def _drawing(self, function: Any, *arguments: Any) -> AbstractContextManager[None]:
        """As `joining()`, for a call that may need seeds. It is counted first, so also on a rank that refuses it."""
        self._draws += 1
        return joining(function, self._handle, *arguments)

    def _fresh_seeds(self) -> Callable[[], int]:
        """Each counted call takes seeds from a range of its own, however many the ranks took in earlier calls."""
        sequences = itertools.count(1 << 63 | self._draws << 24)
        return lambda: self.sequence_seed(next(sequences))


@contextmanager
def joining(function: Any, *arguments: Any) -> Iterator[None]:
    """If the block refuses an argument, makes a call that C refuses too, so that no peer is left waiting."""
    try:
        yield
    except Exception:
        with suppress(Error):
            function(*arguments)
        raise
