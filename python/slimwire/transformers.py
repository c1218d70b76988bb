"""Compressed gradients under Hugging Face's `Trainer`."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from .errors import UnsupportedError
from .torch import State
from .torch._framework import Compression

__all__ = ["CompressionCallback"]

_FOLDER = "slimwire"


class CompressionCallback(TrainerCallback):
    """Applies `slimwire.torch.compress()` to a Trainer's DDP or FSDP2 model. All ranks add it alike.

    ```python
    trainer.add_callback(slimwire.transformers.CompressionCallback(trainer, codec="int4"))
    trainer.train(resume_from_checkpoint=True)
    ```

    It follows the Trainer's loss scaler, and compresses nothing in a single process. A later `train()` of the
    same model goes on with its residuals.

    Each checkpoint that holds the optimizer gains a folder `slimwire`, with a file from every rank: the link
    profile, and 4 bytes for each value that has a residual. Ranks that do not share the saving process's file
    system send their files to it, so under `save_on_each_node` each node's copy is whole.

    - On the same ranks, a resumed run has the bits of an unbroken one.
    - On another number of ranks, or another sharding, what the residuals owe to the averaged gradient is
      shared out among the new ranks. A single process adds it to its first gradient.
    - From a checkpoint made without slimwire, the residuals start at zero.
    - Residuals that the new codec does not keep are dropped with a warning, unless `feedback=True`.

    Args:
        trainer: The Trainer that it will be added to.
        codec: As for `compress()`.
        options: The other options of `compress()`.
    """

    def __init__(self, trainer: Trainer, codec: str = "auto", **options: Any) -> None:
        if not isinstance(trainer, Trainer):
            raise TypeError(f"the first argument must be the Trainer, not {type(trainer).__name__}")
        self._trainer, self._compression = trainer, Compression(codec, options)
        self._resumes_from: str | None = None
        # No event names the checkpoint that is being resumed, and on_save() comes only after older checkpoints
        # have been deleted. So the residuals are saved and loaded where the optimizer is.
        for name, after in [
            ("_save_optimizer_and_scheduler", self._save),
            ("_load_optimizer_and_scheduler", self._note_checkpoint),
        ]:
            setattr(trainer, name, functools.partial(_call_both, getattr(trainer, name), after))

    @property
    def state(self) -> State | None:
        """What `compress()` returned, with its reports. None before training, and in a single process."""
        return self._compression.state

    def on_train_begin(self, *arguments: Any, **keywords: Any) -> None:
        """Called by the Trainer, once it has wrapped the model."""
        checkpoint, self._resumes_from = self._resumes_from, None
        _check_wrapped(self._trainer)
        self._compression.start(self._trainer.model_wrapped, self._trainer.accelerator.scaler)
        if checkpoint is not None:
            self._compression.load(Path(checkpoint, _FOLDER))

    def _note_checkpoint(self, checkpoint: str | None) -> None:
        self._resumes_from = checkpoint

    def _save(self, checkpoint: str) -> None:
        self._compression.save(Path(checkpoint, _FOLDER), self._trainer.args.should_save)


def _check_wrapped(trainer: Trainer) -> None:
    if (
        trainer.args.world_size == 1
        or trainer.is_fsdp_enabled
        or trainer.is_distributed_loading_by_transformers
    ):
        return
    if trainer.model_wrapped is trainer.model:
        raise UnsupportedError(
            "the Trainer has not wrapped the model in DDP, so its ranks would average no gradients; this happens "
            "after evaluate() or predict() before the first train(), so use eval_on_start=True instead"
        )


def _call_both(method: Any, after: Any, checkpoint: str | None) -> None:
    method(checkpoint)
    after(checkpoint)
