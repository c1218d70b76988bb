"""A packed file that turns one model into the next. It is checked whole before any of it is applied."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError, MismatchError
from . import _file, _patch
from ._arrays import Arrays, combine, is_float, is_name, narrow
from ._file import Entry
from ._patch import Patch

NAMES, FROM, TO, PATCHES = "slimwire.names", "slimwire.from", "slimwire.to", "slimwire.patches"

Layout: TypeAlias = dict[str, tuple[np.dtype[Any], tuple[int, ...]]]


@dataclass(frozen=True)
class Change:
    layout: Layout
    """The type and shape of every array afterwards, in the model's order."""
    tied: dict[str, str] = field(default_factory=dict)
    """For each array that is a copy of an earlier one, the name of that one."""
    steps: dict[str, Entry | Patch] = field(default_factory=dict)

    def new_value(self, name: str, old: NDArray[Any] | None) -> NDArray[Any]:
        step = self.steps[name]
        if isinstance(step, Entry) and step.is_exact:
            return step.decode()
        assert old is not None
        if isinstance(step, Patch):
            return step.applied_to(old)
        return narrow(combine(np.add, old, step.decode()), step.dtype)

    def applied_to(self, base: Arrays) -> Arrays:
        """It shares the arrays that stay the same with `base`."""
        arrays: Arrays = {}
        for name in self.layout:
            if name in self.tied:
                arrays[name] = arrays[self.tied[name]]
            else:
                arrays[name] = self.new_value(name, base.get(name)) if name in self.steps else base[name]
        return arrays


def layout_of(arrays: Arrays) -> Layout:
    return {name: (array.dtype, array.shape) for name, array in arrays.items()}


def list_names(names: Iterable[str], tied: Mapping[str, str]) -> str:
    """The value of NAMES."""
    return json.dumps([[name, tied[name]] if name in tied else name for name in names], separators=(",", ":"))


def read(entries: Mapping[str, Entry], metadata: Mapping[str, str], before: Change) -> Change:
    """`before` describes the base. Its steps do not matter."""
    entries, base = dict(entries), before.layout
    with _file.reading("the list of arrays"):
        is_implied = FROM in metadata and NAMES not in metadata
        names, tied = (list(base), before.tied) if is_implied else _read_names(metadata[NAMES])
        patches = entries.pop(metadata[PATCHES]) if PATCHES in metadata else None
        if missing := entries.keys() - (set(names) - tied.keys()):
            raise FormatError(f'it lacks "{min(missing)}"')
    change = Change({}, tied, dict(entries))
    for name in names:
        entry, old = entries.get(name), base.get(name)
        if name in tied:
            change.layout[name] = change.layout[tied[name]]
        elif entry is None and old is not None:
            change.layout[name] = old
        elif entry is not None and (entry.is_exact or old and is_float(old[0]) and old[1] == entry.shape):
            change.layout[name] = entry.dtype, entry.shape
        else:
            raise MismatchError(
                f'array "{name}" is missing from the base, or has another shape or type there'
            )
    if patches is not None:
        with _file.reading("the patches"):
            _add_patches(change, patches)
    return change


def _read_names(text: str) -> tuple[list[str], dict[str, str]]:
    items = json.loads(text)
    if not isinstance(items, list):
        raise FormatError("it is not a list of names")
    names: dict[str, None] = {}
    tied = {}
    for item in items:
        name = item[0] if isinstance(item, list) else item
        if not is_name(name) or name in names:
            raise FormatError("it is not a list of names, each given once")
        if isinstance(item, list):
            _, owner = item
            if owner not in names or owner in tied:
                raise FormatError(f'"{name}" is not tied to an earlier array')
            tied[name] = owner
        names[name] = None
    return list(names), tied


def _add_patches(change: Change, patches: Entry) -> None:
    if patches.dtype != np.uint8:
        raise FormatError("they are not bytes")
    names, records = list(change.layout), patches.decode().reshape(-1)
    while records.size:
        name = names[_patch.next_place(records)]
        if name in change.steps or name in change.tied:
            raise FormatError(f'array "{name}" is changed twice')
        change.steps[name], records = _patch.decode(records, *change.layout[name])
