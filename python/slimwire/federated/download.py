"""Sends a model to clients as changes to the copy that they already have."""

from __future__ import annotations

import secrets
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from .._buffer import Bytes
from ..errors import ArgumentError, FormatError, MismatchError
from . import _change, _file, _patch
from ._arrays import Arrays, bits, combine, host_arrays, is_float_like, is_same, narrow, widen
from ._change import FROM, NAMES, PATCHES, TO, Change, list_names
from ._compressor import Compressor
from ._file import Entry
from ._module import LiveModule


class Replica:
    """A client's copy of the server's model, with the same bits as `Publisher.model`. It can be pickled.

    Given a torch module or a dict of tensors, it updates that in place and keeps no copy of its own. The
    module must have the published names, shapes and types, may tie only arrays that are equal, and must not
    run during `apply()`. That call reads every tensor on the host for its checksum, so a module on a GPU is
    copied there, a tensor at a time.
    """

    def __init__(self, module: Any = None) -> None:
        self.version: str | None = None
        self._arrays: Arrays = {}
        self._last = Change({})
        """Describes this version."""
        self._live = None if module is None else LiveModule(module)

    @property
    def model(self) -> dict[str, Any]:
        """Read-only arrays, since the next change applies to them; or else the module's tensors."""
        if self._live:
            return self._live.tensors()
        views = {name: widen(array).view() for name, array in self._arrays.items()}
        for view in views.values():
            view.flags.writeable = False
        return views

    def apply(self, packets: Iterable[Bytes]) -> dict[str, Any]:
        """Takes what `Publisher.since()` gave, skipping any that it has seen. On failure no value changes.

        Raises MismatchError if the packets are for a version that it does not have. A module that someone else
        has written to raises that too, and `version` becomes None, so the next packets are the whole model.
        """
        if isinstance(packets, bytes | bytearray | memoryview):
            raise TypeError("apply() takes a list of packets")
        self._advance(packets)
        return self.model

    def save(self) -> bytes:
        """One packet that brings any replica to this version."""
        if self.version is None:
            raise ArgumentError("there is no model yet")
        self._check_module()
        arrays, tied = host_arrays(self._live.tensors()) if self._live else self._arrays, self._last.tied
        entries = {name: Entry.of(arrays[name]) for name in self._last.layout if name not in tied}
        return _file.write(entries, {TO: self.version, NAMES: list_names(self._last.layout, tied)})

    def _advance(self, packets: Iterable[Bytes]) -> None:
        opened = [_file.read(packet) for packet in packets]
        versions = [metadata.get(TO) for _, metadata in opened]
        if None in versions:
            raise FormatError("these bytes are not from a Publisher")
        try:
            self._check_module()
        except MismatchError:
            if not opened or FROM in opened[0][1]:
                raise
        version, last, changes = self.version, self._last, []
        for entries, metadata in opened[versions.index(version) + 1 if version in versions else 0 :]:
            if FROM in metadata and metadata[FROM] != version:
                raise MismatchError(
                    f"the change is to version {metadata[FROM]}, but the replica has {version}"
                )
            last = _change.read(entries, metadata, last if FROM in metadata else Change({}))
            version = metadata[TO]
            changes.append(last)

        arrays = self._arrays
        for change in changes:
            if self._live:
                self._live.check(change)
            else:
                arrays = change.applied_to(arrays)
        if self._live and changes:
            # If this is interrupted, the module is of no version.
            self.version = None
            self._live.apply(changes)
        self.version, self._arrays, self._last = version, arrays, Change(last.layout, last.tied)

    def _check_module(self) -> None:
        if not self._live or self.version is None:
            return
        name = self._live.find_modified()
        if name is None and self._live.layout() == self._last.layout:
            return
        lost, self.version = self.version, None
        part = "a type or shape" if name is None else f'"{name}"'
        raise MismatchError(f"{part} of the module changed since version {lost}, so it needs the whole model")

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1.0 pickled only the version and the arrays.
        self.__dict__.update({"_last": Change(_change.layout_of(state["_arrays"])), "_live": None} | state)


class Publisher:
    """The server's side of the download. The same arrays stay exact as in `Encoder`, and under "none" all do.

    Of an exact array it sends the values that changed. Each lossy change is taken from the clients' copy, not
    from the last model, so what one loses is in the next. Arrays that are equal, as tied ones are, go once,
    and one that mostly changed goes whole.

    It keeps one copy of the model on the host, and past changes up to the model's own size.
    """

    def __init__(self, codec: str, *, exact: str | Iterable[str] = ()) -> None:
        self._compressor = Compressor(codec, exact)
        self._replica = Replica()
        self._changes: deque[tuple[str, bytes]] = deque()
        """Each with the version that it applies to."""
        self._whole: bytes | None = None

    @property
    def version(self) -> str | None:
        return self._replica.version

    @property
    def model(self) -> Arrays:
        """What clients hold once they are up to date."""
        return self._replica.model

    def publish(self, model: Mapping[str, Any]) -> None:
        """Makes a new version. The first is exact.

        A sharded state dict is refused. Under FSDP, call `get_model_state_dict()` on every rank, with
        `StateDictOptions(full_state_dict=True, cpu_offload=True)`, and publish on rank 0.
        """
        arrays, parent, last = host_arrays(model), self.version, self._replica._last
        if parent is None:
            self._compressor.check_patterns(arrays)
        tied = _find_ties(arrays)
        entries, patches = self._encode(arrays, tied)
        metadata = {TO: secrets.token_hex(8)} | ({} if parent is None else {FROM: parent})
        if parent is None or (list(arrays), tied) != (list(last.layout), last.tied):
            metadata[NAMES] = list_names(arrays, tied)
        if patches:
            name = PATCHES
            while name in arrays:
                name += "_"
            metadata[PATCHES], entries[name] = name, Entry.of(np.frombuffer(patches, np.uint8))
        packet = _file.write(entries, metadata)
        self._replica._advance([packet])
        self._whole = packet if parent is None else None
        if parent is not None:
            self._changes.append((parent, packet))
        # A client that is further behind than this is better served by the whole model.
        whole = sum(array.nbytes for name, array in arrays.items() if name not in tied)
        excess = sum(len(packet) for _, packet in self._changes) - whole
        while excess > 0 and len(self._changes) > 1:
            excess -= len(self._changes.popleft()[1])

    def since(self, version: str | None) -> list[bytes]:
        """The packets for a client that has `version`: the changes that it missed, or else the whole model."""
        if version is not None and version == self.version:
            return []
        parents = [parent for parent, _ in self._changes]
        if version in parents:
            return [packet for _, packet in self._changes][parents.index(version) :]
        self._whole = self._whole or self._replica.save()
        return [self._whole]

    def _encode(self, arrays: Arrays, tied: Mapping[str, str]) -> tuple[dict[str, Entry], bytes]:
        """The frames, and the patches of the other arrays that changed."""
        exact = {tied.get(name, name) for name in self._compressor.exact_names(arrays)}
        entries, patches = {}, []
        for place, (name, array) in enumerate(arrays.items()):
            old = self._replica._arrays.get(name)
            if name in tied or is_same(array, old):
                continue
            if old is not None and name not in exact and is_float_like(old, array.shape):
                difference = narrow(combine(np.subtract, array, old), array.dtype)
                if self._compressor.is_in_range(difference):
                    entries[name] = Entry.of(difference, self._compressor.codec)
                    continue
            if old is not None and (patch := _patch.encode(place, old, array)):
                patches.append(patch)
            else:
                entries[name] = Entry.of(array)
        return entries, b"".join(patches)


def _find_ties(arrays: Arrays) -> dict[str, str]:
    """By value and not by address, since a cast or a copy to the host gives a tied weight two."""
    tied, alike = {}, defaultdict[Any, list[str]](list)
    for name, array in arrays.items():
        owners = alike[array.dtype, array.shape, bits(array)[:: array.size // 1024 | 1].tobytes()]
        owner = next((owner for owner in owners if is_same(array, arrays[owner])), None)
        if owner is None:
            owners.append(name)
        else:
            tied[name] = owner
    return tied
