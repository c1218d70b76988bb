"""What an Encoder carries from one round to the next, and its saved form."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .._buffer import Bytes
from ..errors import FormatError
from ..feedback import Feedback
from . import _file
from ._arrays import Arrays, dot, is_float, widen
from ._file import Entry

_STATE, _FIGURES = "slimwire.state", "slimwire.figures"
_PARTS = ("residual", "sent"), ("previous", "previous sent")

# A node that reaches its optimum in one round then overshoots by half. Any more, and where updates are mostly
# noise, their slow drift would be forgotten before it could be sent.
_LARGEST_DECAY = 2 / 3


@dataclass(frozen=True)
class Memory:
    """Never changes, so a failed round leaves it as it was."""

    residuals: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    """Flat."""
    longest: float = 0.0
    """The largest squared norm of any update so far."""
    sent: dict[str, Entry] = field(default_factory=dict)
    """The last round's sparse frames."""
    overlap: float = 0.0
    """Their dot product with that round's update."""

    def measure_decay(self, updates: Arrays) -> float:
        """The fraction of a residual that these updates repeat.

        Local training starts from a model that lacks the residual, so it makes part of that change again. The
        same part of what was sent last round has now left the update, and that can be seen.
        """
        overlap = squares = 0.0
        for name, entry in self.sent.items():
            if name not in updates or updates[name].shape != entry.shape:
                return _LARGEST_DECAY / 2
            sent = widen(entry.decode())
            overlap += dot(sent, updates[name])
            squares += dot(sent, sent)
        decay = (self.overlap - overlap) / squares if squares else 0.0
        return min(decay, _LARGEST_DECAY) if decay > 0 else 0.0

    @classmethod
    def of_checkpoints(cls, checkpoints: Mapping[str, bytes]) -> Memory:
        """From the residuals as version 0.1.0 stored them."""
        residuals = {}
        for name, checkpoint in checkpoints.items():
            feedback = Feedback(max(len(checkpoint) - len(Feedback(0).save()), 0) // 4)
            feedback.restore(checkpoint)
            residuals[name] = feedback.read()
        return cls(residuals, sum(dot(residual, residual) for residual in residuals.values()))


def save(now: Memory, before: Memory) -> bytes:
    entries: dict[str, Entry] = {}
    for memory, (residual, sent) in zip((now, before), _PARTS, strict=True):
        entries |= {f"{residual}/{name}": Entry.of(values) for name, values in memory.residuals.items()}
        entries |= {f"{sent}/{name}": entry for name, entry in memory.sent.items()}
    figures = json.dumps([[memory.longest, memory.overlap] for memory in (now, before)])
    return _file.write(entries, {_STATE: "encoder", _FIGURES: figures})


def restore(saved: Bytes) -> tuple[Memory, Memory]:
    """Everything is checked now, so that it cannot fail a later round."""
    entries, metadata = _file.read(saved)
    if metadata.get(_STATE) != "encoder":
        raise FormatError("these bytes are not the saved state of an Encoder")
    parts: dict[str, dict[str, Entry]] = {part: {} for pair in _PARTS for part in pair}
    with _file.reading("the saved state"):
        for key, entry in entries.items():
            part, name = key.split("/", 1)
            parts[part][name] = entry
        if _FIGURES in metadata:
            pairs = zip(_PARTS, json.loads(metadata[_FIGURES]), strict=True)
            now, before = (_checked(parts[residual], parts[sent], *both) for (residual, sent), both in pairs)
        else:
            now, before = (
                Memory.of_checkpoints({name: entry.decode().tobytes() for name, entry in parts[part].items()})
                for part, _ in _PARTS
            )
    return now, before


def _checked(
    stored: Mapping[str, Entry], sent: Mapping[str, Entry], longest: float, overlap: float
) -> Memory:
    residuals = {name: entry.decode().reshape(-1) for name, entry in stored.items()}
    if not all(values.dtype == np.float32 and np.isfinite(values).all() for values in residuals.values()):
        raise FormatError("a residual is not finite float32")
    if not (
        0 <= longest < math.inf and math.isfinite(overlap) and all(is_float(e.dtype) for e in sent.values())
    ):
        raise FormatError("its record of the last round is malformed")
    # Copied, since the frames point into the caller's bytes.
    frames = {name: Entry(entry.dtype, entry.shape, bytes(entry.frame)) for name, entry in sent.items()}
    return Memory(residuals, float(longest), frames, float(overlap))
