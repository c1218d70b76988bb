"""The arithmetic of local steps: how far a rank has drifted from the shared weights, and its exchange.

Nothing changes until an exchange has succeeded. So one that fails, or is dropped, loses nothing: the drift is
still in the rank's own weights.

Every rank must compute the same bits for the shared weights, whatever its processor. So the code here never
uses an operation that may fuse a multiplication with an addition, such as `add(alpha=)`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from ..codec import codec_info, decode, decode_add, encode
from ..comm import Comm

# A bucket takes parameters up to this many values, which bounds the temporary memory of an exchange.
_BUCKET_VALUES = 1 << 22


class OuterStep(NamedTuple):
    """SGD with Nesterov momentum, on the ranks' mean drift."""

    lr: float
    momentum: float
    among_senders: bool
    """Each value is averaged over the ranks that sent it, and the others take the result."""


class Bucket:
    """Parameters of one type and device, which travel as one flat array.

    Its tensors are replaced and never changed in place, so a saved state can share them.
    """

    def __init__(self, parameters: Mapping[str, torch.Tensor]) -> None:
        self.parameters = parameters
        self.shared = _widen(self.read())
        """The same on every rank."""
        self.velocity: torch.Tensor | None = None
        """The outer momentum, also the same on every rank."""
        self.carry: torch.Tensor | None = None
        """The rounding error from when weights were last written to 16-bit parameters. It counts as drift."""
        self.sent: torch.Tensor | None = None
        """On the host, this rank's part of an exchange that has yet to be applied: a frame, or the drift."""
        self.rounds = 0
        """The exchanges that have been applied."""

    def start_afresh(self) -> None:
        """Takes the parameters, which must be the same on every rank, as the shared weights."""
        self.shared, self.velocity, self.carry = _widen(self.read()), None, None

    def read(self) -> torch.Tensor:
        return torch.cat([values.reshape(-1) for values in self._values()])

    def write(self, weights: torch.Tensor) -> None:
        targets = self._values()
        parts = weights.split_with_sizes([target.numel() for target in targets])
        for target, part in zip(targets, parts, strict=True):
            target.copy_(part.view_as(target))

    def drift(self) -> torch.Tensor:
        own = self.read().to(self.shared)
        if self.carry is not None:
            own += self.carry
        return own.sub_(self.shared)

    def prepare(self, codec: str) -> None:
        drift = self.drift()
        # A rank keeps as drift what such a codec leaves out, so it encodes here, to know exactly what it sent.
        if codec_info(codec).needs_feedback:
            self.sent = torch.frombuffer(bytearray(encode(drift, codec)), dtype=torch.uint8)
        else:
            self.sent = drift.cpu()

    def apply(self, received: torch.Tensor, outer: OuterStep | None) -> None:
        """`received` is every rank's frame, or the mean drift. Without `outer`, that mean is added as it is."""
        among_senders = outer is not None and outer.among_senders
        if among_senders:
            update = self._average_senders(received)
        elif received.dtype == torch.uint8:
            update = self._add_frames(received).mul_(1 / len(received))
        else:
            update = received.to(self.shared.device)
        velocity = self.velocity
        if outer and outer.momentum:
            velocity = update if velocity is None else (velocity * outer.momentum).add_(update)
            update = (velocity * outer.momentum).add_(update)
        if outer and outer.lr != 1:
            update = update * outer.lr
        self.move_to(self.shared + update, velocity, among_senders)

    def move_to(self, shared: torch.Tensor, velocity: torch.Tensor | None, among_senders: bool) -> None:
        """Ends an exchange. The rank keeps the drift that it did not send, and all that came since.

        With `among_senders`, it gives up its drift in the values that only other ranks sent.
        """
        assert self.sent is not None
        own = self.drift()
        sent = self._add_frames(self.sent[None]) if self.sent.dtype == torch.uint8 else self.sent.to(own)
        own -= sent
        if among_senders:
            own.masked_fill_((shared != self.shared) & (sent == 0), 0)
        own += shared
        dtype = self._values()[0].dtype
        carry = None if dtype == own.dtype else own - own.to(dtype)
        self.write(own)
        self.shared, self.velocity, self.carry, self.sent = shared, velocity, carry, None
        self.rounds += 1

    def _average_senders(self, frames: torch.Tensor) -> torch.Tensor:
        total, senders = torch.zeros_like(self.shared), torch.zeros_like(self.shared)
        for frame in frames:
            values = self._add_frames(frame[None])
            total += values
            senders += values != 0
        return total.div_(senders.clamp_(min=1))

    def _add_frames(self, frames: torch.Tensor) -> torch.Tensor:
        total = torch.zeros_like(self.shared, dtype=torch.float32)
        for frame in frames.numpy():
            if total.is_cuda:
                total += decode(frame, out=torch.empty_like(total))
            else:
                decode_add(frame, total)
        return total.to(self.shared.dtype)

    def _values(self) -> list[torch.Tensor]:
        tensors = (parameter.detach() for parameter in self.parameters.values())
        return [torch.view_as_real(tensor) if tensor.is_complex() else tensor for tensor in tensors]


def _widen(values: torch.Tensor) -> torch.Tensor:
    return values if values.dtype == torch.float64 else values.float()


def make_buckets(parameters: Mapping[str, torch.Tensor]) -> list[Bucket]:
    kinds: defaultdict[object, list[dict[str, torch.Tensor]]] = defaultdict(list)
    room: dict[object, int] = {}
    for name, parameter in parameters.items():
        kind = parameter.device, parameter.dtype
        if parameter.numel() > room.get(kind, 0):
            kinds[kind].append({})
            room[kind] = _BUCKET_VALUES
        kinds[kind][-1][name] = parameter
        room[kind] -= parameter.numel()
    return [Bucket(members) for each in kinds.values() for members in each]


class Exchange:
    """Moves what the buckets have prepared, on the communicator's progress thread.

    Only host memory travels, also for parameters on a GPU. An NCCL call that stayed in flight during the next
    steps could deadlock with those of another communicator.
    """

    def __init__(self, comm: Comm, buckets: Sequence[Bucket], codec: str) -> None:
        self._buckets, self._received = list(buckets), []
        with comm.group(wait=False) as self._request:
            for bucket in buckets:
                assert bucket.sent is not None
                if bucket.sent.dtype == torch.uint8:
                    self._received.append(comm.allgather(bucket.sent))
                else:
                    # With the plan named, no result depends on how fast the links were measured to be.
                    self._received.append(
                        comm.allreduce(bucket.sent, "avg", codec=codec, algorithm="twoshot")
                    )

    def wait(self) -> None:
        self._request.wait()

    def apply(self, outer: OuterStep | None) -> int:
        """Waits, moves the weights, and gives the bytes that this rank sent."""
        self.wait()
        for bucket, received in zip(self._buckets, self._received, strict=True):
            # After an error, such as a lack of memory, a second try must skip the buckets that are done.
            if bucket.sent is not None:
                bucket.apply(received, outer)
        return sum(report.wire_bytes for report in self._request.reports)
