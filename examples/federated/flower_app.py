"""The same rounds as a Flower app. Two lines are slimwire's: the mod and the wrapper."""

import model as task
from flwr.app import Array, ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

import slimwire.flower

client = ClientApp(mods=[slimwire.flower.compression_mod])
server = ServerApp()


def to_record(model):
    return ArrayRecord({name: Array(array) for name, array in model.items()})


def to_model(record):
    return {name: array.numpy() for name, array in record.items()}


@client.train()
def train(message, context):
    site, sites = context.node_config["partition-id"], context.node_config["num-partitions"]
    model = task.train(to_model(message.content["arrays"]), site, sites)
    content = RecordDict({"arrays": to_record(model), "metrics": MetricRecord({"num-examples": 1})})
    return Message(content, reply_to=message)


@server.main()
def main(grid, context):
    strategy = slimwire.flower.Compressed(FedAvg(fraction_evaluate=0), codec=context.run_config["codec"])
    result = strategy.start(grid, to_record(task.initial()), num_rounds=context.run_config["rounds"])
    model = to_model(result.arrays)
    print(
        f"accuracy {task.accuracy(model):.2%} after {model['steps']} steps; "
        f"{strategy.download_bytes} bytes down and {strategy.upload_bytes} up"
    )
