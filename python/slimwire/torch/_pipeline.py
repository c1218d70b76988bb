"""Sends and receives that autograd can go back through."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..comm import CallOptions, Comm
from ..errors import ArgumentError


class Pipeline:
    """Passes activations between the stages of a model through `codec`, and their gradients back.

    Each call waits for its peer's. So the two stages give the same shape and type, agree on whether gradients
    are enabled, and run their backward passes in the same order.

    The last `token_dims` dimensions make one token, which is encoded apart from the others. For a batch of
    images, give 3. Gradients take `codec` too, unless `gradient_codec` is given.

    ```python
    pipeline = slimwire.torch.Pipeline(slimwire.torch.connect(), "rot8")
    if rank == 0:
        pipeline.send(first_half(batch), peer=1).backward()  # receives the gradient, and goes on from it
    else:
        loss(second_half(pipeline.recv(shape, peer=0))).backward()  # ends by sending the gradient
    ```

    The gradient is that of the last stage's loss: a factor on what `send()` returns, such as a loss scale,
    has no effect. Where two stages send at once, put the communicator's own `send` and `recv` in a `group()`.
    On a GPU the calls only enqueue, and a failure is raised by a later call or by `comm.synchronize()`.
    """

    def __init__(
        self, comm: Comm, codec: str = "auto", *, gradient_codec: str | None = None, token_dims: int = 1
    ) -> None:
        if token_dims < 1:
            raise ArgumentError(f"token_dims is {token_dims}, but must be at least 1")
        self.token_dims = token_dims
        self.comm = comm
        self.codec = codec
        self.gradient_codec = codec if gradient_codec is None else gradient_codec

    def send(self, activations: torch.Tensor, peer: int) -> torch.Tensor:
        """Returns a zero that stands for the later stages' loss: its backward() receives their gradient."""
        loss: torch.Tensor = _Send.apply(self._anchor(), activations, self, peer)  # type: ignore[no-untyped-call]
        return loss

    def recv(self, shape: Sequence[int], peer: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Returns activations whose gradient goes back to `peer` in the backward pass."""
        activations: torch.Tensor = _Recv.apply(self._anchor(), self, peer, tuple(shape), dtype)  # type: ignore[no-untyped-call]
        return activations

    def _options(self, codec: str, shape: Sequence[int]) -> CallOptions:
        return CallOptions(codec=codec, token_width=math.prod(shape[-self.token_dims :]))

    def _anchor(self) -> torch.Tensor:
        """An input that needs a gradient, so that even a frozen stage takes part in the backward pass."""
        device = "cpu" if self.comm.device is None else self.comm.device
        return torch.empty(0, device=device, requires_grad=True)


class _Send(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, anchor: torch.Tensor, activations: torch.Tensor, pipeline: Pipeline, peer: int
    ) -> torch.Tensor:
        pipeline.comm.send(activations, peer, **pipeline._options(pipeline.codec, activations.shape))
        context.call = pipeline, peer, activations.shape, activations.dtype
        return anchor.new_zeros(())

    @staticmethod
    def backward(context: Any, weight: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        pipeline, peer, shape, dtype = context.call
        if not dtype.is_floating_point:
            return None, None, None, None
        gradient = weight.new_empty(shape, dtype=dtype)
        options = pipeline._options(pipeline.gradient_codec, shape)
        return None, pipeline.comm.recv(gradient, peer, **options), None, None


class _Recv(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        anchor: torch.Tensor,
        pipeline: Pipeline,
        peer: int,
        shape: tuple[int, ...],
        dtype: torch.dtype,
    ) -> torch.Tensor:
        context.call = pipeline, peer
        options = pipeline._options(pipeline.codec, shape)
        return pipeline.comm.recv(anchor.new_empty(shape, dtype=dtype), peer, **options)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[None, ...]:
        pipeline, peer = context.call
        pipeline.comm.send(gradient, peer, **pipeline._options(pipeline.gradient_codec, gradient.shape))
        return None, None, None, None, None
