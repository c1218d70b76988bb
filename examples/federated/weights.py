"""Sends a language model's bf16 weights to an inference worker after each AdamW step, and counts the bytes."""

import argparse
import inspect
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from slimwire import federated

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--learning-rate", type=float, default=1e-6)
parser.add_argument("--steps", type=int, default=8)
parser.add_argument("--tokens", type=int, default=128, help="in each step, from the source of argparse")
args = parser.parse_args()

trainer = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
worker = AutoModelForCausalLM.from_config(trainer.config, dtype=torch.bfloat16)
optimizer = torch.optim.AdamW(trainer.parameters(), args.learning_rate, fused=True)
text = AutoTokenizer.from_pretrained(args.model)(inspect.getsource(argparse), verbose=False).input_ids
publisher, replica = federated.Publisher("none"), federated.Replica(worker)
values = sum(parameter.numel() for parameter in trainer.parameters())

print("step  changed      MB  times smaller  bytes a change  publish, s  apply, s")
for step in range(args.steps + 1):
    if step:
        tokens = torch.tensor([text[step * args.tokens :][: args.tokens]])
        trainer(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    weights = {name: tensor.bfloat16() for name, tensor in trainer.state_dict().items()}
    changed = sum(int((weights[name] != old).sum()) for name, old in worker.named_parameters())

    start = time.process_time()
    publisher.publish(weights)
    packets = publisher.since(replica.version)
    middle = time.process_time()
    replica.apply(packets)
    end = time.process_time()

    for name, tensor in worker.state_dict().items():
        assert torch.equal(tensor.view(torch.int16), weights[name].view(torch.int16)), name
    size = sum(map(len, packets))
    print(
        f"{step:4} {changed / values:8.2%} {size / 1e6:7.1f} {2 * values / size:14.1f} "
        f"{size / max(changed, 1):15.2f} {middle - start:11.2f} {end - middle:9.2f}"
    )
