"""Compressed gradients under PyTorch Lightning."""

from __future__ import annotations

import traceback
import warnings
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.trainer.states import TrainerFn

from .torch import State
from .torch._framework import Compression
from .torch._snapshot import Snapshot

__all__ = ["CompressionCallback"]

_KEY = "slimwire"


class CompressionCallback(Callback):
    """Applies `slimwire.torch.compress()` under a DDP strategy, or to FSDP2 under `ModelParallelStrategy`.

    ```python
    trainer = lightning.Trainer(strategy="ddp", callbacks=[slimwire.lightning.CompressionCallback("int4")])
    trainer.fit(module, ckpt_path="last")
    ```

    It follows the precision plugin's loss scaler, and compresses nothing in a single process. A later `fit()`
    of the same module goes on with its residuals. Patterns in `exact` match the LightningModule's names.

    Each checkpoint that holds the optimizer gains the key `"slimwire"`, which `weights_only=True` can load.
    Lightning saves from rank 0, so that gathers 4 bytes from every rank for each value that has a residual,
    and every rank must call `save_checkpoint()`.

    - On the same ranks, a resumed run has the bits of an unbroken one.
    - On another number of ranks, or another sharding, what the residuals owe to the averaged gradient is
      shared out among the new ranks. A single process adds it to its first gradient.
    - From a checkpoint made without slimwire, the residuals start at zero.
    - A checkpoint that is taken on an exception or a signal holds no residuals. Saving it warns, and so
      does resuming from it, which starts them at zero.

    Args:
        codec: As for `compress()`.
        options: The other options of `compress()`.
    """

    def __init__(self, codec: str = "auto", **options: Any) -> None:
        self._compression = Compression(codec, options)
        self._loaded: list[Snapshot] | None = None
        """From the checkpoint that is being resumed, until the model has been wrapped."""

    @property
    def state(self) -> State | None:
        """What `compress()` returned, with its reports. None before training, and in a single process."""
        return self._compression.state

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Called by Lightning, once it has wrapped the model."""
        assert trainer.strategy.model is not None
        self._compression.start(trainer.strategy.model, getattr(trainer.precision_plugin, "scaler", None))
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            self._compression.restore(loaded)

    # Not load_state_dict(), for which Lightning would copy all the ranks' residuals once more on each rank.
    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Called by Lightning."""
        if trainer.state.fn != TrainerFn.FITTING:
            return
        saved = checkpoint.get(_KEY, [])
        if saved is None:
            warnings.warn(
                "slimwire's residuals start at zero: the checkpoint was taken on an exception or a signal",
                stacklevel=2,
            )
        self._loaded = saved or []

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        """Called by Lightning, on every rank."""
        if self._loaded is not None:
            checkpoint[_KEY] = self._loaded
        elif not (trainer.interrupted or _is_being_requeued()):
            checkpoint[_KEY] = self._compression.gather()
        elif self.state and self.state._feedbacks():
            # Waiting for a rank that never comes would lose the whole checkpoint. None makes resuming warn.
            checkpoint[_KEY] = None
            warnings.warn(
                "a checkpoint that is taken on an exception or a signal holds none of slimwire's residuals, "
                "since the other ranks may not be saving it; a run that resumes from it starts them at zero",
                stacklevel=2,
            )


def _is_being_requeued() -> bool:
    """Under SLURM, Lightning saves from a signal handler, which may have interrupted an exchange."""
    return any(frame.f_code.co_name == "_slurm_sigusr_handler_fn" for frame, _ in traceback.walk_stack(None))
