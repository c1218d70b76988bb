"""Local steps: each rank trains alone, and now and then the ranks exchange how far they have drifted."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal

import torch
import torch.distributed as dist

from ..codec import codec_info
from ..comm import Comm
from ..errors import ArgumentError, Error, UnsupportedError
from . import _local_state
from ._connect import connect
from ._local_drift import Bucket, Exchange, OuterStep, make_buckets
from ._local_model import (
    agree,
    align,
    check_wrappers,
    checksum,
    gather,
    is_plain,
    optimized_parameters,
    saved_buffers,
)
from ._names import bare

_DTYPES = torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128


class LocalSteps(torch.optim.Optimizer):
    """Trains one model on many ranks, each with its own optimizer. It takes the place of DDP.

    Every few steps, each rank sends its *drift*, which is how far its weights have moved from those that all
    ranks share. The shared weights move by the mean of what was sent. What top-k leaves out stays in the
    rank's own weights until a later exchange, so Adam never sees a sparse gradient.

    ```python
    optimizer = slimwire.torch.LocalSteps(model, torch.optim.AdamW(model.parameters()), every=10)
    for batch in batches:  # Each rank has its own, and as many as the others.
        model(batch).backward()
        optimizer.step()
        optimizer.zero_grad()
    optimizer.synchronize()  # Every rank now has the same model.
    ```

    Use it wherever the optimizer would go, also for a learning-rate scheduler or a `GradScaler`. A step that
    one rank's scaler skips still counts, so the ranks stay in step. No result depends on timing.

    All ranks construct it alike, which gives them rank 0's parameters and buffers. Other weights can be loaded,
    on all ranks, before the first step or right after `synchronize()`; any other change counts as drift.

    Parameters may be on the CPU or on GPUs. Frozen ones are not exchanged; all ranks must unfreeze or add a
    parameter at the same step, and from then on it is. Buffers are each rank's own until `synchronize()`.

    It keeps 4 bytes for each trained value on that value's device, 4 more with outer momentum, and 4 more for
    16-bit parameters, so that their rounding loses no part of an exchange.

    If an exchange fails, `step()` raises after taking its own step, and nothing is lost. To go on, take
    `state_dict()`, and load it into a new `LocalSteps` on a new communicator.

    Args:
        model: Not wrapped in FSDP, nor in a DDP that spans the same ranks.
        optimizer: Any optimizer. Only its parameters are exchanged, so wrap each optimizer that the model has.
        codec: A single codec, not a list or "auto". Top-k chooses among about 4 million values at a time,
            across parameters. Top-k, "sign" and "int4" are encoded on the parameters' device and sent to every
            other rank. Other codecs go through an all-reduce on the host, and their error is not kept.
        every: The steps from one exchange to the next.
        overlap: The steps, from 0 to `every`, for which an exchange travels before it is applied. Choose
            enough to hide the link's time.
        average: With "ranks", a value that a rank did not send counts as zero in the mean, and stays in its
            drift. With "senders", each value is averaged over the ranks that sent it, and the others give up
            their drift in it. That can train faster. It needs top-k, and takes no outer momentum.
        outer_lr: What the mean drift is multiplied by.
        outer_momentum: Nesterov momentum on the mean drift, from 0 to below 1.
        comm: The ranks that exchange. By default `connect()`, which is the whole job over Gloo.

    Raises:
        ArgumentError: An argument is out of range, or the model is wrapped in DDP.
        UnsupportedError: A trained parameter is sharded, sparse, quantized or not yet initialized.
        MismatchError: The ranks differ in their arguments or their models.
    """

    # GradScaler then calls step() even if the gradients overflowed, and says so in `found_inf`.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        codec: str = "topk_int8:ratio=0.03",
        *,
        every: int = 10,
        overlap: int = 1,
        average: Literal["ranks", "senders"] = "ranks",
        outer_lr: float = 1.0,
        outer_momentum: float = 0.0,
        comm: Comm | None = None,
    ) -> None:
        # Optimizer.__init__() is not called, since the groups, state and hooks are those of `optimizer`.
        _check_arguments(model, optimizer, every, overlap, outer_lr, outer_momentum)
        _check_average(average, codec, outer_momentum)
        self.optimizer = optimizer
        """The optimizer that takes this rank's steps."""
        self.wire_bytes = 0
        """Payload bytes that this rank has sent in exchanges and in `synchronize()`, apart from buffers."""
        self._model, self._codec = model, codec_info(codec).codec
        self._every, self._overlap = every, overlap
        self._outer = OuterStep(float(outer_lr), float(outer_momentum), average == "senders")
        self._buckets: list[Bucket] = []
        self._exchanged: set[torch.Tensor] = set()
        self._exchange: Exchange | None = None
        self._steps = self._started = 0
        """The steps so far, and the step at which the last exchange started."""
        self._is_synchronized = True
        self._has_compared_drifts = False

        if comm or dist.is_initialized():
            check_wrappers(model, comm.ranks if comm else dist.get_world_size())
        if not (trained := self._new_parameters()):
            raise ArgumentError("none of the optimizer's parameters requires a gradient")
        self._comm = comm or connect()
        outer = {"average": average, "outer_lr": self._outer.lr, "outer_momentum": self._outer.momentum}
        agree(self._comm, {"codec": self._codec, "every": every, "overlap": overlap, **outer})
        self._adopt(trained)
        others = [
            (bare(name), each) for name, each in model.named_parameters() if each not in self._exchanged
        ]
        align(self._comm, [*(pair for pair in others if is_plain(pair[1])), *saved_buffers(model).items()])

    def step(self, *arguments: Any, **options: Any) -> Any:
        """Takes this rank's step, and starts or applies an exchange if one is due. All ranks take as many.

        The arguments, such as a closure, and the result are the optimizer's.
        """
        try:
            if new := self._new_parameters():
                self._adopt(new)
            if self._is_synchronized:
                self._share_loaded_weights()
                self._is_synchronized = False
            result = self._step_alone(arguments, options)
            self._steps += 1
            self._advance()
        except BaseException:
            # GradScaler removes these only if step() returns, and would multiply the next scale by this one.
            for name in "grad_scale", "found_inf":
                vars(self).pop(name, None)
            raise
        return result

    def synchronize(self) -> None:
        """Gives every rank the same model, bit for bit: the mean of the ranks' weights. Collective.

        Call it before you evaluate or export the model. Training can go on afterwards. It sends every trained
        value uncompressed. Float buffers, such as BatchNorm's statistics, are averaged too, and other buffers
        become rank 0's. The optimizer's state stays each rank's own.
        """
        self._finish()
        agree(self._comm, {"their number of steps": self._steps})
        for bucket in self._buckets:
            bucket.prepare("none")
            self.wire_bytes += Exchange(self._comm, [bucket], "none").apply(None)
        align(self._comm, list(saved_buffers(self._model).items()), average=True)
        self._is_synchronized = True

    def state_dict(self) -> dict[str, Any]:
        """This rank's state, in types that `torch.load()` takes by default. Not collective, and never waits.

        It holds the optimizer's state, the shared weights, this rank's trained weights and buffers, and its part
        of an exchange in flight. Ranks differ in these, so each saves its own. Resuming from it gives the bits
        of an unbroken run.
        """
        return {
            "version": _local_state.VERSION,
            "rank": self._comm.rank,
            "ranks": self._comm.ranks,
            "steps": self._steps,
            "started": self._started,
            "is_synchronized": self._is_synchronized,
            "is_in_flight": self._exchange is not None,
            "codec": self._codec,
            "optimizer": self.optimizer.state_dict(),
            "buffers": {name: buffer.detach().clone() for name, buffer in saved_buffers(self._model).items()},
            "buckets": [_local_state.save_bucket(bucket) for bucket in self._buckets],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any], *, check_rank: bool = True) -> None:
        """Restores what this rank saved, its weights too. Collective: if a state is refused, no rank changes.

        The codec and the other arguments may differ from those of the saved run. Ranks that a failure left at
        different steps all go on from the latest.

        Args:
            state_dict: What `state_dict()` gave. One that was saved right after `synchronize()` loads on any
                rank of any job, so rank 0's can serve all.
            check_rank: With False, any rank's state loads, as when the job has lost a rank. The drift of a
                rank whose state nobody loads is lost.

        Raises:
            FormatError: The state is damaged, or of another version.
            ArgumentError: It is another rank's or another model's, or another rank refused its own.
            MismatchError: The ranks' states are not of the same checkpoint.
        """
        saved, comm = state_dict, self._comm
        if self._exchange:
            with suppress(Error):
                self._exchange.wait()
        before = self.optimizer.state_dict()
        try:
            buckets = self._read_on_all_ranks(saved, check_rank)
            all_rounds = _local_state.compare_ranks(comm, buckets)
        except Exception:
            self.optimizer.load_state_dict(before)
            raise

        self._buckets, self._exchange, self._has_compared_drifts = buckets, None, False
        self._exchanged = {parameter for bucket in buckets for parameter in bucket.parameters.values()}
        self._steps, self._started = saved["steps"], saved["started"]
        self._is_synchronized = saved["is_synchronized"]
        for name, buffer in saved_buffers(self._model).items():
            buffer.detach().copy_(saved["buffers"][name])
        for bucket, entry in zip(buckets, saved["buckets"], strict=True):
            bucket.write(entry["own"])
        for bucket, rounds in zip(buckets, all_rounds, strict=True):
            _local_state.catch_up(comm, bucket, rounds, self._outer.among_senders)
        self._resume(saved["is_in_flight"] and saved["codec"] == self._codec)

    def zero_grad(self, *arguments: Any, **options: Any) -> None:
        self.optimizer.zero_grad(*arguments, **options)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """All ranks add it at the same step. At the next, its parameters start from rank 0's values."""
        self.optimizer.add_param_group(param_group)

    def _new_parameters(self) -> dict[str, torch.Tensor]:
        def is_new(tensor: torch.Tensor) -> bool:
            return tensor not in self._exchanged and (tensor.requires_grad or tensor.grad is not None)

        if not any(is_new(tensor) for group in self.optimizer.param_groups for tensor in group["params"]):
            return {}
        new = {name: t for name, t in optimized_parameters(self._model, self.optimizer).items() if is_new(t)}
        for name, tensor in new.items():
            if not is_plain(tensor) or tensor.dtype not in _DTYPES:
                raise UnsupportedError(
                    f'the parameter "{name}" is a {type(tensor).__name__} of {tensor.dtype} on {tensor.device}, '
                    "but LocalSteps takes dense CPU and CUDA tensors of 16 bits or more"
                )
        return new

    def _adopt(self, parameters: Mapping[str, torch.Tensor]) -> None:
        align(self._comm, list(parameters.items()))
        self._buckets += make_buckets({name: each for name, each in parameters.items() if each.numel()})
        self._exchanged.update(parameters.values())

    def _share_loaded_weights(self) -> None:
        """If all ranks have loaded the same new weights, takes those as the shared weights, and not as drift."""
        changes = gather(self._comm, (bool(bucket.drift().any()) for bucket in self._buckets))
        for bucket, changed in zip(self._buckets, changes, strict=True):
            if any(changed) and len(set(gather(self._comm, [checksum(bucket.read())])[0])) == 1:
                bucket.start_afresh()

    def _step_alone(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Does what GradScaler would have done with the optimizer itself."""
        inner: Any = self.optimizer
        if "found_inf" not in vars(self):
            return inner.step(*arguments, **options)
        scale, found_inf = vars(self)["grad_scale"], vars(self)["found_inf"]
        if _unscales_by_itself(inner):
            inner.grad_scale, inner.found_inf = scale, found_inf
            try:
                return inner.step(*arguments, **options)
            finally:
                del inner.grad_scale, inner.found_inf
        if found_inf:
            return None
        if scale is not None:
            inverse = scale.double().reciprocal().item()
            for group in inner.param_groups:
                for parameter in group["params"]:
                    if parameter.grad is not None:
                        parameter.grad.detach().mul_(inverse)
        return inner.step(*arguments, **options)

    def _advance(self) -> None:
        if self._steps >= self._started + self._overlap:
            self._finish()
        if self._steps >= self._started + self._every:
            for bucket in self._buckets:
                bucket.prepare(self._codec)
            if not self._has_compared_drifts:
                self._compare_drifts()
            self._exchange, self._started = Exchange(self._comm, self._buckets, self._codec), self._steps
            if not self._overlap:
                self._finish()

    def _finish(self) -> None:
        if self._exchange:
            self.wire_bytes += self._exchange.apply(self._outer)
            self._exchange = None

    def _compare_drifts(self) -> None:
        """Warns if all ranks drift alike. That is the only sign of a DDP wrapper that we were not given."""
        drifts = (bucket.drift() for bucket in self._buckets)
        (sums,) = gather(self._comm, [sum(checksum(drift) for drift in drifts if drift.any())])
        self._has_compared_drifts = any(sums)
        if any(sums) and len(sums) > 1 and len(set(sums)) == 1:
            warnings.warn(
                "all ranks have taken the very same steps, so LocalSteps gains nothing: either the model is also "
                "wrapped in DistributedDataParallel, or every rank reads the same data",
                stacklevel=4,
            )

    def _read_on_all_ranks(self, saved: Mapping[str, Any], check_rank: bool) -> list[Bucket]:
        """Checks the saved state on all ranks. The optimizer's part can be checked only by loading it."""
        try:
            _local_state.check_header(saved, self._comm, check_rank)
            _local_state.check_buffers(saved["buffers"], saved_buffers(self._model))
            parameters = optimized_parameters(self._model, self.optimizer)
            buckets = [_local_state.read_bucket(entry, parameters) for entry in saved["buckets"]]
            self.optimizer.load_state_dict(saved["optimizer"])
        except Exception:
            gather(self._comm, [True])
            raise
        (refusals,) = gather(self._comm, [False])
        if any(refusals):
            raise ArgumentError(f"rank {refusals.index(True)} refused its saved state, so no rank loaded one")
        return buckets

    def _resume(self, was_in_flight: bool) -> None:
        """Sends again each bucket of the saved exchange that all ranks have. Another's drift goes with the next."""
        # A bucket that was added while the exchange was in flight has no part in it.
        can_send = (was_in_flight and bucket.sent is not None for bucket in self._buckets)
        ours = self._steps, self._started, self._is_synchronized, *can_send
        steps, started, synchronized, *senders = gather(self._comm, ours)
        self._steps, self._started, self._is_synchronized = max(steps), max(started), all(synchronized)
        for bucket, its_senders in zip(self._buckets, senders, strict=True):
            if not all(its_senders):
                bucket.sent = None
        if in_flight := [bucket for bucket in self._buckets if bucket.sent is not None]:
            self._exchange = Exchange(self._comm, in_flight, self._codec)
        # A failure may have cut the last step short.
        self._advance()

    def __getattr__(self, name: str) -> Any:
        """`param_groups`, `state`, `defaults`, the hooks and the rest are the optimizer's."""
        if name == "optimizer":
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("param_groups", "state", "defaults"):
            setattr(self.optimizer, name, value)
        else:
            super().__setattr__(name, value)

    def __reduce__(self) -> Any:
        raise TypeError("a slimwire.torch.LocalSteps cannot be pickled or copied: save its state_dict()")

    def __repr__(self) -> str:
        return (
            f"LocalSteps({self.optimizer!r}, {self._codec!r}, every={self._every}, overlap={self._overlap})"
        )


def _unscales_by_itself(optimizer: torch.optim.Optimizer) -> bool:
    """Fused optimizers do. Older ones ask for the scaler as an argument, and we have none to give them."""
    is_fused = getattr(optimizer, "_step_supports_amp_scaling", False)
    return is_fused and "grad_scaler" not in inspect.signature(optimizer.step).parameters


def _check_arguments(
    model: Any, optimizer: Any, every: Any, overlap: Any, lr: float, momentum: float
) -> None:
    if not isinstance(model, torch.nn.Module) or not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError(
            f"LocalSteps takes a Module and an Optimizer, not {type(model).__name__} and {type(optimizer).__name__}"
        )
    if not isinstance(every, int) or every < 1:
        raise ArgumentError(f"every is {every!r}, but must be an integer from 1")
    if not isinstance(overlap, int) or not 0 <= overlap <= every:
        raise ArgumentError(
            f"overlap is {overlap!r}, but must be an integer from 0 to every, which is {every}"
        )
    if not 0 < lr < math.inf:
        raise ArgumentError(f"outer_lr is {lr}, but must be finite and above 0")
    if not 0 <= momentum < 1:
        raise ArgumentError(f"outer_momentum is {momentum}, but must be from 0 to below 1")


def _check_average(average: Any, codec: str, momentum: float) -> None:
    if average not in ("ranks", "senders"):
        raise ArgumentError(f'average is {average!r}, but must be "ranks" or "senders"')
    if average == "senders" and not codec_info(codec).is_sparse:
        raise ArgumentError(f'average="senders" needs top-k, but under {codec} every rank sends every value')
    # Momentum moves every shared weight, and a rank tells what the others sent by which weights have moved.
    if average == "senders" and momentum:
        raise ArgumentError(f'outer_momentum is {momentum}, but must be 0 with average="senders"')
