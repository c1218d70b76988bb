"""The names of a parameter. A tied one has several, and each wrapper of a module adds its own."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any, TypeVar

import torch

Value = TypeVar("Value")

# What torch.compile() and checkpoint_wrapper() put into names. state_dict() shows only the first.
_COMPILED, _CHECKPOINTED = "_orig_mod", "_checkpoint_wrapped_module"


def find_names(*modules: torch.nn.Module) -> dict[torch.Tensor, list[str]]:
    """Each parameter's names as seen from any of `modules`, starting with its usual one in the first."""
    names: defaultdict[torch.Tensor, list[str]] = defaultdict(list)
    for module in modules:
        # A subclass may rename its parameters, and may not take the argument.
        everywhere = torch.nn.Module.named_parameters(module, remove_duplicate=False)
        for name, parameter in chain(module.named_parameters(), everywhere):
            names[parameter] += name, _without(name, _COMPILED), _without(name, _CHECKPOINTED), bare(name)
    return {parameter: list(dict.fromkeys(each)) for parameter, each in names.items()}


def bare(name: str) -> str:
    """The name that a parameter would have if no module were compiled or checkpointed."""
    return _without(name, _COMPILED, _CHECKPOINTED)


def _without(name: str, *wrappers: str) -> str:
    return ".".join(part for part in name.split(".") if part not in wrappers)


class ByName(dict[str, Value]):
    """Lists each parameter once, by its usual name, but finds it by any."""

    def __init__(self, values: Mapping[str, Value], usual_names: Mapping[str, str]) -> None:
        super().__init__(values)
        self._usual_names = usual_names

    def usual_name(self, name: Any) -> Any:
        return self._usual_names.get(name) or self._usual_names.get(bare(str(name)), name)

    def __getitem__(self, name: str) -> Value:
        return super().__getitem__(self.usual_name(name))

    def __contains__(self, name: object) -> bool:
        return super().__contains__(self.usual_name(name))

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(self.usual_name(name), default)

    def __reduce__(self) -> Any:
        """Is saved as a type that `torch.load()` takes by default."""
        return OrderedDict, (), None, None, iter(self.items())
