"""Reads the prompt on rank 0, and hands the compressed KV cache to rank 1, which writes the answer.

torchrun --standalone --nproc-per-node 2 kv_handoff.py "Why is the sky blue?"
"""

import torch
from job import make_parser, start
from transformers import DynamicCache, LlamaForCausalLM

import slimwire

PREFILL_RANK, DECODE_RANK = 0, 1


def prefill(model: LlamaForCausalLM, comm: slimwire.Comm, prompt: list[int], codec: str) -> None:
    tokens, cache = torch.tensor([prompt]), DynamicCache()
    model.model(tokens.to(model.device), cache=cache)
    states = torch.stack([torch.stack([layer.keys, layer.values]) for layer in cache.layers]).cpu()
    comm.send(torch.tensor(len(prompt)), DECODE_RANK)
    comm.send(tokens, DECODE_RANK)
    # Each head's key or value of a token is encoded alone, so a large one costs the others no accuracy.
    comm.send(states, DECODE_RANK, codec=codec, token_width=model.config.head_dim)
    print(f"The cache of {states.nbytes} bytes was sent as {comm.last_report.wire_bytes}", flush=True)


def decode(model: LlamaForCausalLM, comm: slimwire.Comm, count: int, codec: str) -> list[int]:
    config = model.config
    length = int(comm.recv(torch.tensor(0), PREFILL_RANK))
    tokens = comm.recv(torch.empty(1, length, dtype=torch.long), PREFILL_RANK).to(model.device)
    shape = config.num_hidden_layers, 2, 1, config.num_key_value_heads, length, config.head_dim
    states = torch.empty(shape, dtype=model.dtype)
    comm.recv(states, PREFILL_RANK, codec=codec, token_width=config.head_dim)

    cache = DynamicCache((keys, values) for keys, values in states.to(model.device))
    cache.crop(-1)  # generate() gets its first logits by running the prompt's last token.
    output = model.generate(
        tokens, attention_mask=torch.ones_like(tokens), cache=cache, max_new_tokens=count, do_sample=False
    )
    return output[0, length:].tolist()


@torch.inference_mode()
def main() -> None:
    args = make_parser(__doc__.splitlines()[0]).parse_args()
    with start(args) as job:
        if job.comm.ranks != 2:
            raise SystemExit(f"this needs 2 ranks, not {job.comm.ranks}")
        model = job.model.to(job.device)
        if job.comm.rank == PREFILL_RANK:
            prefill(model, job.comm, job.prompt, args.codec)
        else:
            answer = decode(model, job.comm, args.tokens, args.codec)
            print(job.tokenizer.decode(answer, skip_special_tokens=True))


if __name__ == "__main__":
    main()
