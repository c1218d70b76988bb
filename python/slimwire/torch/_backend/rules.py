"""Which calls the back end compresses, and with what."""

from __future__ import annotations

import functools
import operator
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend

from ...codec import codec_info
from ...errors import ArgumentError
from ...profile import Link, Profile
from ...report import Candidate, explain

_ON_REQUEST = "gather", "all_to_all", "send"

# Smaller sums tend to be losses, norms and counts, which steer a program, and gain little.
_EXACT_BELOW = 16384

# A program that sums in fp64 wants more than any codec keeps.
_FLOATS = torch.float32, torch.bfloat16, torch.float16


@dataclass(frozen=True)
class Rules:
    """Ranks must decide alike, so a decision rests only on what PyTorch requires to be the same on all."""

    codec: str
    also: tuple[str, ...]
    exact_below: int

    def suits(self, kind: str, tensor: torch.Tensor) -> bool:
        """Whether a call of this kind, "sum" or one of `also`, can gain on such values."""
        return (
            (kind == "sum" or kind in self.also)
            and tensor.dtype in _FLOATS
            and _fewest_bits(self.codec) < 8 * tensor.element_size()
            and _is_plain(tensor)
        )

    def compresses(self, kind: str, tensor: torch.Tensor, parts: int = 1) -> bool:
        """The same, if a call on `parts` such tensors is also large enough."""
        return tensor.numel() * parts >= self.exact_below and self.suits(kind, tensor)


class BackendOptions(Backend.Options):
    """The `pg_options` of a process group whose back end is "slimwire".

    ```python
    import slimwire.torch

    dist.init_process_group("slimwire", pg_options=slimwire.torch.BackendOptions("rot8"))
    dist.all_reduce(activations)
    ```

    The group compresses large sums and averages of float32, bfloat16 and float16 tensors: every form of all-reduce
    and reduce-scatter. All else goes, exact, to Gloo or NCCL, and so does a tensor whose type is no wider than the
    codec. A group that is given no options takes those of the default group.

    A failure is raised by the call's `wait()`, as a `slimwire.Error` that is also a `RuntimeError`. The group then
    refuses to compress. For CUDA tensors, `wait()` therefore blocks the host until the call is complete.

    Args:
        codec: A codec, a list "a/b/c", "auto" or "auto:error=E". By default `SLW_CODEC`, or else "auto". The back end
            cannot know what a tensor holds, so "auto" means "none/bfloat16", which keeps each value to its own
            precision. Top-k and "sign" are refused, since a call has no residual.
        also: Which calls to compress besides sums. Weights and checkpoints travel by these, so the default is none.
            "gather" is all-gather and gather. "all_to_all" holds for calls of any size, since no rank knows the
            others' sizes. "send" is sends and receives, which choose from a list as if the link were slow.
        exact_below: Tensors with fewer values stay exact. Gathers and reduce-scatters count all the ranks' parts.
        profile: As for `slimwire.Comm`. Without one, the group's first compressed call measures the links.

    Raises:
        ArgumentError: If an option is wrong. Making the group raises `MismatchError` if its ranks' options differ.
    """

    def __init__(
        self,
        codec: str | None = None,
        *,
        also: str | Iterable[str] = (),
        exact_below: int = _EXACT_BELOW,
        profile: Profile | str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__("slimwire")
        codec = _codec_of_environment() if codec is None else codec
        self._rules = Rules(_resolve(codec), _check_also(also), _check_count(exact_below))
        self._profile = profile


# The open use_codec() blocks. Not thread-local: autograd makes the calls of a backward pass on its own threads.
_changes: dict[object, tuple[dist.ProcessGroup | None, dict[str, Any]]] = {}


@contextmanager
def use_codec(
    codec: str,
    *,
    also: str | Iterable[str] | None = None,
    exact_below: int | None = None,
    group: dist.ProcessGroup | None = None,
) -> Iterator[None]:
    """Changes the codec of the "slimwire" back end for the calls that start inside the `with` block.

    ```python
    with slimwire.torch.use_codec("none"):
        dist.all_reduce(histogram)    # exact
    ```

    All the ranks of a call must make it under the same settings; one that stays exact alone makes the call time out.
    Blocks nest, and hold for every thread of the process. Groups of other back ends are not affected, and nor is
    `compress()`. Put the block around a compiled function: inside one, it breaks the graph.

    Args:
        codec: As for `BackendOptions`. "none" makes every call exact.
        also: As for `BackendOptions`. By default it stays as it is.
        exact_below: Likewise.
        group: The only group to change. By default all.
    """
    _stay_out_of_graph()
    change: dict[str, Any] = {"codec": _resolve(codec)}
    if also is not None:
        change["also"] = _check_also(also)
    if exact_below is not None:
        change["exact_below"] = _check_count(exact_below)
    key = object()
    try:
        _changes[key] = group, change
        yield
    finally:
        _changes.pop(key, None)


def current(rules: Rules, group: dist.ProcessGroup) -> Rules:
    """A group's own rules, as `use_codec()` has changed them."""
    for target, change in tuple(_changes.values()):
        if target is None or target is group:
            rules = replace(rules, **change)
    return rules


@functools.cache
def slow_link_choice(codec: str, dtype: torch.dtype) -> str:
    """The single codec for a send, whose two ranks cannot make the whole group measure a link."""
    return next(candidate.codec for candidate in _candidates(codec, dtype) if candidate.chosen)


def _stay_out_of_graph() -> None:
    """If torch.compile traced the block, it would be open only during tracing, and not when the graph runs."""
    if torch.compiler.is_compiling():
        torch._dynamo.graph_break()


def _codec_of_environment() -> str:
    try:
        return _resolve(os.environ.get("SLW_CODEC") or "auto")
    except ArgumentError as error:
        raise ArgumentError(f"SLW_CODEC: {error}") from None


@functools.cache
def _resolve(codec: str) -> str:
    if not isinstance(codec, str):
        raise TypeError(f"codec must be a string, not {type(codec).__name__}")
    for candidate in _candidates(codec):
        info = codec_info(candidate.codec)
        # A relative error bound of 1 means that the codec may drop a value entirely.
        if info.needs_feedback and info.error_bound >= 1:
            raise ArgumentError(
                f'"{candidate.codec}" cannot work without error feedback, which torch.distributed calls do not '
                'have; use compress() or LocalSteps, or a codec such as "fp8" or "rot4"'
            )
    # A tensor may hold small counts beside large sums. Only a cast keeps the relative precision of each value.
    return "none/bfloat16" if "auto" in codec.lower() and "=" not in codec else codec


def _candidates(codec: str, dtype: torch.dtype = torch.float32) -> list[Candidate]:
    slow = Profile({"inter_node": Link(1e6)})
    return explain(slow, 1 << 20, collective="sendrecv", dtype=dtype, codec=codec)


@functools.cache
def _fewest_bits(codec: str) -> float:
    return min(codec_info(candidate.codec).bits for candidate in _candidates(codec))


def _check_also(also: str | Iterable[str]) -> tuple[str, ...]:
    kinds = (also,) if isinstance(also, str) else tuple(also)
    for kind in kinds:
        if kind not in _ON_REQUEST:
            raise ArgumentError(f'`also` holds "{kind}", but may hold only {", ".join(_ON_REQUEST)}')
    return tuple(kind for kind in _ON_REQUEST if kind in kinds)


def _check_count(exact_below: int) -> int:
    if operator.index(exact_below) < 0:
        raise ArgumentError(f"exact_below is {exact_below}, but must not be negative")
    return operator.index(exact_below)


def _is_plain(tensor: torch.Tensor) -> bool:
    """A subclass that takes part in dispatch, as DTensor does, may have no memory of its own."""
    return (
        (tensor.is_cpu or tensor.is_cuda)
        and tensor.layout == torch.strided
        and not tensor.is_nested
        and type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    )
