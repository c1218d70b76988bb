"""The client's side. Flower makes the app anew for each message, so all state is in the context."""

from __future__ import annotations

from typing import Any

from flwr.app import ConfigRecord, Context, Error, Message, RecordDict
from flwr.clientapp.typing import ClientAppCallable
from flwr.common.constant import ErrorCode

from ..errors import MismatchError
from ..federated import Encoder, Replica
from . import _records
from ._records import CONTROL

_STATE = "slimwire"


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
    reply = call_next(message, context)
    if reply.has_error():
        return reply

    content, answer = dict(reply.content), ConfigRecord({"version": control["version"]})
    trained = reply.content.array_records
    if "round" in control and (key in trained or len(trained) == 1):
        key = key if key in trained else next(iter(trained))
        encoder = Encoder(control["codec"], exact=control["exact"], decay=control["decay"])
        if "encoder" in state:
            encoder.restore(state["encoder"])
            if state["round"] > control["accepted"]:
                encoder.rollback()
        content[key] = _records.from_packets([encoder.encode(_records.to_arrays(trained[key]), base=model)])
        answer["record"] = key
        context.state[_STATE] = ConfigRecord({**state, "encoder": encoder.save(), "round": control["round"]})
    reply.content = RecordDict({**content, CONTROL: answer})
    return reply
