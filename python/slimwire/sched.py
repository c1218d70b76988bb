"""Decides how many draft tokens to verify."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert
from ._abi import core
from ._buffer import as_numpy
from ._ffi import Handle
from .cost import CostTable
from .errors import ArgumentError
from .profile import Profile
from .report import QueryOptions, query

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Forecast:
    """What the cost model expects of a step."""

    budget: int
    """Draft tokens verified, over all requests."""
    tokens: float
    step_seconds: float
    link_seconds: float
    """The part of `step_seconds` that is the price of transfers."""
    tokens_per_sec: float


class SchedulerOptions(TypedDict, total=False):
    policy: str
    """By default "predictive"; or "prefix", "lagged", "fixed", "threshold", or the biased "search"."""
    max_draft: int | None
    """The most draft tokens of one request. By default the whole row, or 7 under "threshold"."""
    min_survival: float | None
    """Tokens less likely than this to be accepted are no candidates. By default 1e-6."""
    threshold: float | None
    """By default 0.1."""
    max_batch_tokens: int
    """Drafts never take a step beyond this. "predictive", "lagged" and "search" also end with the table."""


class Scheduler:
    """Confidences are a row for each request, as a matrix or a list of rows of any lengths.

    Each is the chance that a draft token is accepted if those before it are.
    """

    def __init__(self, table: CostTable | None = None, **options: Unpack[SchedulerOptions]) -> None:
        settings = scheduler_options(table, **options)
        self._handle = Handle("scheduler", core.scheduler_destroy, core.scheduler_create, settings)
        self._forecast = _abi.Forecast()

    @property
    def forecast(self) -> Forecast:
        """That of the last call."""
        return _convert.read(Forecast, self._forecast)

    def add_transfer(
        self, profile: Profile, count: int, *, times: int = 1, **options: Unpack[QueryOptions]
    ) -> None:
        """Adds to every step the price of `times` calls of `count` values for each batch token."""
        with self._handle.lock:
            core.scheduler_add_transfer(self._handle, profile._handle, query(count, **options), times)

    def schedule(self, confidences: Any) -> NDArray[np.int32]:
        """Each request's number of draft tokens to verify, besides the one token that it always gets."""
        offer = pack_confidences(confidences)
        lengths = np.zeros(offer.requests, np.int32)
        with self._handle.lock:
            core.schedule(self._handle, offer, lengths, self._forecast)
        return lengths

    def budget(self, confidences: Any) -> int:
        """The smallest budget with the most tokens a second. For unbiased sampling, give an earlier step's."""
        with self._handle.lock:
            budget = np.zeros(1, np.uintp)
            core.schedule_budget(self._handle, pack_confidences(confidences), budget, self._forecast)
        return int(budget[0])

    def share(self, confidences: Any, budget: int) -> NDArray[np.int32]:
        """Gives up to `budget` tokens to the likeliest candidates."""
        offer = pack_confidences(confidences)
        lengths = np.zeros(offer.requests, np.int32)
        with self._handle.lock:
            core.schedule_share(self._handle, offer, budget, lengths, self._forecast)
        return lengths


def survival(confidences: Any) -> NDArray[np.float32]:
    """The chance that each token of one request is accepted: the running product of its confidences."""
    row = _row(confidences)
    result = np.empty_like(row)
    core.survival(row, row.size, result)
    return result


def scheduler_options(
    table: CostTable | None,
    *,
    policy: str = "predictive",
    max_draft: int | None = None,
    min_survival: float | None = None,
    threshold: float | None = None,
    max_batch_tokens: int = 0,
) -> Any:
    # In C, 0 means the default.
    limits = dict(max_draft=max_draft, min_survival=min_survival, threshold=threshold)
    given = {name: value for name, value in limits.items() if value is not None}
    for name, value in given.items():
        if value < 0:
            raise ArgumentError(f"{name} is {value}, but must not be negative")
    return _abi.SchedulerOptions(
        table=None if table is None else table._handle,
        policy=_convert.result(_abi.Int, core.policy_parse, policy),
        max_batch_tokens=max_batch_tokens,
        **{name: value or _abi.SCHEDULER_ZERO for name, value in given.items()},
    )


def pack_confidences(confidences: Any) -> Any:
    if not isinstance(confidences, list | tuple):
        values = as_numpy(confidences, np.float32, "confidences")
        if values.ndim != 2:
            raise ArgumentError(f"confidences have the shape {values.shape}, but need a row for each request")
        return _abi.Confidences(values=values, requests=len(values), width=values.shape[1])
    rows = [_row(row) for row in confidences]
    counts = np.array([row.size for row in rows], np.int32)
    values = np.zeros((len(rows), counts.max(initial=0)), np.float32)
    for padded, row in zip(values, rows, strict=True):
        padded[: row.size] = row
    return _abi.Confidences(values=values, requests=len(rows), width=values.shape[1], counts=counts)


def _row(confidences: Any) -> NDArray[np.float32]:
    row = as_numpy(confidences, np.float32, "confidences")
    if row.ndim != 1:
        raise ArgumentError(f"one request's confidences have the shape {row.shape}, but must be a row")
    return row
