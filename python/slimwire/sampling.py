"""What the sampler takes: settings, logits and drafts."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _abi, _convert, cuda
from ._abi import core
from ._buffer import Buffer, as_numpy, is_tensor
from ._ffi import Handle
from .errors import ArgumentError


class MT19937:
    """The state of the draw "mt19937". Give each sequence its own, and use it on one thread at a time."""

    def __init__(self, seed: int) -> None:
        self._handle = Handle("generator", core.mt19937_destroy, core.mt19937_create, seed)


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How a row is sampled: by bias, penalties, mask, temperature, top-k, top-p, min-p and draw, in order.

    The fields are those of the C library's `slw_sampling`. Calls take a list with one for each row, or a
    single one, whose position then goes up by one from row to row. A value of the wrong type makes a bad row.
    """

    temperature: float = 1.0
    """Up to 1e-5 is greedy: the first maximum."""
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0
    seed: int | None = None
    """Equal seed and position give equal noise. None gives fresh noise in each call, the same on all of a
    worker's ranks."""
    position: int = 0
    """Of the token in its sequence."""
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    history: Any = None
    """The tokens that the penalties apply to. See `verify()` for a draft's own tokens."""
    bias: Mapping[int, float] | None = None
    """Added to the logits of these tokens. -inf bans one."""
    allowed: Any = None
    """A bool for each token, or 32-bit words in which token t is bit t % 32 of word t // 32."""
    draw: str = "gumbel"
    """Or "philox", as torch.multinomial on a GPU; or "mt19937", as libstdc++'s discrete_distribution."""
    generator: MT19937 | None = None
    """For "mt19937", in place of seed and position."""
    multiprocessors: int = 0
    """For "philox": of the GPU to imitate."""
    threads_per_multiprocessor: int = 0


Settings: TypeAlias = Sampling | Sequence[Sampling] | None
"""One for each row, or one for all, whose position then goes up by one from row to row."""

_NUMBERS = (
    *("temperature", "top_k", "top_p", "min_p", "position"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("multiprocessors", "threads_per_multiprocessor"),
)

# A row that cannot be packed gets a draw that does not exist. C then fails that row alone, on every rank.
_NO_DRAW = -1
_NO_DRAW_MESSAGE = re.compile(rf"row (\d+): (draw is {_NO_DRAW}, but must be an slw_draw)")


def pack_settings(
    settings: Settings,
    rows: int,
    vocab: int,
    fresh_seed: Callable[[], int],
    step: int = 1,
    on_gpu: bool = False,
) -> Any:
    """An array of slw_sampling, which keeps alive what it points to."""

    def pack(row: Sampling) -> Any:
        try:
            return _pack(row, vocab, fresh_seed, on_gpu)
        except (TypeError, ValueError, OverflowError) as error:
            refused = _abi.Sampling(temperature=1, top_p=1, repetition_penalty=1, draw=_NO_DRAW)
            refused.reason = str(error)
            return refused

    packed: Any = (_abi.Sampling * rows)()
    if settings is None or isinstance(settings, Sampling):
        shared = pack(settings or Sampling())
        packed.sources = [shared] * rows
        for row in range(rows):
            packed[row] = shared
            packed[row].position += row * step
        return packed
    if len(settings) != rows:
        raise ArgumentError(f"there are {len(settings)} settings for {rows} rows")
    packed[:] = packed.sources = [pack(row) for row in settings]
    return packed


def with_reason(error: ArgumentError, packed: Any) -> str:
    """The message of a call that took `packed`. If its row could not be packed, it says why."""
    message = str(error)
    if not (match := _NO_DRAW_MESSAGE.search(message)):
        return message
    source = packed.sources[row] if packed is not None and (row := int(match[1])) < len(packed) else None
    return message.replace(match[2], getattr(source, "reason", "that rank refused its settings"))


def _pack(row: Sampling, vocab: int, fresh_seed: Callable[[], int], on_gpu: bool) -> Any:
    if not isinstance(row, Sampling):
        raise TypeError(f"settings must be slimwire.Sampling, not {type(row).__name__}")
    fields = {name: getattr(row, name) for name in _NUMBERS}
    if row.history is not None:
        history = as_numpy(row.history, np.int32, "history")
        fields.update(history=history, history_count=history.size)
    if row.bias is not None and len(row.bias):
        if not isinstance(row.bias, Mapping):
            raise TypeError(f"bias must map tokens to numbers, but is a {type(row.bias).__name__}")
        tokens = as_numpy(list(row.bias), np.int32, "the keys of bias")
        values = as_numpy(list(row.bias.values()), np.float32, "bias").reshape(tokens.size)
        fields.update(bias_tokens=tokens, bias_values=values, bias_count=tokens.size)
    if row.allowed is not None:
        fields.update(allowed=_mask(row.allowed, vocab))
    if row.generator is not None:
        if not isinstance(row.generator, MT19937):
            raise TypeError(f"generator must be slimwire.MT19937, not {type(row.generator).__name__}")
        fields.update(generator=row.generator._handle)
    draw = _convert.choice("draw", row.draw, _abi.DRAWS)
    if on_gpu and _abi.DRAWS[draw] == "mt19937":
        raise ArgumentError("the mt19937 draw needs a generator, and logits in host memory or a torch tensor")
    return _abi.Sampling(draw=draw, seed=fresh_seed() if row.seed is None else row.seed, **fields)


def _mask(allowed: Any, vocab: int) -> NDArray[Any]:
    mask = np.ascontiguousarray(allowed.cpu() if is_tensor(allowed) else allowed)
    words = math.ceil(vocab / 32)
    if mask.dtype == bool and mask.size == vocab:
        return np.append(np.packbits(mask, bitorder="little"), np.zeros(3, np.uint8))
    if mask.dtype in (np.int32, np.uint32) and mask.size == words:
        return mask
    raise ArgumentError(
        f"allowed holds {mask.size} {mask.dtype} values, but must hold {vocab} bools or {words} 32-bit words"
    )


def pack_logits(logits: Any, width: int, stay_on_gpu: bool = False) -> tuple[Any, tuple[int, ...]]:
    """An slw_logits, and the shape of its rows."""
    buffer = Buffer(logits, "logits")
    if buffer.type_name not in ("float32", "float16", "bfloat16"):
        buffer = Buffer(as_numpy(logits, np.float32, "logits"))
    elif buffer.on_gpu and not (stay_on_gpu and buffer.count and cuda.is_available()):
        buffer = Buffer(logits.cpu()) if is_tensor(logits) else buffer.on_host()
    if buffer.shape[-1:] != (width,):
        raise ArgumentError(f"the logits have the shape {buffer.shape}, but their rows must hold {width}")
    packed = _abi.Logits(data=buffer.pointer, rows=math.prod(buffer.shape[:-1]), dtype=buffer.dtype)
    packed.buffer = buffer
    return packed, buffer.shape[:-1]


def pack_drafts(
    drafts: Sequence[Any],
    probs: Any,
    vocab: int,
    settings: Settings,
    extend_history: bool,
    beside: Buffer | None = None,
) -> Any:
    """`probs` stay where they are if they are float32 on the GPU of the logits, `beside`."""
    rows = [as_numpy(draft, np.int32, "a draft") for draft in drafts]
    if any(row.ndim != 1 for row in rows):
        raise ArgumentError("drafts must be a row of tokens for each request")
    tokens = np.concatenate([*rows, np.zeros(0, np.int32)])
    lengths = np.array([row.size for row in rows], np.int32)
    # One history for all rows cannot hold the tokens that come between them.
    extends = bool(extend_history) or isinstance(settings, Sampling)
    fields = {"requests": len(rows), "lengths": lengths, "tokens": tokens, "extend_history": extends}
    if probs is None:
        return _abi.Drafts(**fields)
    buffer = Buffer(probs, "probs")
    if buffer.count != tokens.size * vocab:
        raise ArgumentError(f"probs have the shape {buffer.shape}, but need {tokens.size} rows of {vocab}")
    in_place = (
        beside
        and beside.on_gpu
        and buffer.on_gpu
        and (buffer.device, buffer.type_name) == (beside.device, "float32")
    )
    probs = buffer.pointer if in_place else as_numpy(probs, np.float32, "probs")
    packed = _abi.Drafts(**fields, probs=probs)
    packed.buffer = buffer
    return packed
