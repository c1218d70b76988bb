"""How each parameter travels."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from ..comm import CallOptions
from ..errors import ArgumentError
from ..feedback import Feedback
from ..profile import Link, Profile
from ..report import explain

# Without a residual, these lose too much of a gradient to train with.
_COARSE_CODECS = ("topk", "sign", "int4")


@dataclass(eq=False)
class Route:
    """One parameter's part in one collective."""

    name: str
    options: CallOptions
    report: Any = None
    """The slw_report of its last call."""
    lacks_residual: bool = False
    """The parameter was frozen when residuals were made, so it travels exact."""

    @property
    def feedback(self) -> Feedback | None:
        return self.options.get("feedback")


@dataclass
class Policy:
    """The arguments of `compress()`, checked before any rank waits for another."""

    codec: str
    exact: str | Iterable[str]
    exact_below: int
    feedback: bool | None
    decay: float
    algorithm: str | None
    intra_codec: str | None
    weight_codec: str | None

    def __post_init__(self) -> None:
        self.exact = (self.exact,) if isinstance(self.exact, str) else tuple(self.exact)
        self._is_coarse = {
            codec: _is_coarse(codec) for codec in (None, self.codec, self.intra_codec, self.weight_codec)
        }
        Feedback(0, decay=self.decay)

    def check_names(self, names: Collection[str]) -> None:
        for pattern in self.exact:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ArgumentError(
                    f'the pattern "{pattern}" in `exact` matches no parameter; '
                    f'their names are like "{next(iter(names), "")}"'
                )

    def is_exact(self, name: str, size: int) -> bool:
        return size < self.exact_below or any(fnmatchcase(name, pattern) for pattern in self.exact)

    def needs_feedback(self, options: CallOptions) -> bool:
        is_coarse = self._is_coarse[options.get("codec")] or self._is_coarse[options.get("intra_codec")]
        return is_coarse if self.feedback is None else self.feedback

    def with_feedback(self, options: CallOptions, count: int, rollback: bool) -> CallOptions:
        """`options` with a residual of its own, if it is to have one."""
        if not self.needs_feedback(options):
            return options
        return {**options, "feedback": Feedback(count, decay=self.decay, rollback=rollback)}


def _is_coarse(codec: str | None) -> bool:
    """Whether a codec, or any of a list, needs a residual. Raises if the text names none."""
    candidates = explain(Profile({"inter_node": Link(1e9)}), 1, codec=codec or "none")
    return any(candidate.codec.startswith(_COARSE_CODECS) for candidate in candidates)
