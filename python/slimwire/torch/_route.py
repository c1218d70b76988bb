"""How one parameter travels in one collective."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..comm import CallOptions, Comm
from ..feedback import Feedback
from ..report import Report, explain
from ._layout import Layout


@dataclass(eq=False)
class Route:
    names: Sequence[str]
    """The usual one comes first."""
    count: int
    """As the collective takes it."""
    options: CallOptions
    """Empty if the parameter stays exact."""
    new_feedback: Callable[..., Feedback] | None = None
    """Set if the model's codec keeps residuals, even for a parameter that stays exact."""
    is_residual_optional: bool = True
    """A saved state may lack it: the parameter may have been frozen then, or small enough to stay exact."""
    priced_count: int = 0
    """If not 0, its codec is the one that a call of this count would choose."""
    layout: Callable[[], Layout] | None = None
    """Set if it carries a gradient. A function, since FSDP's settings may change after `compress()`."""
    report: Any = None
    """The slw_report of its last call."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def feedback(self) -> Feedback | None:
        return self.options.get("feedback")

    def start_residual(self) -> Feedback | None:
        """Makes the residual if one is due. A frozen parameter takes no memory for it until it trains."""
        if self.options and self.new_feedback and not self.feedback:
            self.options["feedback"] = self.new_feedback()
        return self.feedback

    def allow_rollback(self) -> None:
        if self.new_feedback:
            self.new_feedback = partial(self.new_feedback, rollback=True)
            if self.feedback:
                checkpoint, self.options["feedback"] = self.feedback.save(), None
                self.restore_residual(checkpoint)

    def restore_residual(self, checkpoint: Any) -> None:
        # A parameter that is exact now still owes what was saved, and "none" would leave that unsent.
        self.options.setdefault("codec", "float32")
        if feedback := self.start_residual():
            feedback.restore(checkpoint)


class Choices:
    """The codecs and plans of routes that are priced together. Those on one communicator have one list."""

    def __init__(self) -> None:
        self._chosen: dict[tuple[Any, ...], Report] = {}

    def options(self, comm: Comm, route: Route, collective: str, dtype: Any, op: str = "sum") -> CallOptions:
        if not route.priced_count:
            return route.options
        chosen = self._choose(comm, route, collective, dtype, op)
        # "nccl" names no plan: it is what an exact call gets if it asks for none.
        algorithm = None if chosen.algorithm == "nccl" else chosen.algorithm
        return {**route.options, "codec": chosen.codec, "algorithm": algorithm}

    def is_native(self, comm: Comm, route: Route, collective: str, dtype: Any, op: str) -> bool:
        """Whether NCCL's own call would carry the route, with no residual to look after."""
        if not comm._has_nccl or route.feedback:
            return False
        return not route.options or self._choose(comm, route, collective, dtype, op).algorithm == "nccl"

    def _choose(self, comm: Comm, route: Route, collective: str, dtype: Any, op: str) -> Report:
        count, options = route.priced_count or route.count, route.options
        if (key := (comm, collective, count, dtype, op, options["codec"])) not in self._chosen:
            candidates = explain(
                comm.profile,
                count,
                collective=collective,
                nodes=comm.nodes,
                ranks_per_node=-(-comm.ranks // comm.nodes),
                dtype=dtype,
                op=op,
                codec=options["codec"] or "none",
                algorithm=options.get("algorithm"),
                intra_codec=options.get("intra_codec"),
                feedback=route.feedback is not None,
                on_device=comm._has_nccl,
            )
            self._chosen[key] = next(candidate for candidate in candidates if candidate.chosen)
        return self._chosen[key]
