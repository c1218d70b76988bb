"""Sends a model to clients as compressed changes to the copy that they already have."""

from __future__ import annotations

import json
import secrets
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

from .._buffer import Bytes
from ..errors import ArgumentError, FormatError, MismatchError
from . import _file
from ._file import Arrays, Entry
from .update import NAMES, Compressor, apply, changed

_FROM, _TO = "slimwire.from", "slimwire.to"


class Replica:
    """A client's copy of the server's model, with the same bits as `Publisher.model`. It can be pickled."""

    def __init__(self) -> None:
        self.version: str | None = None
        self._arrays: Arrays = {}

    @property
    def model(self) -> Arrays:
        """Read-only arrays, since the next change applies to them."""
        views = {name: array.view() for name, array in self._arrays.items()}
        for view in views.values():
            view.flags.writeable = False
        return views

    def apply(self, packets: Iterable[Bytes]) -> Arrays:
        """Takes what `Publisher.since()` gave, skipping any that it has seen. On failure nothing changes.

        Raises MismatchError if the packets are for a version that it does not have.
        """
        if isinstance(packets, bytes | bytearray | memoryview):
            raise TypeError("apply() takes a list of packets")
        opened = [_file.read(packet) for packet in packets]
        versions = [metadata.get(_TO) for _, metadata in opened]
        if None in versions:
            raise FormatError("these bytes are not from a Publisher")
        version, arrays = self.version, self._arrays
        for entries, metadata in opened[versions.index(version) + 1 if version in versions else 0 :]:
            if _FROM in metadata and metadata[_FROM] != version:
                raise MismatchError(
                    f"the change is to version {metadata[_FROM]}, but the replica has {version}"
                )
            version, arrays = metadata[_TO], apply(entries, metadata, arrays if _FROM in metadata else {})
        self.version, self._arrays = version, arrays
        return self.model

    def save(self) -> bytes:
        """One packet that brings any replica to this version."""
        if self.version is None:
            raise ArgumentError("there is no model yet")
        entries = {name: Entry.of(array) for name, array in self._arrays.items()}
        return _file.write(entries, {_TO: self.version, NAMES: json.dumps(list(entries))})


class Publisher:
    """The server's side of the download. The same arrays stay exact as in `Encoder`.

    Each change is taken from the clients' copy, not from the last model, so what one loses is in the next.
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
        """Makes a new version. The first is exact."""
        arrays, base, parent = _file.host_arrays(model), self.model, self.version
        self._compressor.check_patterns(arrays)
        entries = {}
        for name, array in changed(arrays, base).items():
            values = self._compressor.lossy_values(name, array, base)
            entries[name] = Entry.of(array) if values is None else Entry.of(values, self._compressor.codec)
        metadata = {_TO: secrets.token_hex(8), NAMES: json.dumps(list(arrays))}
        packet = _file.write(entries, metadata if parent is None else {**metadata, _FROM: parent})
        self._replica.apply([packet])
        self._whole = packet if parent is None else None
        if parent is not None:
            self._changes.append((parent, packet))
        # A client that is further behind than this is better served by the whole model.
        excess = sum(len(packet) for _, packet in self._changes) - sum(a.nbytes for a in arrays.values())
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
