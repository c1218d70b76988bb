"""Which arrays go through the codec. The rule is the library's, so it is that of `slimwire encode` too."""

from __future__ import annotations

import ctypes
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._abi import core
from ..codec import codec_info
from ..errors import ArgumentError
from . import _file
from ._arrays import Arrays


class Compressor:
    def __init__(self, codec: str, exact: str | Iterable[str]) -> None:
        self.codec = codec_info(codec).codec
        self.exact = [exact] if isinstance(exact, str) else list(exact)

    def check_patterns(self, names: Collection[str]) -> None:
        """A misspelt pattern would silently cost an array its exactness."""
        for pattern in self.exact:
            if not matching([pattern], names):
                raise ArgumentError(f'the pattern "{pattern}" in `exact` matches no array')

    def exact_names(self, model: Arrays) -> set[str]:
        flags = np.zeros(len(model), np.intc)
        with _file.c_tensors(model.items()) as tensors:
            core.packed_keep_exact(*tensors, self.codec, flags)
        return {name for name, flag in zip(model, flags, strict=True) if flag or matching(self.exact, [name])}

    def is_in_range(self, values: NDArray[Any]) -> bool:
        problem = ctypes.c_char_p()
        core.packed_check_range(*_file.frame_values(values), self.codec, ctypes.byref(problem))
        return problem.value is None


def matching(patterns: Iterable[str], names: Collection[str]) -> list[str]:
    """The patterns that match one of the names. Names such as "h[0].weight" hold pattern characters."""
    return [p for p in patterns if any(name == p or fnmatchcase(name, p) for name in names)]
