"""What a call did, and what one would cost."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, TypedDict

from . import _abi, _convert
from ._buffer import dtype_code
from ._ffi import Callbacks
from .profile import Profile

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Report:
    """What a call did."""

    codec: str
    algorithm: str
    wire_bytes: int
    """Payload bytes that this rank sent."""
    chunk_bytes: int
    predicted_seconds: float
    expected_error: float
    """The L2 norm of the error over that of the result or, where a sum's terms cancel, of the terms."""


@dataclass(frozen=True)
class Candidate(Report):
    """One way to make a call."""

    error_bound: float
    """No value of an average or a copy errs by more than this times the largest magnitude in its block."""
    chosen: bool


class QueryOptions(TypedDict, total=False):
    """A call to price, and the cluster that makes it."""

    collective: str
    """By default "allreduce"; or "reduce_scatter", "allgather", "alltoall", "broadcast" or "sendrecv"."""
    nodes: int
    """By default 2."""
    ranks_per_node: int
    dtype: Any
    op: str
    codec: str
    """By default "auto"."""
    algorithm: str | None
    intra_codec: str | None
    feedback: bool
    on_device: bool
    token_width: int


def query(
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
    token_width: int = 0,
) -> Any:
    return _abi.Query(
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
        token_width=token_width,
    )


class _Visitor(Callbacks):
    def __init__(self) -> None:
        self.candidates: list[Candidate] = []

    def visit(self, address: int, error_bound: float, chosen: int) -> None:
        report = _convert.read(Report, _abi.Report.from_address(address))
        self.candidates.append(Candidate(**asdict(report), error_bound=error_bound, chosen=bool(chosen)))


def explain(profile: Profile, count: int, **options: Unpack[QueryOptions]) -> list[Candidate]:
    """Prices every codec and algorithm that a call allows, as a communicator with this profile would."""
    visitor = _Visitor()
    visit = visitor.callback(_abi.CandidateVisitor, "visit")
    _abi.core.explain(profile._handle, query(count, **options), None, visit, visitor.context)
    return visitor.candidates
