"""Names and texts on their way to and from C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from . import _abi
from ._ffi import Handle
from .errors import ArgumentError


def choice(label: str, name: str, names: Sequence[str]) -> int:
    """The value of an enumeration that C has no parser for."""
    spelled = name.strip().lower() if isinstance(name, str) else name
    if spelled not in names:
        raise ArgumentError(f"{label} is {name!r}, but must be one of {', '.join(names)}")
    return names.index(spelled)


def op(name: str) -> int:
    return choice("op", "avg" if name == "mean" else name, _abi.OPS)


def result(kind: Any, function: Callable[..., Any], *arguments: Any) -> int:
    """The integer that `function` writes through its last parameter."""
    value = kind()
    function(*arguments, ctypes.byref(value))
    return int(value.value)


def to_json(format: Callable[..., Any], handle: Handle) -> str:
    text = ctypes.create_string_buffer(result(_abi.Size, format, handle, None, 0) + 1)
    result(_abi.Size, format, handle, text, len(text))
    return text.value.decode()


def json_bytes(text: str | bytes) -> tuple[bytes, int]:
    data = text.encode() if isinstance(text, str) else bytes(memoryview(text))
    return data, len(data)
