"""Compressed gradients for DDP and FSDP2, and compressed activations for pipeline stages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import torch
from torch.nn.parallel import DistributedDataParallel

from ..comm import CommOptions
from ..errors import ArgumentError
from . import _version  # noqa: F401
from ._backend import BackendOptions, use_codec
from ._backend import register as _register_backend
from ._connect import connect
from ._ddp import compress_ddp
from ._local import LocalSteps
from ._order import ask_nccl_for_order as _ask_nccl_for_order
from ._pipeline import Pipeline
from ._policy import Policy
from ._state import State

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["BackendOptions", "LocalSteps", "Pipeline", "State", "compress", "connect", "use_codec"]

_register_backend()
_ask_nccl_for_order()


def compress(
    model: torch.nn.Module,
    codec: str = "auto",
    *,
    exact: str | Iterable[str] = (),
    exact_below: int | None = None,
    feedback: bool | None = None,
    decay: float = 0.0,
    scaler: torch.amp.GradScaler | None = None,
    algorithm: str | None = None,
    intra_codec: str | None = None,
    weight_codec: str | None = None,
    **options: Unpack[CommOptions],
) -> State:
    """Averages the gradients of a DDP or FSDP2 model through `codec`. All its ranks call this alike.

    If ranks later disagree or one goes missing, `backward()` raises `MismatchError`, `PeerTimeoutError` or
    `TransportError`.

    Args:
        exact: Shell-style patterns for parameters that stay exact. Any of a parameter's names may match.
        exact_below: Parameters with fewer values than this stay exact. By default 4096, or less if those
            would hold over a tenth of the trained values, not counting those that `exact` names.
        feedback: Whether to keep residuals. By default, if a codec that may be chosen needs them, as top-k,
            "sign" and "int4" do. A frozen parameter gets its residual when it first travels.
        decay: The fraction of a residual that is forgotten at each step.
        scaler: The GradScaler whose scale and skipped steps the residuals follow. By default, the one that
            scaled the loss. To learn that, a model with residuals wraps the method `GradScaler.scale`.
        algorithm: By default the link model chooses.
        intra_codec: For sums within a node under "hierarchical", or within a shard group under HSDP.
        weight_codec: For FSDP2's all-gather of weights. Top-k and "sign" are refused.
        options: As for `slimwire.Comm`.
    """
    # torch.compile() wraps the module that it is given.
    inner = getattr(model, "_orig_mod", model)
    policy = Policy(codec, exact, exact_below, feedback, decay, algorithm, intra_codec, weight_codec)
    if not isinstance(inner, DistributedDataParallel):
        from ._fsdp import compress_fsdp  # FSDP is slow to import.

        return compress_fsdp(inner, model, policy, scaler, options)
    if weight_codec is not None:
        raise ArgumentError(f'weight_codec is "{weight_codec}", but DDP sends no weights')
    return compress_ddp(inner, model, policy, scaler, options)
