"""The server's side: a wrapper around any strategy."""

from __future__ import annotations

import secrets
from collections.abc import Iterable
from logging import INFO
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, MetricRecord, RecordDict
from flwr.common import log
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Bulyan, FedMedian, FedTrimmedAvg, Krum, MultiKrum, Strategy
from numpy.typing import NDArray

from .. import errors
from ..codec import codec_info
from ..federated import Encoder, Publisher, decode
from ..federated._arrays import Arrays, combine, is_float_like, is_same, narrow
from . import _records
from ._records import CONTROL

# Under top-k each value moves at only a few nodes, and these take such values for outliers.
_DROP_OUTLIERS = Bulyan, FedMedian, FedTrimmedAvg, Krum, MultiKrum


class Compressed(Strategy):
    """Sends the model and takes the trained ones as compressed changes. `strategy` sees whole arrays.

    Nodes need `compression_mod`, and get these settings from the server. The attributes `download_bytes` and
    `upload_bytes` count the encoded arrays.

    Args:
        strategy: Any strategy of the Message API. Its own `start()` is not used.
        codec: A single codec, for the upload.
        download_codec: By default `codec`, or "int8" if that is top-k.
        exact: Shell patterns of arrays that stay exact both ways, beyond the usual ones. One that matches
            nothing in the first model is an error.
        decay: As in `slimwire.federated.Encoder`.
    """

    def __init__(
        self,
        strategy: Strategy,
        codec: str = "int8",
        *,
        download_codec: str | None = None,
        exact: str | Iterable[str] = (),
        decay: float | None = None,
    ) -> None:
        exact = [exact] if isinstance(exact, str) else list(exact)
        # Refuses bad settings here, and not on every client.
        Encoder(codec, exact=exact, decay=decay)
        is_sparse = codec_info(codec).is_sparse
        if is_sparse:
            _check_takes_sparse(strategy, codec)
        self.strategy = strategy
        self.download_bytes = self.upload_bytes = 0
        """Of the encoded arrays, over all nodes and rounds."""
        self._download_codec = download_codec or ("int8" if is_sparse else codec)
        self._upload: dict[str, Any] = {"codec": codec, "exact": exact}
        if decay is not None:
            self._upload["decay"] = float(decay)
        self._publisher = Publisher(self._download_codec, exact=exact)
        self._session, self._round = secrets.token_hex(8), 0
        self._published: list[tuple[str, bytes]] | None = None
        self._lag: Arrays = {}
        """What the clients' copy of the model still lacks."""
        self._sent: dict[int, Message] = {}
        self._versions: dict[int, str] = {}
        self._accepted: dict[int, int] = {}
        """The last round in which each node's update was used."""
        self._accepted_before: dict[int, int] = {}

    def summary(self) -> None:
        log(INFO, "\t├──> slimwire: %s up, %s down", self._upload["codec"], self._download_codec)
        self.strategy.summary()

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._round += 1
        self._publish(arrays)
        return self._send(self.strategy.configure_train(server_round, arrays, config, grid), train=True)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        self._accepted_before = dict(self._accepted)
        kept: list[Arrays] = []
        received = [self._receive(reply, kept) for reply in replies]
        nodes = [reply.metadata.src_node_id for reply in received if reply.has_content()]
        arrays, metrics = self.strategy.aggregate_train(server_round, received)
        if arrays is None:
            return None, metrics
        self._accepted.update(dict.fromkeys(nodes, self._round))
        return _undo_rounding(arrays, kept), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        self._publish(arrays)
        return self._send(self.strategy.configure_evaluate(server_round, arrays, config, grid), train=False)

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        return self.strategy.aggregate_evaluate(server_round, [self._receive(reply, []) for reply in replies])

    def rollback(self) -> None:
        """Call it if you discard the result of the last `aggregate_train()`, so that clients undo that round."""
        self._accepted = dict(self._accepted_before)

    def _publish(self, arrays: ArrayRecord) -> None:
        if _contents(arrays) == self._published:
            return
        model = _records.to_arrays(arrays)
        self._publisher.publish(model)
        self._published, shared = _contents(arrays), self._publisher.model
        self._lag = {
            name: combine(np.subtract, array, shared[name])
            for name, array in model.items()
            if not is_same(array, shared[name])
        }

    def _send(self, messages: Iterable[Message], train: bool) -> list[Message]:
        messages = list(messages)
        self._sent = {message.metadata.dst_node_id: message for message in messages}
        downloads: dict[str | None, ArrayRecord] = {}
        for message in messages:
            records = message.content.array_records.items()
            key = next((key for key, record in records if _contents(record) == self._published), None)
            if key is None:
                continue
            node = message.metadata.dst_node_id
            version = self._versions.get(node)
            if version not in downloads:
                downloads[version] = _records.from_packets(self._publisher.since(version))
            self.download_bytes += sum(map(len, _records.to_packets(downloads[version])))
            control: dict[str, Any] = {
                "session": self._session,
                "record": key,
                "version": self._publisher.version,
            }
            if train:
                control.update(self._upload, round=self._round, accepted=self._accepted.get(node, 0))
            message.content = RecordDict(
                {**message.content, key: downloads[version], CONTROL: ConfigRecord(control)}
            )
        return messages

    def _receive(self, reply: Message, kept: list[Arrays]) -> Message:
        """The reply as the strategy would have got it, or an error. Its integer and unchanged arrays join `kept`."""
        node = reply.metadata.src_node_id
        if reply.has_error() and _records.OUT_OF_STEP in (reply.error.reason or ""):
            self._versions.pop(node, None)
        if reply.has_error() or node not in self._sent or CONTROL not in reply.content.config_records:
            return reply
        content = dict(reply.content)
        answer: Any = content.pop(CONTROL)
        self._versions[node] = str(answer.get("version"))
        if "record" in answer:
            try:
                model = self._decode(reply, str(answer["record"]), self._versions[node])
                if answer.get("is_model", True):
                    self._add_lag(model)
            except errors.Error as error:
                reason = f"slimwire refused the update: {error}"
                return Message(Error(ErrorCode.UNKNOWN, reason), reply_to=self._sent[node])
            shared = self._publisher.model
            frozen = {name: shared[name] for name in model if is_same(model[name], shared.get(name))}
            kept.append({name: a for name, a in model.items() if a.dtype.kind in "biu"} | frozen)
            content[answer["record"]] = _records.from_arrays(model)
        reply.content = RecordDict(content)
        return reply

    def _decode(self, reply: Message, key: str, version: str) -> Arrays:
        packets = _records.to_packets(reply.content.array_records.get(key, ArrayRecord()))
        if len(packets) != 1:
            raise errors.FormatError(f'the record "{key}" holds {len(packets)} packets, not one')
        self.upload_bytes += len(packets[0])
        if version != self._publisher.version:
            raise errors.MismatchError("it was trained from an earlier model")
        return decode(packets[0], base=self._publisher.model)

    def _add_lag(self, model: Arrays) -> None:
        """The node's change applies to the server's model. Otherwise each round would lose the lag."""
        for name, lag in self._lag.items():
            if is_float_like(model.get(name), lag.shape):
                model[name] = narrow(combine(np.add, model[name], lag), model[name].dtype)


def _check_takes_sparse(strategy: Any, codec: str) -> None:
    while isinstance(strategy, Strategy):
        if isinstance(strategy, _DROP_OUTLIERS):
            raise errors.ArgumentError(
                f"{type(strategy).__name__} would drop most of what {codec} sends as outliers, and training "
                'would nearly stop: use a dense codec, such as "int8" or "int4"'
            )
        # Flower's wrappers, such as those for differential privacy, keep the inner one here.
        strategy = getattr(strategy, "strategy", None)


def _contents(record: ArrayRecord) -> list[tuple[str, bytes]]:
    return [(name, array.data) for name, array in record.items()]


def _undo_rounding(result: ArrayRecord, kept: list[Arrays]) -> ArrayRecord:
    """Flower's average turns the integer 511 into 510.99999999999994, and makes frozen layers drift."""
    restored = dict(result)
    for name, first in kept[0].items() if kept else ():
        arrays = [reply.get(name) for reply in kept]
        if name not in result or any(array is None or array.shape != first.shape for array in arrays):
            continue
        mean = result[name].numpy()
        if not is_float_like(mean, first.shape):
            continue
        # Anything more than rounding is the strategy's own doing, such as noise for privacy, and must stay.
        limits = np.finfo(mean.dtype)
        is_close = np.isclose(mean, first, len(kept) * limits.eps, len(kept) * limits.smallest_subnormal)
        if first.dtype.kind in "biu":
            agreed = is_close & np.all([array == first for array in arrays], axis=0)
            restored[name] = Array(np.where(agreed, first, _nearest(mean, first.dtype)))
        elif mean.dtype == first.dtype and is_close.all():
            restored[name] = Array(first)
    return ArrayRecord(restored)


def _nearest(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """The nearest integers or bools that `dtype` holds."""
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    rounded = np.rint(np.nan_to_num(values.astype(np.float64)))
    # float64 rounds the largest 64-bit integers up, out of their range.
    return np.asarray(np.clip(rounded, low, np.floor(np.nextafter(high + 1.0, 0))), dtype)
