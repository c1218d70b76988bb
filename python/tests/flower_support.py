"""A Flower grid in one process. As in Flower, nothing but the serialized context outlives a message."""

from flwr.app import Context, Error, Message, RecordDict
from flwr.common import serde
from flwr.supercore.task_identity import TaskIdentity


def through_the_wire(message):
    return serde.message_from_proto(serde.message_to_proto(message))


class LocalGrid:
    """`meddle(grid, reply)` may change a reply, or drop it by returning None."""

    def __init__(self, app, nodes=2, meddle=lambda grid, reply: reply):
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
        self.app, self.nodes, self.meddle = app, nodes, meddle
        self.contexts, self.exchanges = {}, 0

    def get_node_ids(self):
        return list(range(10, 10 + self.nodes))

    def send_and_receive(self, messages, timeout=None):
        messages = sorted(messages, key=lambda message: message.metadata.dst_node_id)
        self.exchanges += bool(messages)
        replies = [self.meddle(self, self.deliver(through_the_wire(message))) for message in messages]
        return [through_the_wire(reply) for reply in replies if reply is not None]

    def deliver(self, message):
        node = message.metadata.dst_node_id
        config = {"partition-id": node - 10, "num-partitions": self.nodes}
        context = Context(1, node, config, RecordDict(), {})
        if node in self.contexts:
            context = serde.context_from_proto(self.contexts[node])
        try:
            return self.app(message, context)
        except Exception as error:
            return Message(Error(0, repr(error)), reply_to=message)
        finally:
            self.contexts[node] = serde.context_to_proto(context)
