"""Chooses the process's NCCL.

The loader keeps one library of each name, so PyTorch gets whichever libnccl.so.2 was opened first, and fails
to import if that is older than its own. So its own is opened here, before C can ask for the system's.
"""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

NAME = "libnccl.so.2"


def find() -> Path | None:
    """The environment's NCCL: from pip's nvidia-nccl, bundled with PyTorch, or from conda. Imports neither."""
    folders = []
    for package, inside in ("nvidia", "nccl/lib"), ("torch", "lib"):
        spec = find_spec(package)
        folders += [Path(root, inside) for root in (spec and spec.submodule_search_locations) or ()]
    paths = (folder / NAME for folder in (*folders, Path(sys.prefix, "lib")))
    return next((path for path in paths if path.exists()), None)


@cache
def load() -> None:
    """Leaves alone a copy that is already open. If there is none to be found, C looks, and says what it lacks."""
    try:
        ctypes.CDLL(NAME, os.RTLD_NOLOAD)
    except OSError:
        if path := find():
            with suppress(OSError):
                ctypes.CDLL(os.fspath(path))
