"""Samples logits where they lie on a GPU. The small arrays around them go through pinned memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _abi
from ._abi import cuda
from ._ffi import Handle


def pinned_bytes(size: int) -> NDArray[np.uint8]:
    import torch

    return torch.empty(size, dtype=torch.uint8, pin_memory=True).numpy()


class GpuSampler:
    """Stands in for the calls of the host's sampler, and like them is complete on return."""

    def __init__(self, vocab: int) -> None:
        self._vocab = vocab
        self._samplers: dict[int | None, tuple[Handle, int]] = {}
        """For each GPU, with the most rows that it takes."""

    def sample(self, host: Handle, logits: Any, settings: Any, tokens: NDArray[np.int32]) -> None:
        self._run(cuda.cuda_sample, logits, settings, [], [tokens])

    def verify(
        self, host: Handle, logits: Any, settings: Any, drafts: Any, *outputs: NDArray[np.int32]
    ) -> None:
        self._run(cuda.cuda_verify, logits, settings, [drafts], list(outputs))

    def logprobs(
        self, host: Handle, logits: Any, settings: Any, tokens: NDArray[np.int32], out: NDArray[np.float32]
    ) -> None:
        self._run(cuda.cuda_logprobs, logits, settings, [tokens], [out])

    def top_logprobs(
        self, host: Handle, logits: Any, settings: Any, count: int, *outputs: NDArray[Any]
    ) -> None:
        self._run(cuda.cuda_top_logprobs, logits, settings, [count], list(outputs))

    def _run(self, function: Any, logits: Any, settings: Any, inputs: list[Any], outputs: list[Any]) -> None:
        copies: dict[int, NDArray[Any]] = {}

        def pin(array: NDArray[Any]) -> NDArray[Any]:
            if id(array) not in copies:
                copies[id(array)] = pinned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
                copies[id(array)][...] = array
            return copies[id(array)]

        structs = [(each, each) for each in inputs if isinstance(each, _abi.Drafts)]
        inputs = [pin(each) if isinstance(each, np.ndarray) else each for each in inputs]
        for struct, source in [*zip(settings, settings.sources, strict=True), *structs]:
            for name, value in source.given.items():
                if isinstance(value, np.ndarray):
                    setattr(struct, name, pin(value).ctypes.data)
        table = np.frombuffer(settings, np.uint8)
        with logits.buffer.on_device():
            sampler, stream = self._sampler(logits.buffer.device, logits.rows), logits.buffer.stream
            function(sampler, logits, pin(table), *inputs, *map(pin, outputs), stream)
            try:
                cuda.cuda_sampler_synchronize(sampler, stream)
            finally:
                for output in outputs:
                    output[...] = pin(output)

    def _sampler(self, device: int | None, rows: int) -> Handle:
        if device not in self._samplers or self._samplers[device][1] < rows:
            most = min(max(2 * rows, 64), _abi.CUDA_MAX_ROWS)
            handle = Handle("sampler", cuda.cuda_sampler_destroy, cuda.cuda_sampler_create, self._vocab, most)
            self._samplers[device] = handle, most
        return self._samplers[device][0]
