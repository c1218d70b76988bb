"""Link profiles: the speeds that slimwire chooses by."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from . import _abi, _convert
from ._abi import core
from ._ffi import Handle, native_path
from .errors import ArgumentError


@dataclass(frozen=True)
class Link:
    """A transfer takes `latency + size / (bandwidth * rate)` seconds. Sizes are in bytes."""

    bandwidth: float
    latency: float = 0.0
    rate: float = 1.0
    overhead: float = 0.0
    """Seconds of CPU time to send one message and receive another."""
    cpu_bandwidth: float = 0.0
    """Bytes that one CPU second both sends and receives. 0 means no cost."""
    short_bytes: int = 0
    long_delay: float = 0.0
    """A collective's message of more than `short_bytes` is priced as arriving this many seconds later."""

    def transfer_time(self, size: int) -> float:
        seconds = _abi.Double()
        core.link_transfer_time(_abi.Link(**asdict(self)), size, ctypes.byref(seconds))
        return seconds.value


class Profile:
    """The links and codec speeds of one cluster. It never changes, and can be pickled.

    `links` has some of the keys "host_device", "device_device", "intra_node" and "inter_node".
    """

    def __init__(self, links: Mapping[str, Link], *, name: str = "", source: str = "") -> None:
        if not links:
            raise ArgumentError("a profile needs at least one link")
        self._handle = Handle("profile", core.profile_destroy, core.profile_create)
        core.profile_set_description(self._handle, name, source)
        for link_class, link in links.items():
            core.profile_set_link(self._handle, _link_class(link_class), _abi.Link(**asdict(link)))

    @classmethod
    def _make(cls, create: Callable[..., Any], *arguments: Any) -> Profile:
        profile = cls.__new__(cls)
        profile._handle = Handle("profile", core.profile_destroy, create, *arguments)
        return profile

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Profile:
        """Reads a file. If there is none, `path` may name a built-in profile."""
        return cls._make(core.profile_load, path)

    @classmethod
    def from_json(cls, text: str | bytes) -> Profile:
        return cls._make(core.profile_parse, *_convert.json_bytes(text))

    @classmethod
    def builtin(cls, name: str) -> Profile:
        """One of the profiles that come with slimwire, such as "wan-100mbit"."""
        paths = sorted(native_path("share/slimwire/profiles").glob("*.json"))
        return cls.load(paths[_convert.choice("the profile", name, [path.stem for path in paths])])

    def to_json(self) -> str:
        """Text from which `from_json()` gets exactly the same numbers."""
        return _convert.to_json(core.profile_format, self._handle)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Replaces the file whole or not at all."""
        core.profile_save(self._handle, path)

    @property
    def name(self) -> str:
        return str(core.profile_name(self._handle))

    @property
    def source(self) -> str:
        return str(core.profile_source(self._handle))

    @property
    def links(self) -> dict[str, Link]:
        """The links that the profile describes."""
        classes = enumerate(_abi.LINK_CLASSES)
        return {name: self.link(name) for code, name in classes if core.profile_has_link(self._handle, code)}

    def link(self, link_class: str) -> Link:
        """The link that prices are made with: the profile's, or else a typical one."""
        link = _abi.Link()
        core.profile_get_link(self._handle, _link_class(link_class), link)
        return _convert.read(Link, link)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Profile) and self.to_json() == other.to_json()

    def __hash__(self) -> int:
        return hash(self.to_json())

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile.from_json, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Profile({self.links}, name={self.name!r})"


def _link_class(name: str) -> int:
    return _convert.result(_abi.Int, core.link_class_parse, name)
