"""The client's side. Flower makes the app anew for each message, so all state is in the context."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from ..errors import MismatchError
from ..federated import Encoder, Replica
from ..federated._arrays import Arrays, combine, dot, is_float, is_float_like
from ..federated._compressor import matching
from . import _records
from ._records import CONTROL

_STATE = "slimwire"
_CLIPPING_NORM = "clipping_norm"
"""Where Flower's strategies for differential privacy put it in the config."""


def compression_mod(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """Gives the app whole arrays, and compresses those that it trains. Put it first in `mods`.

    Its settings come from the server's `Compressed`. Other messages pass through.
    """
    if not message.has_content() or CONTROL not in message.content.config_records:
        return call_next(message, context)
    control: Any = message.content[CONTROL]
    state: dict[str, Any] = dict(context.state.config_records.get(_STATE, {}))
    if state.get("session") != control["session"]:
        state = {"session": control["session"]}

    replica, key = Replica(), control["record"]
    if "model" in state:
        replica.apply([state["model"]])
    known = replica.version
    try:
        model = replica.apply(_records.to_packets(message.content.array_records[key]))
        if replica.version != control["version"]:
            raise MismatchError(
                f"the server has version {control['version']}, but this node {replica.version}"
            )
    except MismatchError as error:
        reason = f"{_records.OUT_OF_STEP}: {error}"
        return Message(Error(ErrorCode.MOD_FAILED_PRECONDITION, reason), reply_to=message)
    if replica.version != known:
        state["model"] = replica.save()
    context.state[_STATE] = ConfigRecord(state)

    content = {name: record for name, record in message.content.items() if name != CONTROL}
    message.content = RecordDict({**content, key: _records.from_arrays(model)})
    max_norm = _clipping_norm(message.content)
    reply = call_next(message, context)
    if reply.has_error():
        return reply

    content, answer = dict(reply.content), ConfigRecord({"version": control["version"]})
    trained = reply.content.array_records
    if "round" in control and (key in trained or len(trained) == 1):
        key = key if key in trained else next(iter(trained))
        arrays = _records.to_arrays(trained[key])
        answer["is_model"] = max_norm < math.inf or _is_trained_from(arrays, model)
        # The server has checked the patterns, and a reply may hold only some of its arrays.
        exact = matching(control["exact"] if answer["is_model"] else ["*"], arrays)
        encoder = Encoder(control["codec"], exact=exact, decay=control.get("decay"))
        if "encoder" in state:
            encoder.restore(state["encoder"])
            if state["round"] > control["accepted"]:
                encoder.rollback()
        content[key] = _records.from_packets([encoder.encode(arrays, base=model, max_norm=max_norm)])
        answer["record"] = key
        context.state[_STATE] = ConfigRecord({**state, "encoder": encoder.save(), "round": control["round"]})
    reply.content = RecordDict({**content, CONTROL: answer})
    return reply


def _clipping_norm(content: RecordDict) -> float:
    norms = (config.get(_CLIPPING_NORM) for config in content.config_records.values())
    return min((norm for norm in norms if isinstance(norm, int | float) and norm > 0), default=math.inf)


def _is_trained_from(arrays: Arrays, model: Arrays) -> bool:
    """False if they are nearer to zero than to the model, as gradients and differences are."""
    nearer_to_zero = 0.0
    for name, array in arrays.items():
        if is_float(array.dtype) and is_float_like(model.get(name), array.shape):
            change = combine(np.subtract, array, model[name])
            if math.isfinite(gain := dot(change, change) - dot(array, array)):
                nearer_to_zero += gain
    return nearer_to_zero <= 0
