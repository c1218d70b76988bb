"""What a call did, and what one would cost."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from . import _abi, _convert
from ._buffer import dtype_code
from ._ffi import text
from .profile import Profile


@dataclass(frozen=True)
class Report:
    codec: str
    algorithm: str
    wire_bytes: int
    """Payload bytes that this rank sent."""
    chunk_bytes: int
    predicted_seconds: float


@dataclass(frozen=True)
class Candidate(Report):
    """One way to make a call."""

    error_bound: float
    """No value of an average or a copy errs by more than this times the largest magnitude in its block."""
    chosen: bool


def read_report(raw: Any) -> Report:
    return Report(
        text(raw.codec), text(raw.algorithm), raw.wire_bytes, raw.chunk_bytes, raw.predicted_seconds
    )


def explain(
    profile: Profile,
    count: int,
    *,
    collective: str = "allreduce",
    nodes: int = 2,
    ranks_per_node: int = 1,
    dtype: Any = "float32",
    op: str = "sum",
    codec: str = "auto",
    algorithm: str | None = None,
    intra_codec: str | None = None,
    feedback: bool = False,
    on_device: bool = False,
) -> list[Candidate]:
    """Prices every codec and algorithm that a call allows, as a communicator with this profile would."""
    query = _abi.Query(
        collective=_convert.result(_abi.Int, _abi.core.collective_parse, collective),
        count=count,
        dtype=dtype_code(dtype),
        op=_convert.op(op),
        nodes=nodes,
        ranks_per_node=ranks_per_node,
        codec=codec,
        algorithm=algorithm,
        intra_codec=intra_codec,
        feedback=bool(feedback),
        on_device=bool(on_device),
    )
    candidates: list[Candidate] = []

    def visit(address: int, error_bound: float, chosen: int, context: None) -> None:
        report = read_report(_abi.Report.from_address(address))
        candidates.append(Candidate(**asdict(report), error_bound=error_bound, chosen=bool(chosen)))

    _abi.core.explain(profile._handle, query, None, _abi.CandidateVisitor(visit), None)
    return candidates
