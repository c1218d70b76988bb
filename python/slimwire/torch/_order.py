"""Orders slimwire's NCCL kernels with PyTorch's own.

A kernel that waits for its peers may keep another communicator's from starting, so ranks that start two in
opposite orders can deadlock. NCCL prevents that under NCCL_LAUNCH_ORDER_IMPLICIT, which it reads only once,
at its first launch.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

_VARIABLE = "NCCL_LAUNCH_ORDER_IMPLICIT"


def ask_nccl_for_order() -> None:
    """Does nothing once NCCL may have read the variable: `in_turn_with()` would then wrongly take it to be on."""
    if not dist.is_initialized():
        os.environ.setdefault(_VARIABLE, "1")


@contextmanager
def in_turn_with(streams: Iterable[torch.cuda.Stream], device: torch.device) -> Iterator[None]:
    """Orders the block's GPU work after the work already on `streams`, and before their later work.

    It does nothing if NCCL orders its launches, or during graph capture, when a stream cannot wait for others.
    """
    if device.type != "cuda" or os.environ.get(_VARIABLE) == "1" or torch.cuda.is_current_stream_capturing():
        yield
        return
    ours = torch.cuda.current_stream(device)
    others = [stream for stream in streams if stream != ours]
    for stream in others:
        ours.wait_stream(stream)
    yield
    for stream in others:
        stream.wait_stream(ours)
