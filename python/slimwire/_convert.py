"""Names and texts on their way to and from C."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any, TypeVar

from . import _abi
from ._ffi import Handle, text
from .errors import ArgumentError

Record = TypeVar("Record")


def choice(label: str, name: str, names: Sequence[str]) -> int:
    """The value of an enumeration that C has no parser for."""
    spelled = name.strip().lower() if isinstance(name, str) else name
    if spelled not in names:
        raise ArgumentError(f"{label} is {name!r}, but must be one of {', '.join(names)}")
    return names.index(spelled)


def op(name: str) -> int:
    return result(_abi.Int, _abi.core.op_parse, name)


def result(kind: Any, function: Callable[..., Any], *arguments: Any) -> int:
    """The integer that `function` writes through its last parameter."""
    value = kind()
    function(*arguments, ctypes.byref(value))
    return int(value.value)


def read(kind: type[Record], struct: Any) -> Record:
    """A dataclass from the struct's fields of the same names."""
    values = (getattr(struct, field.name) for field in fields(kind))  # type: ignore[arg-type]
    return kind(*(text(value) if isinstance(value, bytes) else value for value in values))


def to_json(format: Callable[..., Any], handle: Handle) -> str:
    buffer = ctypes.create_string_buffer(result(_abi.Size, format, handle, None, 0) + 1)
    result(_abi.Size, format, handle, buffer, len(buffer))
    return text(buffer.value)


def json_bytes(json: str | bytes) -> tuple[bytes, int]:
    data = json.encode() if isinstance(json, str) else bytes(memoryview(json))
    return data, len(data)
