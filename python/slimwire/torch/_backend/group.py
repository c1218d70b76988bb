"""The process group that PyTorch calls.

It must never fall back on its base class. A method that is not overridden enters C++ holding the GIL, which Gloo's
threads need to release a tensor, and the two deadlock. So every method that does not compress goes to an inner, plain
group, whose binding lets go of the GIL.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cached_property, partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from ...comm import Comm
from ...errors import MismatchError
from .._connect import connect
from . import calls, jobs, pairwise
from .lanes import GpuLane, HostLane
from .rules import BackendOptions, Rules, current
from .work import Joined

NAME = "slimwire"

_Type = dist.ProcessGroup.BackendType


class Group(dist.ProcessGroup):
    def __init__(self, place: Any, pg_options: object) -> None:
        """`place` has the store, rank and size that torch.distributed gives a back end."""
        # Only this constructor lets C++ call a subclass's methods.
        super().__init__(place.group_rank, place.group_size)  # type: ignore[call-arg]
        self._options = _own_options(pg_options)
        self._store, self._timeout = place.store, place.timeout
        self._inner = dist.ProcessGroup(place.store, place.group_rank, place.group_size)
        self._lanes: dict[torch.device, HostLane | GpuLane] = {}
        self._batch: list[dist.Work | None] | None = None
        """The calls since _start_coalescing()."""

        self._add_backend("cpu", _Type.GLOO, _make_gloo(place))
        self._has_nccl = dist.is_nccl_available() and torch.cuda.is_available()
        if self._has_nccl:
            self._add_backend("cuda", _Type.NCCL, _make_nccl(place, pg_options))
        self._compare_rules()

    def _add_backend(self, device: str, kind: Any, backend: Any) -> None:
        # C++ asks a group for its back ends without passing through Python.
        for group in (self, self._inner):
            dist.ProcessGroup._register_backend(group, torch.device(device), kind, backend)
            dist.ProcessGroup._set_default_backend(group, kind)

    def _compare_rules(self) -> None:
        """With different rules, one rank could compress a call that another gives to Gloo, and both would hang."""
        rules = self._options._rules
        text = f'"{rules.codec}" from {rules.exact_below} values, also for [{", ".join(rules.also)}]'
        own = torch.frombuffer(bytearray(text.encode().ljust(256)[:256]), dtype=torch.uint8)
        everyone = [torch.empty_like(own) for _ in range(self.size())]
        self._inner.allgather([everyone], [own]).wait()
        texts = [each.numpy().tobytes().decode(errors="replace").rstrip() for each in everyone]
        for rank, other in enumerate(texts):
            if other != texts[0]:
                raise MismatchError(
                    f"the ranks differ in SLW_CODEC or pg_options: rank 0 has {texts[0]}, but rank {rank} has {other}"
                )

    @cached_property
    def _device_types_to_compress(self) -> set[str]:
        """Under "cpu:gloo,cuda:slimwire", PyTorch gives this group the CPU's calls too, which must stay exact."""
        pairs = (pair.split(":") for pair in dist.get_backend_config(self).split(","))
        return {device for device, backend in pairs if backend == NAME}

    def _rules(self, tensor: Tensor) -> Rules:
        rules = current(self._options._rules, self)
        applies = self.size() > 1 and tensor.device.type in self._device_types_to_compress
        return rules if applies else replace(rules, codec="none")

    def _lane(self, device: torch.device) -> HostLane | GpuLane:
        if device not in self._lanes:
            start = partial(
                _connect, self._store, self.rank(), self.size(), device, self._timeout, self._options
            )
            self._lanes[device] = GpuLane(start, device) if device.type == "cuda" else HostLane(start)
        return self._lanes[device]

    def _exact(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        call = partial(getattr(self._inner, method), *arguments, **keywords)
        tensor = calls.first_tensor(arguments) if self._has_nccl else None
        lane = self._lane(tensor.device) if tensor is not None and tensor.is_cuda else None
        result = lane.in_turn(call) if isinstance(lane, GpuLane) else call()
        return self._note(result) if isinstance(result, dist.Work) else result

    def _collective(self, method: str, /, *arguments: Any, **keywords: Any) -> Any:
        arguments = calls.unwrapped(arguments)
        tensor = calls.first_tensor(arguments)
        call = tensor is not None and calls.read(
            method, arguments, keywords, self._rules(tensor), self.rank(), self.size()
        )
        if not call and method == "alltoall" and self._is_host_exchange(*arguments[:2]):
            return self._exchange_joined(*arguments, **keywords)
        if not call:
            return self._exact(method, *arguments, **keywords)
        rest = self._exact(method, *call.rest, **keywords) if call.rest else None
        first = call.jobs[0]
        work = self._lane([*first.inputs, *first.outputs][0].device).start(
            call.jobs, call.outputs, call.is_async
        )
        work = work if rest is None else Joined([work, rest], call.outputs)
        work.default_timeout = call.timeout
        if c10d._allow_inflight_collective_as_graph_input():
            for output in call.outputs:
                c10d._register_work(output, work)
        return self._note(work)

    def _is_host_exchange(self, outputs: Sequence[Tensor] = (), inputs: Sequence[Tensor] = ()) -> bool:
        kinds = {(tensor.is_cpu, tensor.dtype) for tensor in (*outputs, *inputs)}
        return len(outputs) == len(inputs) == self.size() and kinds == {(True, inputs[0].dtype)}

    def _exchange_joined(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], *arguments: Any, **keywords: Any
    ) -> dist.Work:
        """An exact all-to-all of lists, as an all-to-all of one concatenated tensor.

        Gloo's own is missing in PyTorch 2.9, and later takes only equal sizes. torch.distributed.nn avoids it,
        but only for a back end that is named "gloo".
        """
        received, sent = ([tensor.numel() for tensor in tensors] for tensors in (outputs, inputs))
        source = jobs.joined(inputs).detach()
        target = source.new_empty(sum(received))
        work = self._inner.alltoall_base(target, source, received, sent, *arguments, **keywords)
        return self._note(Joined([work], outputs, partial(jobs.fill, outputs, target)))

    def _pairwise(
        self, move: Callable[..., dist.Work], post: pairwise.Post, tensors: Any, tag: int
    ) -> dist.Work:
        tensors = calls.unwrapped(tensors)
        if len(tensors) != 1:
            return self._note(post(tensors, tag))
        return self._note(move(self._rules(tensors[0]), post, tensors[0], tag))

    def _note(self, work: dist.Work) -> dist.Work:
        if self._batch is not None:
            self._batch.append(work)
        return work

    def send(self, tensors: Sequence[Tensor], dstRank: int, tag: int) -> dist.Work:
        return self._pairwise(
            pairwise.send, lambda data, tag: self._inner.send(data, dstRank, tag), tensors, tag
        )

    def recv(self, tensors: Sequence[Tensor], srcRank: int, tag: int) -> dist.Work:
        return self._pairwise(
            pairwise.recv, lambda data, tag: self._inner.recv(data, srcRank, tag), tensors, tag
        )

    def recv_anysource(self, tensors: Sequence[Tensor], tag: int) -> dist.Work:
        return self._pairwise(pairwise.recv, self._inner.recv_anysource, tensors, tag)

    def barrier(self, *arguments: Any, **keywords: Any) -> Any:
        """Like Gloo's and NCCL's, it completes only after the group's earlier collectives."""
        earlier = [work for lane in self._lanes.values() if (work := lane.unfinished()) is not None]
        work = self._exact("barrier", *arguments, **keywords)
        return self._note(Joined([*earlier, work])) if earlier else work

    # These two are not forwarded: NCCL's batch would neither hold the compressed calls nor wait for them.
    def _start_coalescing(self, device: torch.device) -> None:
        self._batch = []

    def _end_coalescing(self, device: torch.device) -> dist.Work:
        batch, self._batch = self._batch or [], None
        return Joined(batch)

    def getBackendName(self) -> str:
        return NAME

    name = _get_backend_name = getBackendName

    def _set_group_name(self, name: Any) -> None:
        super()._set_group_name(name)
        self._inner._set_group_name(name)

    def _set_group_desc(self, desc: str) -> None:
        super()._set_group_desc(desc)
        self._inner._set_group_desc(desc)

    def set_timeout(self, timeout: timedelta) -> None:
        """A communicator keeps the timeout that it was made with."""
        self._timeout = timeout
        self._inner.set_timeout(timeout)

    def shutdown(self) -> None:
        for lane in self._lanes.values():
            lane.close(abort=False)
        self._inner.shutdown()

    def abort(self) -> None:
        for lane in self._lanes.values():
            lane.close(abort=True)
        self._inner.abort()


def _method(name: str, route: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: route(self, name, *arguments, **keywords)


def _override_the_rest() -> None:
    """Overrides every method that the installed PyTorch has, so that one added by a later release is covered too."""
    # The base class keeps the methods that only describe the group object, and never reach Gloo.
    own = {*vars(Group), "rank", "size", "boxed", "_id", "_pybind11_conduit_v1_"}
    for name, member in vars(dist.ProcessGroup).items():
        is_method = inspect.isroutine(member) and not isinstance(member, staticmethod)
        if is_method and name not in own and not name.startswith("__"):
            setattr(Group, name, _method(name, Group._collective if name in calls.FORMS else Group._exact))


_override_the_rest()


def _own_options(pg_options: object) -> BackendOptions:
    if isinstance(pg_options, BackendOptions):
        return pg_options
    if not isinstance(pg_options, c10d.Backend.Options | None):
        raise TypeError(
            f"pg_options must be a slimwire.torch.BackendOptions, not {type(pg_options).__name__}"
        )
    world = dist.group.WORLD
    return world._options if isinstance(world, Group) else BackendOptions()


def _make_gloo(place: Any) -> Any:
    store = c10d.PrefixStore("gloo", place.store)
    gloo = dist.ProcessGroupGloo(store, place.group_rank, place.group_size, place.timeout)
    _describe(gloo.options, place)
    return gloo


def _make_nccl(place: Any, pg_options: object) -> Any:
    """A program that was written for NCCL may still pass NCCL's options."""
    kind = dist.ProcessGroupNCCL.Options
    options = pg_options if isinstance(pg_options, kind) else kind()
    options._timeout = place.timeout
    _describe(options, place)
    return dist.ProcessGroupNCCL(
        c10d.PrefixStore("nccl", place.store), place.group_rank, place.group_size, options
    )


def _describe(options: Any, place: Any) -> None:
    """For the back end's own logs."""
    options.global_ranks_in_group, options.group_name = place.global_ranks_in_group, place.group_id


def _connect(
    store: Any, rank: int, ranks: int, device: torch.device, timeout: timedelta, options: BackendOptions
) -> Comm:
    # This may run on a lane's thread while the program uses the store, even for a connect() of its own. A store
    # client that waits for a key blocks its other users, so this takes its own client and key prefix.
    own = c10d.PrefixStore(f"compressed/{device.type}", store.clone())
    group = dist.ProcessGroup(own, rank, ranks)
    return connect(group, device, timeout=timeout.total_seconds(), profile=options._profile)
