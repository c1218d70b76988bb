"""Transports written in Python."""

from __future__ import annotations

import ctypes
import itertools
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from . import _abi
from ._ffi import Callbacks
from ._signals import is_interrupt, pass_interrupt

Transfer = TypeVar("Transfer")

_LargestMessage = ctypes.c_ubyte * (1 << 30)


class Transport(ABC, Generic[Transfer]):
    """Moves bytes between ranks. Messages with one sender, receiver and tag arrive in the order of posting.

    A transfer is any object. The memory belongs to the library, and is valid until its transfer completes.
    While a request is under way, the methods may be called on the progress thread, but never two at once.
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


class Bridge(Callbacks):
    """Lets C use `transport`, through the slw_transport `table`."""

    _open: set[Bridge] = set()
    """A progress thread may still be waiting in one after its communicator is gone."""

    def __init__(self, transport: Transport[Any]) -> None:
        self._open.add(self)
        self._transport = transport
        self._transfers: dict[int, Any] = {}
        self._numbers = itertools.count(1)
        can_poll = type(transport).test is not Transport.test
        self.table = _abi.Transport(
            context=self.context,
            rank=transport.rank,
            ranks=transport.ranks,
            chunk_bytes=transport.chunk_bytes,
            intra_chunk_bytes=transport.intra_chunk_bytes,
            send=self.callback(_abi.Post, "send"),
            recv=self.callback(_abi.Post, "recv"),
            wait=self.callback(_abi.Wait, "wait"),
            test=self.callback(_abi.Test, "test") if can_poll else _abi.Test(),
            close=self.callback(_abi.Close, "close"),
        )

    def send(self, address: int, size: int, peer: int, tag: int) -> int:
        number = next(self._numbers)
        self._transfers[number] = self._transport.send(_view(address, size), peer, tag)
        return number

    def recv(self, address: int, size: int, peer: int, tag: int) -> int:
        number = next(self._numbers)
        self._transfers[number] = self._transport.recv(_view(address, size), peer, tag)
        return number

    def wait(self, number: int, seconds: float) -> None:
        self._transport.wait(self._transfers[number], seconds)
        del self._transfers[number]

    def test(self, number: int) -> bool:
        done = bool(self._transport.test(self._transfers[number]))
        if done:
            del self._transfers[number]
        return done

    def close(self, failed: int) -> None:
        try:
            self._transport.close(bool(failed))
        except Exception as error:
            pass_interrupt(error)
            # The collector may be the caller, so there is nobody to raise it to.
            warnings.warn(f"closing a transport failed: {error!r}", RuntimeWarning, stacklevel=1)
        finally:
            self._open.discard(self)
            # The constructor's failure still needs its cause. Any other has no call left to come from.
            for entry in tuple(self.caught):
                if entry[1] is self and self.serves_requests and not is_interrupt(entry[2]):
                    self.caught.remove(entry)

    def attach(self, open_communicator: Callable[[], object]) -> None:
        """Closes the transport if that fails, as C does once it is reached."""
        try:
            open_communicator()
        except BaseException:
            if self in self._open:
                self.close(0)
            raise
        self.serves_requests = True


def _view(address: int, size: int) -> memoryview:
    return memoryview(_LargestMessage.from_address(address)).cast("B")[:size]
