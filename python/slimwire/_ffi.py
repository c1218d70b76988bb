"""Calls into C: opens libraries on first use, checks what ctypes would truncate, and raises on failure."""

from __future__ import annotations

import atexit
import ctypes
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from . import errors
from ._signals import is_interrupt, pass_interrupt, unbroken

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
                pass_interrupt(error)
                raise errors.UnsupportedError(f"cannot load {self.path.name}: {error}") from None
        return self._shared

    def __getattr__(self, name: str) -> Function:
        if name not in self.signatures:
            raise AttributeError(name)
        function = Function(self.open()[f"slw_{name}"], *self.signatures[name])
        setattr(self, name, function)
        return function


class Function:
    """A C function. Calling it raises its failure, or the exception of a callback that it made."""

    def __init__(self, native: Any, result: Any, parameters: dict[str, Any]) -> None:
        native.restype = ctypes.c_int if result is Status else result
        native.argtypes = list(parameters.values())
        self._native, self._result = native, result
        self._converters = [(_CONVERTERS.get(kind, _unchanged), label) for label, kind in parameters.items()]

    def bind(self, *arguments: Any) -> Callable[[], Any]:
        """The bare call, as a step for `unbroken()`. It does not keep the arguments alive."""
        pairs = zip(self._converters, arguments, strict=True)
        return partial(self._native, *[convert(argument, label) for (convert, label), argument in pairs])

    def __call__(self, *arguments: Any) -> Any:
        value = None
        try:
            value = self.bind(*arguments)()
        finally:
            failed = self._result is Status and bool(value)
            cause = take_caught(failed=failed) if Callbacks.caught else None
        if failed:
            raise error_of(value, cause)
        if cause is not None:
            raise cause
        return text(value) if self._result is ctypes.c_char_p else value


_errors = Library("slimwire", "a C compiler", {"last_error": (ctypes.c_char_p, {})})
_callbacks = Library("slimwire_python", "a C compiler", {})


def error_of(status: int, cause: BaseException | None) -> errors.Error:
    """The exception for this thread's last failed call."""
    error = ERRORS[status - 1](_errors.last_error())
    if cause is not None:
        error.__cause__ = cause
    return error


class Callbacks:
    """An object whose methods C calls, through python/callbacks.c. A method that raises fails its call."""

    caught: list[tuple[int, Callbacks, BaseException]] = []
    """The thread, object and exception of each method that has raised, until the call around them takes it."""

    serves_requests = False
    """If so, a call that succeeds may have run its methods for another communicator, whose failure that is."""

    @property
    def context(self) -> int:
        """C's pointer to this object, which does not keep it alive."""
        return id(self)

    @staticmethod
    def callback(kind: Any, method: str) -> Any:
        """The function pointer of type `kind` that calls its context's `method`."""
        return kind((f"slw_python_{method}", _callbacks.open()))


def take_caught(needs: Iterable[Any] = (), *, failed: bool = False) -> BaseException | None:
    """The first exception of the callbacks of this thread's last call, or of any thread's on one of `needs`.

    If one was interrupted, raises that.
    """
    thread, owners = threading.get_ident(), set(map(id, needs))
    ours = [
        (ident, owner, error)
        for ident, owner, error in tuple(Callbacks.caught)
        if id(owner) in owners
        or (ident == thread and (failed or not owner.serves_requests or is_interrupt(error)))
    ]
    for entry in ours:
        Callbacks.caught.remove(entry)
    for *_, error in ours:
        pass_interrupt(error)
    return ours[0][2] if ours else None


_owners: dict[int, tuple[weakref.ref[Handle], list[Callable[[], Any]]]] = {}
"""Each open handle by its pointer, with the steps that free it."""


class Handle:
    """Owns a C object until it is closed or collected. Hold `lock` during calls that change the object."""

    is_inherited = False
    """Whether this process is a forked child of the one that made it."""

    def __init__(
        self,
        name: str,
        destroy: Function,
        create: Callable[..., Any],
        *arguments: Any,
        needs: Iterable[Any] = (),
    ):
        """`create` takes `arguments`, then where to put the object."""
        self.lock = threading.RLock()
        self.needs = list(needs)
        """What the C object points to, which must outlive it."""
        self._name = name
        self._pointer = pointer = ctypes.c_void_p()
        create(*arguments, ctypes.byref(pointer))
        key = int(pointer.value or 0)
        forget: list[Callable[[], Any]] = [
            partial(_owners.pop, key, None),
            partial(setattr, pointer, "value", None),
        ]
        free = [destroy.bind(key), self.needs.clear]
        # This runs the steps once, and no Python code, in which a signal handler's exception would be lost.
        steps = unbroken(chain(forget, free))
        self._destroy = partial(next, islice(steps, len(forget) + len(free), None))
        self._watch = weakref.ref(self, self._destroy)
        _owners[key] = self._watch, free

    def check(self) -> None:
        if not self._pointer:
            raise errors.ArgumentError(f"the {self._name} is closed")

    @property
    def pointer(self) -> int:
        self.check()
        return int(self._pointer.value or 0)

    def close(self) -> None:
        with self.lock:
            needs = list(self.needs)
            self._destroy(None)
        take_caught(needs)

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a {self._name} cannot be pickled or copied")


def _free_nothing() -> None:
    for _, free in tuple(_owners.values()):
        free.clear()


def _disown() -> None:
    """Even a transport's Python objects must live on in a child: Gloo's would wait for the parent's threads."""
    for watch, free in tuple(_owners.values()):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(tuple(free)))
        free.clear()
        if (handle := watch()) is not None:
            handle.lock, handle.is_inherited = threading.RLock(), True


os.register_at_fork(after_in_child=_disown)
# At exit a daemon thread may still be inside a call.
atexit.register(_free_nothing)
