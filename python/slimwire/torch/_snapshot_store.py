"""Puts every rank's snapshot into a framework's checkpoint, whether that is a folder or one object."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..errors import FormatError
from ._snapshot import Snapshot
from ._state import check_format
from ._together import from_all, place, together

_SAVING = "save slimwire's state"


def gather(own: Snapshot) -> list[Snapshot]:
    """Collective. Rank 0 gets every rank's snapshot, and the others an empty list."""
    moved = [_move(own, source, 0) for source in range(place()[1])]
    return [snapshot for snapshot in moved if snapshot is not None]


def write(folder: Path, own: Snapshot, is_saver: bool) -> None:
    """Collective. Leaves a file from every rank in the `folder` of each rank that `is_saver`.

    A rank writes its own file where it can see a saver's folder. Other files are sent to the savers, so that
    each copy of the checkpoint is whole, and none is left on a node where the framework would not delete it.
    """
    with together(_SAVING):
        if is_saver:
            remove(folder)
    with together(_SAVING):
        if is_saver:
            folder.mkdir(parents=True, exist_ok=True)
    with together(_SAVING):
        if folder.is_dir():
            _write_file(folder, own)
    lacking = [source for source in range(place()[1]) if is_saver and not _file(folder, source).exists()]
    for saver, sources in enumerate(from_all(lacking)):
        for source in sources:
            snapshot = _move(own, source, saver)
            with together(_SAVING):
                if snapshot is not None:
                    _write_file(folder, snapshot)


def write_for_all(folder: Path, own: Snapshot) -> None:
    """Writes every rank's file from this rank's snapshot, which the others' must equal. Not collective."""
    folder.mkdir(parents=True, exist_ok=True)
    for rank in range(own["ranks"]):
        _write_file(folder, {**own, "rank": rank})


def remove(folder: Path) -> None:
    """For a checkpoint that is being written over, whose residuals belong to other weights."""
    # Several savers may share a file system.
    shutil.rmtree(folder, ignore_errors=True)


def read(folder: Path) -> list[Snapshot]:
    """Collective. The files are memory-mapped, so a rank reads only what it uses. Empty if slimwire saved nothing."""
    snapshots = []
    if any(from_all(folder.is_dir())):
        with together("load slimwire's state"):
            snapshots.append(_read_file(folder, 0))
            snapshots += (_read_file(folder, rank) for rank in range(1, snapshots[0]["ranks"]))
    return snapshots


def _file(folder: Path, rank: int) -> Path:
    return folder / f"rank-{rank}.pt"


def _write_file(folder: Path, snapshot: Snapshot) -> None:
    unfinished = folder / f"unfinished-{place()[0]}"
    torch.save(snapshot, unfinished)
    unfinished.replace(_file(folder, snapshot["rank"]))


def _read_file(folder: Path, rank: int) -> Snapshot:
    try:
        snapshot: Snapshot = torch.load(_file(folder, rank), "cpu", weights_only=True, mmap=True)
        check_format(snapshot)
    except Exception as error:  # Which kind torch raises depends on where the file is damaged.
        raise FormatError(
            f"cannot read {_file(folder, rank)}: {error}. Every node needs the whole folder {folder}; "
            "to resume without the residuals, delete it on all"
        ) from error
    return snapshot


def _move(own: Snapshot, source: int, target: int) -> Snapshot | None:
    """Gives `target` the snapshot of `source`, a residual at a time, since NCCL stages each on the GPU."""
    rank = place()[0]
    if source == target:
        return own if rank == target else None
    if rank == source:
        residuals = own["residuals"]
        for item in {**own, "residuals": list(residuals)}, *residuals.values():
            dist.send_object_list([item], target)
    if rank != target:
        return None
    snapshot = _receive(source)
    return {**snapshot, "residuals": {name: _receive(source) for name in snapshot["residuals"]}}


def _receive(source: int) -> Any:
    items = [None]
    dist.recv_object_list(items, source)
    return items[0]
