"""A live torch module as a replica's only copy of the model. At most one tensor at a time is held twice."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._buffer import is_tensor
from ..errors import MismatchError
from ._arrays import host_array, tensor_type, type_name
from ._change import Change, Layout


class LiveModule:
    def __init__(self, module: Any) -> None:
        self._module = module
        self._checksums: dict[str, int] = {}
        first, second = self.tensors(), self.tensors()
        for name, tensor in first.items():
            if _memory(tensor) != _memory(second[name]):
                raise TypeError(f'state_dict() gives a copy of "{name}", so it cannot be updated in place')

    def tensors(self) -> dict[str, Any]:
        """Looked up each time, since `module.to()` replaces their memory."""
        tensors = self._module.state_dict() if hasattr(self._module, "state_dict") else self._module
        if not isinstance(tensors, Mapping):
            raise TypeError(f"a replica updates a torch module or a dict, not {type(tensors).__name__}")
        for name, tensor in tensors.items():
            if not is_tensor(tensor) or tensor.is_meta:
                raise TypeError(f'"{name}" cannot be updated in place: it is not a tensor with memory')
            tensor_type(name, tensor)
        return dict(tensors)

    def layout(self) -> Layout:
        return {name: (tensor_type(name, t), tuple(t.shape)) for name, t in self.tensors().items()}

    def find_modified(self) -> str | None:
        """A tensor that someone else has written to since the last `apply()`."""
        now = {name: _checksum(host_array(name, tensor)) for name, tensor in self.tensors().items()}
        return min((name for name, _ in now.items() ^ self._checksums.items()), default=None)

    def check(self, change: Change) -> None:
        layout = self.layout()
        for name in sorted(layout.keys() | change.layout.keys()):
            if layout.get(name) != change.layout.get(name):
                raise MismatchError(
                    f'array "{name}" is {_describe(change.layout, name)} in the published model, '
                    f"but {_describe(layout, name)} in the module"
                )
        first_names: dict[Any, str] = {}
        for name, tensor in self.tensors().items():
            first = first_names.setdefault(_memory(tensor), name)
            if tensor.numel() and change.tied.get(first, first) != change.tied.get(name, name):
                raise MismatchError(
                    f'the module ties "{name}" to "{first}", but their published values differ'
                )

    def apply(self, changes: Sequence[Change]) -> None:
        """Each has passed `check()`."""
        torch, tensors = sys.modules["torch"], self.tensors()
        # Unlike no_grad(), this may also write to tensors that were made under it.
        with torch.inference_mode():
            for change in changes:
                for name in change.steps:
                    new = change.new_value(name, host_array(name, tensors[name]))
                    if new.size:
                        words = torch.from_numpy(np.require(new.reshape(-1).view(np.uint8), None, "W"))
                        tensors[name].copy_(words.view(tensors[name].dtype).view(new.shape))
                    self._checksums[name] = _checksum(new)
                for name, owner in change.tied.items():
                    if _memory(tensors[name]) != _memory(tensors[owner]):
                        tensors[name].copy_(tensors[owner])
                    self._checksums[name] = self._checksums[owner]
        self._checksums = {name: self._checksums[name] for name in tensors}


def _memory(tensor: Any) -> tuple[Any, ...]:
    return tensor.device, tensor.data_ptr(), tuple(tensor.shape), tensor.stride()


def _checksum(array: NDArray[Any]) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _describe(layout: Layout, name: str) -> str:
    return f"{type_name(layout[name][0])} of shape {layout[name][1]}" if name in layout else "missing"
