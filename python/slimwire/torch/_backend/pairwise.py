"""Sends and receives that pass through host memory, as frames or as they are. Gloo carries them.

So tags, receives from any rank and the order of waiting all work as they do for exact CPU tensors.

Exact CUDA tensors come this way too. Most releases of PyTorch do not tell a Python process group where a
batch_isend_irecv() begins and ends, and outside a batch, two ranks that both send first deadlock under NCCL.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
import torch.distributed as dist

from ...codec import decode, encode, frame_info, frame_size
from .jobs import fill
from .rules import Rules, slow_link_choice
from .work import Joined

# Gloo accepts a message that is shorter than its receive. Under a tag of their own, a frame's bytes cannot be taken
# for values by a rank that expects an exact message.
_FRAME_TAG = 1 << 30

Post = Callable[[list[torch.Tensor], int], dist.Work]
"""Sends or receives with a tag."""


def send(rules: Rules, post: Post, tensor: torch.Tensor, tag: int) -> dist.Work:
    if not rules.compresses("send", tensor):
        return post([tensor.cpu().contiguous() if tensor.is_cuda else tensor], tag)
    frame = encode(tensor.detach().reshape(-1), slow_link_choice(rules.codec, tensor.dtype))
    return post([torch.frombuffer(bytearray(frame), dtype=torch.uint8)], tag ^ _FRAME_TAG)


def recv(rules: Rules, post: Post, tensor: torch.Tensor, tag: int) -> dist.Work:
    if rules.compresses("send", tensor):
        return _recv_frame(slow_link_choice(rules.codec, tensor.dtype), post, tensor, tag)
    if not tensor.is_cuda:
        return post([tensor], tag)
    staged = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
    return Joined([post([staged], tag)], [tensor], partial(fill, [tensor], staged))


def _recv_frame(codec: str, post: Post, tensor: torch.Tensor, tag: int) -> dist.Work:
    # A message that is longer than its receive ends the process, so leave room for a sender's wider codec.
    size = max(frame_size(each, tensor.numel(), tensor.dtype) for each in (codec, "none"))
    room = torch.empty(size, dtype=torch.uint8, device="cpu")

    @torch.inference_mode()
    def unpack() -> None:
        data = room.numpy()
        decode(data[: frame_info(data).size], out=tensor)

    return Joined([post([room], tag ^ _FRAME_TAG)], [tensor], unpack)
