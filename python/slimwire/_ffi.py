"""Calls into C: opens libraries on first use, checks what ctypes would truncate, and raises on failure."""

from __future__ import annotations

import ctypes
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import errors

ERRORS: tuple[type[errors.Error], ...] = (
    errors.ArgumentError,
    errors.FormatError,
    errors.MismatchError,
    errors.PeerTimeoutError,
    errors.AllocationError,
    errors.FileError,
    errors.TransportError,
    errors.DeviceError,
    errors.UnsupportedError,
)
"""In the order of slw_status, from 1."""


class Status(ctypes.c_int):
    """As a result type, makes a failure an exception."""


def _integer(kind: Any) -> Callable[[Any, str], int]:
    bits = 8 * ctypes.sizeof(kind)
    low = -(1 << bits - 1) if kind(-1).value < 0 else 0
    high = low + (1 << bits) - 1

    def convert(value: Any, name: str) -> int:
        try:
            number = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
        if not low <= number <= high:
            raise errors.ArgumentError(f"{name} is {number}, but must be from {low} to {high}")
        return number

    return convert


def _real(value: Any, name: str) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def _text(value: Any, name: str) -> bytes | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise errors.ArgumentError(f"{name} is {value!r}, which holds a zero byte")
    return encoded


def _pointer(value: Any, name: str) -> Any:
    if isinstance(value, Handle):
        return value.pointer
    if isinstance(value, np.ndarray):
        return value.ctypes.data
    return ctypes.addressof(value) if isinstance(value, ctypes.Structure | ctypes.Array) else value


def _unchanged(value: Any, name: str) -> Any:
    return value


_INTEGERS = (ctypes.c_int32, ctypes.c_uint32, ctypes.c_int64, ctypes.c_uint64, ctypes.c_size_t)
_CONVERTERS: dict[Any, Callable[[Any, str], Any]] = {
    **{kind: _integer(kind) for kind in _INTEGERS},
    ctypes.c_float: _real,
    ctypes.c_double: _real,
    ctypes.c_char_p: _text,
    ctypes.c_void_p: _pointer,
}


def checked(kind: Any, value: Any, name: str) -> Any:
    """`value` as C's `kind` takes it, or an error."""
    return _CONVERTERS.get(kind, _unchanged)(value, name)


class Struct(ctypes.Structure):
    """A C struct that begins with its size. It keeps alive the objects that it was made from."""

    def __init__(self, **fields: Any) -> None:
        super().__init__(ctypes.sizeof(self))
        self.given = fields
        for name, kind, *_ in self._fields_:
            if name in fields:
                setattr(self, name, checked(kind, fields[name], name))


def text(value: bytes) -> str:
    return value.decode(errors="replace")


def native_path(relative: str) -> Path:
    """Where the wheel keeps one of its files. An editable install spreads the package over two folders."""
    paths = [Path(root, "_native", relative) for root in sys.modules[__package__].__path__]
    return next((path for path in paths if path.exists()), paths[0])


class Library:
    """A shared library, whose functions are attributes without their `slw_`. They release the GIL.

    A signature is a result type, and the parameters' types by name.
    """

    def __init__(self, name: str, needs: str, signatures: Mapping[str, tuple[Any, dict[str, Any]]]) -> None:
        self.path = native_path(f"lib/lib{name}.so.0")
        self.signatures = signatures
        self._needs = needs
        self._shared: ctypes.CDLL | None = None

    def open(self) -> ctypes.CDLL:
        if self._shared is None:
            if not self.path.exists():
                raise errors.UnsupportedError(
                    f"this installation has no {self.path.name}: install slimwire with pip, "
                    f"on a machine that has {self._needs}"
                )
            try:
                self._shared = ctypes.CDLL(os.fspath(self.path))
            except OSError as error:
                raise errors.UnsupportedError(f"cannot load {self.path.name}: {error}") from None
        return self._shared

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in self.signatures:
            raise AttributeError(name)
        result, parameters = self.signatures[name]
        function = self.open()[f"slw_{name}"]
        function.restype = ctypes.c_int if result is Status else result
        function.argtypes = list(parameters.values())
        converters = [(_CONVERTERS.get(kind, _unchanged), label) for label, kind in parameters.items()]

        def call(*arguments: Any) -> Any:
            pairs = zip(converters, arguments, strict=True)
            value = function(*[convert(argument, label) for (convert, label), argument in pairs])
            if result is Status and value:
                _raise(value)
            return text(value) if result is ctypes.c_char_p else value

        setattr(self, name, call)
        return call


_errors = Library(
    "slimwire",
    "a C compiler",
    {
        "last_error": (ctypes.c_char_p, {}),
        "set_error": (ctypes.c_int, dict(status=ctypes.c_int, format=ctypes.c_char_p)),
    },
)
_thread = threading.local()


def _raise(status: int) -> NoReturn:
    message = _errors.last_error()
    cause = _thread.__dict__.pop("cause", None)
    if cause is not None and not isinstance(cause, Exception):
        raise cause
    error = ERRORS[status - 1](message)
    if cause is not None:
        error.__cause__ = cause
    raise error


def fail(kind: type[errors.Error], cause: BaseException) -> int:
    """The status for a callback to return. `cause` comes back with the exception of the call around it."""
    _thread.__dict__.setdefault("cause", cause)
    message = f"{type(cause).__name__}: {cause}".replace("%", "%%").replace("\0", " ")
    return int(_errors.set_error(ERRORS.index(kind) + 1, message.encode(errors="replace").decode()))


class Handle:
    """Owns a C object until it is closed or collected. Hold `lock` during calls that change the object."""

    def __init__(
        self, name: str, destroy: Callable[[int], None], create: Callable[..., Any], *arguments: Any
    ):
        """`create` takes `arguments`, then where to put the object."""
        pointer = ctypes.c_void_p()
        create(*arguments, ctypes.byref(pointer))
        self.lock = threading.RLock()
        self.needs: list[Any] = []
        """What the C object points to, which must outlive it."""
        self._name = name
        self._pointer = int(pointer.value or 0)
        self._finalizer = weakref.finalize(self, self._destroy, destroy, self._pointer, self.needs)
        # At exit a daemon thread may still be inside a call.
        self._finalizer.atexit = False

    @staticmethod
    def _destroy(destroy: Callable[[int], None], pointer: int, needs: list[Any]) -> None:
        destroy(pointer)
        needs.clear()

    def check(self) -> None:
        if not self._finalizer.alive:
            raise errors.ArgumentError(f"the {self._name} is closed")

    @property
    def pointer(self) -> int:
        self.check()
        return self._pointer

    def close(self) -> None:
        with self.lock:
            self._finalizer()

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {self._name} cannot be pickled or copied")
