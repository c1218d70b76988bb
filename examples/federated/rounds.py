"""Federated averaging with no framework. The sites are in one process, but exchange only bytes."""

import argparse

import model as task

from slimwire import federated

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--codec", default="int8")
parser.add_argument("--download-codec", default="int8")
parser.add_argument("--sites", type=int, default=4)
parser.add_argument("--by-class", action="store_true", help="give each of up to 10 sites its own classes")
parser.add_argument("--rounds", type=int, default=40)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

model = task.initial(args.seed)
publisher = federated.Publisher(args.download_codec)
sites = [(federated.Replica(), federated.Encoder(args.codec)) for _ in range(args.sites)]
down = up = 0

for _ in range(args.rounds):
    publisher.publish(model)
    mean = federated.Mean(like=model)
    for site, (replica, encoder) in enumerate(sites):
        packets = publisher.since(replica.version)

        start = replica.apply(packets)
        trained = task.train(start, site, args.sites, args.by_class)
        update = encoder.encode({name: trained[name] - start[name] for name in start})

        mean.add(update, weight=1)
        down += sum(map(len, packets))
        up += len(update)
    model = {name: model[name] + change for name, change in mean.result().items()}

print(
    f"accuracy {task.accuracy(model):.2%}; each site got {down // args.sites} bytes and sent {up // args.sites}"
)
