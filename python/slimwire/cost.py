"""Tables of how long a decode step takes."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import _abi, _convert
from ._abi import core
from ._buffer import as_numpy
from ._ffi import Callbacks, Handle
from .errors import Error


class _Steps(Callbacks):
    def __init__(self, step: Callable[[int], Any], own_clock: bool) -> None:
        self._step, self._own_clock = step, own_clock

    def step(self, tokens: int, seconds_address: int) -> None:
        result = self._step(tokens)
        if self._own_clock:
            _abi.Double.from_address(seconds_address).value = result


class CostTable:
    """A step of R requests and b draft tokens in all has R + b batch tokens.

    A table never changes, and can be pickled. Make one with the class methods.
    """

    def __init__(self, create: Callable[..., Any], *arguments: Any) -> None:
        self._handle = Handle("cost table", core.cost_table_destroy, create, *arguments)

    @classmethod
    def floor(cls, steps_per_sec: Mapping[int, float], max_batch_tokens: int = 0) -> CostTable:
        """Steps a second by batch tokens. A step costs what the last probe at or below it does."""
        return cls(core.cost_table_create_floor, *_probes(steps_per_sec), max_batch_tokens)

    @classmethod
    def curve(cls, steps_per_sec: Mapping[int, float]) -> CostTable:
        """Steps a second by batch tokens, interpolated between probes."""
        return cls(core.cost_table_create_curve, *_probes(steps_per_sec))

    @classmethod
    def additive(cls, bias: float, alpha: Mapping[int, float], theta: Mapping[int, float]) -> CostTable:
        """Seconds: bias + alpha(requests) + theta(batch tokens), each interpolated."""
        return cls(core.cost_table_create_additive, bias, *_probes(alpha), *_probes(theta))

    @classmethod
    def default(cls) -> CostTable:
        """From 200 steps a second at 1 token to 5 at 512. It describes no real machine."""
        return cls(core.cost_table_create_default)

    @classmethod
    def placeholder(cls, max_batch_tokens: int) -> CostTable:
        """For an engine that is not yet measured: drafts look free."""
        return cls(core.cost_table_create_placeholder, max_batch_tokens)

    @classmethod
    def measure(
        cls,
        step: Callable[[int], object],
        tokens: Sequence[int] | None = None,
        *,
        max_batch_tokens: int = 0,
        kind: str = "floor",
        repeats: int = 5,
        own_clock: bool = False,
    ) -> CostTable:
        """Times `step(batch_tokens)` at each of `tokens`, or else at sizes up to `max_batch_tokens` or 256.

        With `own_clock`, `step` returns its seconds. The calls depend on the arguments alone, so `step` may
        be collective. Its exceptions pass through.
        """
        steps = _Steps(step, own_clock)
        sizes = None if tokens is None else as_numpy(tokens, np.int64, "tokens")
        options = _abi.MeasureOptions(
            kind=_convert.choice("kind", kind, _abi.COST_KINDS),
            repeats=repeats,
            tokens=sizes,
            count=0 if sizes is None else sizes.size,
            max_batch_tokens=max_batch_tokens,
        )
        try:
            return cls(
                core.cost_table_measure, steps.callback(_abi.StepFunction, "step"), steps.context, options
            )
        except Error as error:
            raised = error.__cause__ or error
        raise raised

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> CostTable:
        """Floor and additive tables are in SGLang's format."""
        return cls(core.cost_table_load, path)

    @classmethod
    def from_json(cls, text: str | bytes) -> CostTable:
        return cls(core.cost_table_parse, *_convert.json_bytes(text))

    def to_json(self) -> str:
        return _convert.to_json(core.cost_table_format, self._handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole or not at all."""
        core.cost_table_save(self._handle, path)

    @property
    def kind(self) -> str:
        return _abi.COST_KINDS[int(core.cost_table_kind(self._handle))]

    @property
    def max_batch_tokens(self) -> int:
        """A floor table's stored limit, or 0. "predictive", "lagged" and "search" add no draft beyond it."""
        return int(core.cost_table_max_batch_tokens(self._handle))

    @property
    def is_placeholder(self) -> bool:
        return bool(core.cost_table_is_placeholder(self._handle))

    def steps_per_sec(self, tokens: int, requests: int = 1) -> float:
        return float(core.cost_table_steps_per_sec(self._handle, requests, tokens))

    def seconds(self, tokens: int, requests: int = 1) -> float:
        return float(core.cost_table_seconds(self._handle, requests, tokens))

    def __reduce__(self) -> tuple[Any, ...]:
        return CostTable.from_json, (self.to_json(),)


def _probes(points: Mapping[int, float]) -> tuple[Any, Any, int]:
    sizes = sorted(points)
    values = as_numpy([points[size] for size in sizes], np.float64, "a table").reshape(len(sizes))
    return as_numpy(sizes, np.int64, "a table's keys"), values, len(sizes)
