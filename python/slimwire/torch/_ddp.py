"""The communication hook of DistributedDataParallel."""

# DDP refuses a hook whose annotations are strings, so this file does not defer them.
import weakref
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from ..comm import CallOptions, Comm, CommOptions
from ..errors import Error, UnsupportedError
from ..request import Call
from ._connect import connect
from ._ddp_unused import Unused
from ._layout import Layout
from ._names import find_names
from ._peers import Peers
from ._policy import Parameter, Policy
from ._route import Choices, Route
from ._state import State, is_in_backward


def compress_ddp(
    ddp: DistributedDataParallel,
    model: torch.nn.Module,
    policy: Policy,
    scaler: torch.amp.GradScaler | None,
    options: CommOptions,
) -> State:
    """`model` is `ddp`, or wraps it."""
    if ddp._use_python_reducer:
        raise UnsupportedError('under optimize_ddp="python_reducer", DDP gives its hook no buckets')
    # Every parameter gets a route, since DDP's buckets hold whatever was trainable when DDP was made.
    parameters = {
        tensor: Parameter(
            names, tensor.numel(), tensor.requires_grad and names[0] not in ddp.parameters_to_ignore
        )
        for tensor, names in find_names(ddp.module, ddp, model).items()
    }
    policy.fit(parameters.values())
    trained = [tensor for tensor, parameter in parameters.items() if parameter.is_trained]
    devices = sorted({str(tensor.device) for tensor in trained} or {str(ddp.device)})
    if len(devices) != 1:
        raise UnsupportedError(f"the parameters must be on one device, but are on {devices}")

    rollback = scaler is not None or _may_have_unused(ddp)
    lossy = CallOptions(codec=policy.codec, algorithm=policy.algorithm, intra_codec=policy.intra_codec)
    routes = {
        tensor: policy.gradient_route(parameter, lossy, _count(tensor), rollback=rollback)
        for tensor, parameter in parameters.items()
    }
    for route in routes.values():
        route.layout = partial(Layout.whole, route.name, route.count, ddp.process_group.size())
    policy.price_together(routes[tensor] for tensor in trained)

    comm = connect(ddp.process_group, devices[0], **options)
    state = State(Peers([comm], {}), routes.values(), scaler)
    hook = (_HostHook if comm.device is None else _CudaHook)(ddp, state, comm, routes)
    ddp.register_comm_hook(None, hook.reduce_bucket)
    # DDP also lists the hook, for its Python reducer alone. There it would be copied and saved with the model.
    ddp._comm_hooks.pop()
    return state


def _may_have_unused(ddp: DistributedDataParallel) -> bool:
    return bool(ddp.find_unused_parameters or ddp.static_graph)


def _count(parameter: torch.Tensor) -> int:
    """A bucket holds a complex value as two real ones."""
    return parameter.numel() * (2 if parameter.is_complex() else 1)


class _Bucket:
    """Averages a bucket as a group with one call for each parameter, so its layout changes no result."""

    def __init__(self, bucket: GradBucket, state: State, comm: Comm, routes: Mapping[Any, Route]) -> None:
        self.buffer, self._state, self._comm = bucket.buffer(), state, comm
        self.parameters = bucket.parameters()
        self._routes = [routes[parameter] for parameter in self.parameters]
        self._calls: list[Call] = []
        self._made_with: Choices | None = None

    def average(self, *, wait: bool) -> None:
        if self._made_with is not self._state._choices:
            # PyTorch 2.9 keeps the bucket complex.
            values = torch.view_as_real(self.buffer).flatten() if self.buffer.is_complex() else self.buffer
            gradients = values.split_with_sizes([route.count for route in self._routes])
            self._calls = self._state._exchange(
                self._comm, "allreduce", self._routes, gradients, gradients, "avg", wait=wait
            )
            self._made_with = self._state._choices
            return
        # Checking the tensors again would hold the GIL for longer than a small one takes to travel.
        self._state._repeat(self._comm, self._routes, self._calls, wait=wait)


class _Hook:
    def __init__(
        self, ddp: DistributedDataParallel, state: State, comm: Comm, routes: Mapping[Any, Route]
    ) -> None:
        self._state, self._comm, self._routes = state, comm, routes
        self._buckets: dict[int, _Bucket] = {}
        self._group = ddp.process_group
        self._may_skip_buckets = ddp.skip_all_reduce_unused_params
        self._frees_buckets = getattr(ddp, "lazy_bucket_allocation", False)
        has_residuals = any(route.new_feedback for route in routes.values())
        self._unused = Unused(ddp, state, routes) if has_residuals and _may_have_unused(ddp) else None

    def reduce_bucket(self, unused: None, bucket: GradBucket) -> Future[torch.Tensor]:
        self._state._enter_backward()
        buffer = bucket.buffer()
        if buffer.is_sparse:
            future = allreduce_hook(self._group, bucket)
        else:
            ours = self._find(bucket, buffer)
            if self._unused:
                self._unused.before(ours.parameters)
            future = self._start(ours)

        # DDP writes the gradients in a callback, which it queues after the last call of its hook.
        queue = torch.autograd.Variable._execution_engine.queue_callback
        if bucket.is_last():
            self._finish()
        elif self._may_skip_buckets and is_in_backward():
            queue(self._finish)
        else:
            return future
        if self._unused and is_in_backward():
            queue(partial(queue, self._unused.after))
        elif self._unused:
            self._unused.after()
        return future

    def _find(self, bucket: GradBucket, buffer: torch.Tensor) -> _Bucket:
        """DDP rebuilds its buckets all at once and in new memory, since we still hold the old."""
        known = self._buckets.get(index := bucket.index())
        if known is not None and buffer.is_set_to(known.buffer):
            return known
        if known is not None:
            self._buckets.clear()
        ours = _Bucket(bucket, self._state, self._comm, self._routes)
        if not self._frees_buckets:
            self._buckets[index] = ours
        return ours

    def _start(self, bucket: _Bucket) -> Future[torch.Tensor]:
        raise NotImplementedError

    def _finish(self) -> None:
        """Follows the step's last bucket."""
        raise NotImplementedError


class _HostHook(_Hook):
    """The communicator's progress thread moves each bucket while the backward pass goes on."""

    def _start(self, bucket: _Bucket) -> Future[torch.Tensor]:
        # A failure of an earlier bucket is raised as itself, and not as a refusal of the next.
        try:
            bucket.average(wait=False)
        except Error:
            self._finish()
            raise
        # DDP reads no future before _finish() has returned, and by then all are done.
        future: Future[torch.Tensor] = Future()
        future.set_result(bucket.buffer)
        return future

    def _finish(self) -> None:
        """Waits for the step's buckets, so that a failure is raised from backward() as what it is."""
        self._state._complete()


class _CheckpointGuard:
    """Keeps a module from being saved after a failure on the GPU.

    The host runs ahead, so the optimizer may have stepped on the garbage of a failed call before anything was
    raised. Those weights must not replace a good checkpoint.
    """

    def __init__(self, comm: Comm) -> None:
        self._comm = weakref.ref(comm)

    def __call__(self, *unused: Any) -> None:
        comm = self._comm()
        try:
            if comm is not None:
                comm.synchronize()
        except Error as error:
            raise type(error)(
                f"the weights may have been updated with the gradients of a failed step, so resume from the "
                f"last checkpoint: {error}"
            ) from None

    def __reduce__(self) -> Any:
        """A copy of the module needs no slimwire: `slice` takes a hook's three arguments, and does nothing."""
        self()
        return partial, (slice,)


class _CudaHook(_Hook):
    """Enqueues on a stream of its own, but from DDP's thread: NCCL needs one order across communicators."""

    def __init__(self, ddp: DistributedDataParallel, *arguments: Any) -> None:
        super().__init__(ddp, *arguments)
        ddp.module.register_state_dict_pre_hook(_CheckpointGuard(self._comm))
        self._stream = torch.cuda.Stream(self._comm.device, priority=-1)  # type: ignore[no-untyped-call]

    def _start(self, bucket: _Bucket) -> Future[torch.Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream(bucket.buffer.device))
        with torch.cuda.stream(self._stream):
            bucket.average(wait=True)
            # This records an event on our stream, for which DDP makes its own wait.
            future: Future[torch.Tensor] = Future(devices=[bucket.buffer.device])
            future.set_result(bucket.buffer)
        return future

    def _finish(self) -> None:
        """The host runs ahead. The watchdog ends a step that is stuck, and the next one raises its failure."""
