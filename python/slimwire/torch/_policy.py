"""Decides from the arguments of `compress()` how each parameter travels."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from ..codec import CodecInfo, codec_info
from ..comm import CallOptions
from ..errors import ArgumentError
from ..feedback import Feedback
from ..profile import Link, Profile
from ..report import explain
from ._route import Route

# By default, parameters below _SMALL values stay exact while they hold at most _SMALL_SHARE of what is
# trained. Those below _TINY always do, since they fill no block.
_SMALL, _SMALL_SHARE, _TINY = 4096, 0.1, 64

# About the values in one of DDP's buckets. It is fixed, so that no result depends on their real size.
_MOST_TOGETHER = 1 << 22


class Parameter(NamedTuple):
    names: Sequence[str]
    size: int
    is_trained: bool


@dataclass
class Policy:
    """The arguments of `compress()`, checked before any rank waits for another."""

    codec: str
    exact: str | Iterable[str]
    exact_below: int | None
    feedback: bool | None
    decay: float
    algorithm: str | None
    intra_codec: str | None
    weight_codec: str | None

    def __post_init__(self) -> None:
        self.exact = (self.exact,) if isinstance(self.exact, str) else tuple(self.exact)
        self._candidates = {
            text: candidates(text) for text in (None, self.codec, self.intra_codec, self.weight_codec)
        }
        for codec, info in self._candidates[self.weight_codec].items():
            if info.is_sparse or (info.needs_feedback and info.error_bound >= 1):
                raise ArgumentError(
                    f'weight_codec is "{self.weight_codec}", but {codec} loses most of what it is given, and '
                    'weights have no residual to make up for that; use a codec such as "bfloat16" or "rot8"'
                )
        self._weights_below = self._gradients_below = _SMALL if self.exact_below is None else self.exact_below
        Feedback(0, decay=self.decay)

    def fit(self, parameters: Collection[Parameter]) -> None:
        """Checks the patterns against a model's parameters, and settles which of those are small."""
        names = [name for parameter in parameters for name in parameter.names]
        for pattern in self.exact:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ArgumentError(
                    f'the pattern "{pattern}" in `exact` matches no parameter; '
                    f'their names are like "{next(iter(names), "")}"'
                )
        trained = [parameter for parameter in parameters if parameter.is_trained]
        sizes = sorted(parameter.size for parameter in trained if not self._is_named(parameter))
        if self.exact_below is None:
            self._gradients_below = _default_exact_below(sizes)
        if trained and not (sizes and sizes[-1] >= self._gradients_below):
            warnings.warn(
                "no gradient will be compressed: every parameter that is trained matches `exact`, or has fewer "
                f"values than exact_below, which is {self._gradients_below}",
                stacklevel=4,
            )

    def gradient_route(
        self, parameter: Parameter, lossy: CallOptions, count: int, terms: int = 1, *, rollback: bool
    ) -> Route:
        """`terms` is how many times `count` values the collective takes from this rank."""
        route = self._route(parameter, lossy, count, self._gradients_below)
        if self._needs_feedback(lossy):
            route.new_feedback = partial(Feedback, count * terms, decay=self.decay, rollback=rollback)
        if parameter.is_trained and route.start_residual():
            route.is_residual_optional = parameter.size < _SMALL
        return route

    def weight_route(self, parameter: Parameter, count: int) -> Route:
        return self._route(parameter, CallOptions(codec=self.weight_codec), count, self._weights_below)

    def price_together(self, routes: Iterable[Route]) -> None:
        """For routes that share messages. Priced alone, each would seem bound by latency, and stay exact."""
        choosers = [route for route in routes if len(self._candidates[route.options.get("codec")]) > 1]
        total = min(sum(route.count for route in choosers), _MOST_TOGETHER)
        for route in choosers:
            route.priced_count = total if route.count < total else 0

    def _route(self, parameter: Parameter, lossy: CallOptions, count: int, exact_below: int) -> Route:
        is_exact = parameter.size < exact_below or self._is_named(parameter)
        return Route(parameter.names, count, {} if is_exact else lossy.copy())

    def _is_named(self, parameter: Parameter) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.exact for name in parameter.names)

    def _needs_feedback(self, lossy: CallOptions) -> bool:
        if self.feedback is not None:
            return self.feedback
        texts = lossy.get("codec"), lossy.get("intra_codec")
        return any(info.needs_feedback for text in texts for info in self._candidates[text].values())


def candidates(text: str | None) -> dict[str, CodecInfo]:
    """The codecs that a name, a list or "auto" may choose. Raises if the text names none."""
    priced = explain(Profile({"inter_node": Link(1e9)}), 1, codec=text or "none")
    return {candidate.codec: codec_info(candidate.codec) for candidate in priced}


def _default_exact_below(sizes: Sequence[int]) -> int:
    """`sizes` ascend. Where only adapters are trained, as under LoRA, the small parameters are the traffic."""
    budget = _SMALL_SHARE * sum(sizes)
    too_many = (size for size, total in zip(sizes, accumulate(sizes), strict=True) if total > budget)
    return max(_TINY, min(next(too_many, _SMALL), _SMALL))
