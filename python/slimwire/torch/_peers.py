"""Small agreements among all the ranks of a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
import torch.distributed as dist

from ..comm import Comm


class Peers(NamedTuple):
    comms: Sequence[Comm]
    groups: Mapping[dist.ProcessGroup, torch.device]
    """Those that reach ranks which no communicator does, such as the shards under HSDP."""

    def maximum(self, values: Sequence[int], dtype: torch.dtype) -> list[int]:
        """Collective. It waits for the calls on a GPU."""
        result = torch.tensor(values, dtype=dtype, device="cpu")
        for comm in self.comms:
            comm.synchronize()
            result = comm.allreduce(result.to("cpu" if comm.device is None else comm.device), "max")
            comm.synchronize()
        for group, device in self.groups.items():
            result = result.to(device)
            group.allreduce(result, dist.ReduceOp.MAX).wait()
        return result.tolist()
