"""Compressed gradients under Hugging Face's accelerate."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from .torch import State
from .torch._framework import Compression

if TYPE_CHECKING:
    from accelerate import Accelerator

__all__ = ["compress"]


def compress(
    accelerator: Accelerator, model: torch.nn.Module, codec: str = "auto", **options: Any
) -> State | None:
    """Applies `slimwire.torch.compress()` to a prepared DDP or FSDP2 model. All ranks call this alike.

    ```python
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
    slimwire.accelerate.compress(accelerator, model, "int4")
    accelerator.load_state(folder)    # to resume
    ```

    It follows the accelerator's loss scaler. `save_state()` and `load_state()` then include the residuals, in
    the way that `slimwire.transformers.CompressionCallback` describes, so every rank must call them. Under
    DDP with a codec that keeps no residuals, such as the default, the main process may also save alone. Do not
    pass the state to `register_for_checkpointing()`, which saves from one rank alone.

    Args:
        accelerator: The one that prepared the model.
        model: What `accelerator.prepare()` returned.
        codec: As for `slimwire.torch.compress()`.
        options: Its other options.

    Returns:
        The state, with its reports, or None in a single process, which has nothing to send.
    """
    compression = Compression(codec, options)
    compression.start(model, accelerator.scaler)

    def folders(checkpoint: str) -> list[Path]:
        """This model's folder, numbered as accelerate numbers its models' files. Empty after `free_memory()`."""
        return [
            Path(checkpoint, f"slimwire_{index}" if index else "slimwire")
            for index, prepared in enumerate(accelerator._models)
            if compression.module in prepared.modules()
        ][:1]

    def save(models: Any, weights: Any, checkpoint: str) -> None:
        is_per_node = accelerator.project_configuration.save_on_each_node
        is_saver = accelerator.is_local_main_process if is_per_node else accelerator.is_main_process
        for folder in folders(checkpoint):
            compression.save(folder, is_saver)

    def load(models: Any, checkpoint: str) -> None:
        for folder in folders(checkpoint):
            compression.load(folder)

    accelerator.register_save_state_pre_hook(save)
    accelerator.register_load_state_pre_hook(load)
    return compression.state
