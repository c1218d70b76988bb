"""The communication hook of DistributedDataParallel."""

# DDP refuses a hook whose annotations are strings, so this file does not defer them.
from collections.abc import Mapping
from concurrent.futures import Future as Job
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import torch
from torch._C._distributed_c10d import GradBucket
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.futures import Future
from torch.nn.parallel import DistributedDataParallel

from ..comm import CallOptions, Comm, CommOptions
from ..errors import ArgumentError, UnsupportedError
from ..request import Call
from ._connect import connect
from ._policy import Policy, Route
from ._state import State


def compress_ddp(
    ddp: DistributedDataParallel, policy: Policy, scaler: torch.amp.GradScaler | None, options: CommOptions
) -> State:
    policy.check_names([name for name, _ in ddp.module.named_parameters()])
    parameters = {
        name: parameter
        for name, parameter in ddp.module.named_parameters()
        if parameter.requires_grad and name not in ddp.parameters_to_ignore
    }
    devices = sorted({str(parameter.device) for parameter in parameters.values()})
    if len(devices) != 1:
        raise UnsupportedError(f"the parameters must be on one device, but are on {devices}")
    if ddp.skip_all_reduce_unused_params:
        raise ArgumentError("DDP's skip_all_reduce_unused_params hides the end of a step from its hook")
    if ddp._use_python_reducer:
        raise UnsupportedError('under optimize_ddp="python_reducer", DDP gives its hook no buckets')

    rollback = scaler is not None or ddp.find_unused_parameters or ddp.static_graph
    lossy = CallOptions(codec=policy.codec, algorithm=policy.algorithm, intra_codec=policy.intra_codec)
    routes = {}
    for name, parameter in parameters.items():
        is_exact = policy.is_exact(name, parameter.numel())
        call = CallOptions() if is_exact else policy.with_feedback(lossy, _count(parameter), rollback)
        routes[parameter] = Route(name, call)

    comm = connect(ddp.process_group, devices[0], **options)
    state = State([comm], routes.values(), scaler)
    hook = (_HostHook if comm.device is None else _CudaHook)(ddp, state, comm, routes)
    ddp.register_comm_hook(None, hook.reduce_bucket)
    return state


def _count(parameter: torch.Tensor) -> int:
    """A bucket holds a complex value as two real ones."""
    return parameter.numel() * (2 if parameter.is_complex() else 1)


class _Bucket:
    """Averages a bucket as a group with one call for each parameter, so its layout changes no result."""

    def __init__(self, bucket: GradBucket, state: State, comm: Comm, routes: Mapping[Any, Route]) -> None:
        self.buffer, self._state, self._comm = bucket.buffer(), state, comm
        parameters = bucket.parameters()
        self._routes = [routes[parameter] for parameter in parameters]
        self._sizes = [_count(parameter) for parameter in parameters]
        self._calls: list[Call] = []

    def average(self) -> None:
        if not self._calls:
            self._calls = self._state._average(
                self._comm, self._routes, self.buffer.split_with_sizes(self._sizes)
            )
            return
        # Checking the tensors again would hold the GIL for longer than a small one takes to travel.
        with self._state._group(self._comm, self._routes) as calls:
            calls += self._calls


class _Hook:
    def __init__(
        self, ddp: DistributedDataParallel, state: State, comm: Comm, routes: Mapping[Any, Route]
    ) -> None:
        self._state, self._comm, self._routes = state, comm, routes
        self._buckets: dict[int, _Bucket] = {}
        self._group = ddp.process_group
        self._may_have_unused = ddp.find_unused_parameters or ddp.static_graph

    def reduce_bucket(self, unused: None, bucket: GradBucket) -> Future[torch.Tensor]:
        self._state._enter_backward()
        buffer = bucket.buffer()
        if buffer.is_sparse:
            future = allreduce_hook(self._group, bucket)
        else:
            future = self._start(self._find(bucket, buffer), bucket.is_last())
        if bucket.is_last():
            self._finish()
            if self._may_have_unused and torch._C._current_graph_task_id() >= 0:
                # Queued from a callback, it runs after the one in which DDP writes the gradients.
                queue = torch.autograd.Variable._execution_engine.queue_callback
                queue(lambda: queue(self._keep_unused_residuals))
        return future

    def _find(self, bucket: GradBucket, buffer: torch.Tensor) -> _Bucket:
        """DDP rebuilds its buckets all at once and in new memory, since we still hold the old."""
        known = self._buckets.get(index := bucket.index())
        if known is not None and buffer.is_set_to(known.buffer):
            return known
        if known is not None:
            self._buckets.clear()
        self._buckets[index] = _Bucket(bucket, self._state, self._comm, self._routes)
        return self._buckets[index]

    def _keep_unused_residuals(self) -> None:
        """DDP drops the result for a parameter that no rank used, with the residual that was sent in it."""
        self._state._roll_back(route for parameter, route in self._routes.items() if parameter.grad is None)

    def _start(self, bucket: _Bucket, is_last: bool) -> Future[torch.Tensor]:
        raise NotImplementedError

    def _finish(self) -> None:
        """Waits for the step's buckets, so that a failure is raised from backward() as what it is."""
        raise NotImplementedError


class _HostHook(_Hook):
    """Data moves only inside the library's calls, so a thread makes them while the backward pass goes on."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._thread = ThreadPoolExecutor(1, "slimwire")
        self._jobs: list[Job[None]] = []

    def _start(self, bucket: _Bucket, is_last: bool) -> Future[torch.Tensor]:
        if is_last:
            self._finish()
            bucket.average()
        else:
            self._jobs.append(self._thread.submit(bucket.average))
        # DDP reads no future before the last bucket's hook has returned, and by then all are done.
        future: Future[torch.Tensor] = Future()
        future.set_result(bucket.buffer)
        return future

    def _finish(self) -> None:
        jobs, self._jobs = self._jobs, []
        wait(jobs)
        for job in jobs:
            job.result()


class _CudaHook(_Hook):
    """Enqueues on a stream of its own, but from DDP's thread: NCCL needs one order across communicators."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._stream = torch.cuda.Stream(self._comm.device, priority=-1)  # type: ignore[no-untyped-call]

    def _start(self, bucket: _Bucket, is_last: bool) -> Future[torch.Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream(bucket.buffer.device))
        with torch.cuda.stream(self._stream):
            bucket.average()
            # This records an event on our stream, for which DDP makes its own wait.
            future: Future[torch.Tensor] = Future(devices=[bucket.buffer.device])
            future.set_result(bucket.buffer)
        return future

    def _finish(self) -> None:
        self._comm.synchronize(self._stream.cuda_stream)
