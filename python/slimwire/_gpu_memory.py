"""All that a GpuWorker asks of PyTorch: memory on a GPU, and the current stream.

PyTorch's allocators hand memory out again in stream order, so an array may be dropped as soon as the work that
uses it has been enqueued.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from .errors import ArgumentError


def current_stream(device: int) -> int:
    import torch

    return torch.cuda.current_stream(device).cuda_stream


def empty(shape: tuple[int, ...], dtype: str, device: int) -> Any:
    import torch

    return torch.empty(shape, dtype=getattr(torch, dtype), device=torch.device("cuda", device))


def write(target: Any, values: NDArray[Any]) -> None:
    """Enqueues a copy of `values` as they are now, without waiting."""
    import torch

    with torch.cuda.device(target.device):
        if torch.cuda.is_current_stream_capturing():
            raise ArgumentError(
                "a CUDA graph cannot capture values in host memory: pass CUDA tensors, "
                "and settings from GpuWorker.upload()"
            )
        target.copy_(torch.tensor(values).pin_memory(), non_blocking=True)
