"""One collective for each of many tensors whose shards are interleaved in one buffer, as FSDP packs them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from . import _abi, _convert
from ._buffer import Buffer
from .comm import CallOptions, Comm
from .errors import ArgumentError
from .feedback import handle_of
from .request import Call, Request


class Shard(NamedTuple):
    size: int
    options: CallOptions
    report: Any
    """The slw_report that each run fills in."""


class Shards:
    """Each rank's part of a buffer holds a shard of every tensor in turn. They are read and written there.

    The calls are checked and described once, so a run costs Python the same for any number of tensors.
    With `as_one`, a single exact call takes the whole buffer, which NCCL can do without a copy.
    """

    def __init__(
        self,
        comm: Comm,
        collective: str,
        op: str,
        counts: Sequence[int],
        options: Sequence[CallOptions],
        *,
        as_one: bool = False,
    ) -> None:
        self._comm, self._as_one, self._total = comm, as_one, sum(counts)
        self._collective = _convert.result(_abi.Int, _abi.core.collective_parse, collective)
        self._op = _convert.op(op)
        self._send_count = self._total * (comm.ranks if collective == "reduce_scatter" else 1)
        self._recv_count = self._total * (comm.ranks if collective == "allgather" else 1)
        self.shards = [Shard(count, each, _abi.Report()) for count, each in zip(counts, options, strict=True)]
        self._sent = [Shard(self._total, {}, _abi.Report())] if as_one else self.shards
        self._is_reported = not as_one
        self._counts = np.array([shard.size for shard in self._sent], np.uintp)
        stride = 0 if collective == "allreduce" else self._total
        # The array holds copies, and the originals keep alive what those point to.
        self._originals = [_describe(shard, stride) for shard in self._sent]
        self._calls = (_abi.Call * len(self._sent))(*self._originals)

    def run(self, array: Any, out: Any) -> Request:
        """Completes the calls as one group, or on a GPU enqueues them."""
        with self._comm.group() as request:
            send = Buffer(array)
            if send.count != self._send_count:
                raise ArgumentError(
                    f"the array has {send.count} values, but its shards have {self._send_count}"
                )
            recv = send.output(out, (self._recv_count,))
            where = self._collective, send.pointer, recv.pointer, self._counts, len(self._counts)
            arguments = *where, send.dtype, self._op, send.stream
            request._calls.append(Call(_abi.own.python_shards, arguments, [send, recv], self._calls, None))
        if not self._is_reported:
            self._share_report()
        return request

    def _share_report(self) -> None:
        whole = self._sent[0].report
        for shard in self.shards:
            ctypes.pointer(shard.report)[0] = whole
            shard.report.wire_bytes = whole.wire_bytes * shard.size // max(self._total, 1)
        self._is_reported = True


def _describe(shard: Shard, stride: int) -> Any:
    options = {**shard.options, "feedback": handle_of(shard.options.get("feedback"))}
    return _abi.Call(**options, report=shard.report, part_stride=stride)
