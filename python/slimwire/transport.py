"""Transports written in Python."""

from __future__ import annotations

import ctypes
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from . import _abi
from ._ffi import fail
from .errors import PeerTimeoutError, TransportError

Transfer = TypeVar("Transfer")

_LargestMessage = ctypes.c_ubyte * (1 << 30)


class Transport(ABC, Generic[Transfer]):
    """Moves bytes between ranks. Messages with one sender, receiver and tag arrive in the order of posting.

    A transfer is any object. The memory belongs to the library, and is valid until its transfer completes.
    """

    rank: int
    ranks: int
    chunk_bytes: int = 0
    """The largest message that moves well between nodes. 0 means 60 KiB."""
    intra_chunk_bytes: int = 0
    """The same within a node. 0 means 256 KiB."""

    @abstractmethod
    def send(self, data: memoryview, peer: int, tag: int) -> Transfer:
        """Starts a send without waiting for the peer. `tag` is 0 or 1."""

    @abstractmethod
    def recv(self, data: memoryview, peer: int, tag: int) -> Transfer:
        """Starts a receive. The message may be shorter than `data`."""

    @abstractmethod
    def wait(self, transfer: Transfer, seconds: float) -> None:
        """Waits for a transfer, or raises TimeoutError after `seconds`, which may be infinite."""

    def test(self, transfer: Transfer) -> bool:
        """Optional. Says whether a transfer is complete, without waiting."""
        raise NotImplementedError

    def close(self, failed: bool) -> None:
        """Optional. Called once, last. If `failed`, it must not wait for the transfers that are left."""


def bridge(transport: Transport[Any]) -> Any:
    """The slw_transport that calls `transport`. It must outlive its communicator."""
    transfers: dict[int, Any] = {}
    numbers = itertools.count(1)

    def guarded(function: Callable[..., None]) -> Callable[..., int]:
        def call(context: None, *arguments: Any) -> int:
            try:
                function(*arguments)
            except BaseException as error:
                return fail(PeerTimeoutError if isinstance(error, TimeoutError) else TransportError, error)
            return 0

        return call

    def poster(start: Callable[[memoryview, int, int], Any]) -> Any:
        def post(address: int, size: int, peer: int, tag: int, handle: Any) -> None:
            data = memoryview(_LargestMessage.from_address(address)).cast("B")[:size]
            handle[0] = number = next(numbers)
            transfers[number] = start(data, peer, tag)

        return _abi.Post(guarded(post))

    def wait(number: int, seconds: float) -> None:
        transport.wait(transfers[number], seconds)
        del transfers[number]

    def test(number: int, done: Any) -> None:
        done[0] = bool(transport.test(transfers[number]))
        if done[0]:
            del transfers[number]

    return _abi.Transport(
        rank=transport.rank,
        ranks=transport.ranks,
        chunk_bytes=transport.chunk_bytes,
        intra_chunk_bytes=transport.intra_chunk_bytes,
        send=poster(transport.send),
        recv=poster(transport.recv),
        wait=_abi.Wait(guarded(wait)),
        test=_abi.Test() if type(transport).test is Transport.test else _abi.Test(guarded(test)),
        close=_abi.Close(lambda context, failed: transport.close(bool(failed))),
    )
