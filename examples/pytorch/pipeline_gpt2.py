"""Generates text with GPT-2 split over two ranks, and distilgpt2 as its draft model.

torchrun --standalone --nproc-per-node 2 pipeline_gpt2.py --codec rot8 "The meaning of life is"
"""

import argparse
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel
from transformers.utils import check_min_version

import slimwire
import slimwire.torch

check_min_version("5.27.0")  # An older release may ignore the argument `cache`.

TARGET, DRAFT = "openai-community/gpt2", "distilbert/distilgpt2"


def load_stage(rank: int) -> PreTrainedModel:
    """Rank 0's half turns tokens into activations, and rank 1's turns those into logits."""
    model = AutoModelForCausalLM.from_pretrained(TARGET)
    body, middle = model.transformer, model.config.n_layer // 2
    body.h = body.h[middle:] if rank else body.h[:middle]
    for index, block in enumerate(body.h):
        block.attn.layer_idx = index
    if rank == 0:
        body.ln_f = torch.nn.Identity()
        return body
    body.wpe.weight.data = torch.zeros_like(body.wpe.weight)  # Rank 0 has added the positions.
    return model


def rewind(cache: DynamicCache, length: int) -> int:
    """Forgets rejected tokens, so that at most `length` are left. Returns how many are."""
    if cache.get_seq_length() > length:
        cache.crop(length - cache.get_seq_length())
    return cache.get_seq_length()


class Drafter:
    def __init__(self) -> None:
        self.model, self.cache = AutoModelForCausalLM.from_pretrained(DRAFT), DynamicCache()
        self.sampler = slimwire.Sampler(self.model.config.vocab_size)

    def propose(
        self, tokens: list[int], count: int, settings: Callable[[int], slimwire.Sampling]
    ) -> tuple[list[int], list[float]]:
        """Draft tokens, and confidences that do not depend on which token was drawn."""
        draft, confidences = [], []
        for _ in range(count):
            context = tokens + draft
            unseen = torch.tensor([context[rewind(self.cache, len(context) - 1) :]])
            logits = self.model(unseen, cache=self.cache, logits_to_keep=1).logits[0, 0]
            draft.append(int(self.sampler.sample(logits, settings(len(context)))))
            confidences.append(logits.softmax(0).max().item())
        return draft, confidences


@torch.no_grad()
def generate(
    comm: slimwire.Comm,
    tokens: list[int],
    count: int,
    codec: str,
    max_draft: int,
    temperature: float,
    seed: int,
) -> tuple[list[int], int, float]:
    """Returns `count` more tokens, the steps that they took, and the seconds."""
    stage, cache, is_first = load_stage(comm.rank), DynamicCache(), comm.rank == 0
    drafter = Drafter() if is_first else None
    vocab, width = stage.config.vocab_size, stage.config.n_embd

    def settings(position: int) -> slimwire.Sampling:
        return slimwire.Sampling(temperature=temperature, seed=seed, position=position)

    def time_step(batch_tokens: int) -> float:
        start = time.perf_counter()
        if is_first:
            drafter.propose(tokens[:1], max_draft, settings)
        stage(inputs_embeds=torch.zeros(1, batch_tokens, width))
        return comm.allreduce(torch.tensor(time.perf_counter() - start)).item()

    table = slimwire.CostTable.measure(time_step, range(1, max_draft + 2), repeats=3, own_clock=True)
    shard = 0 if is_first else vocab
    worker = slimwire.Worker(
        comm, vocab, shard=shard, table=table, width=width, codec=codec, sends_per_step=1
    )

    prompt, steps, start = len(tokens), 0, time.perf_counter()
    while len(tokens) < prompt + count:
        draft, confidences = drafter.propose(tokens, max_draft, settings) if is_first else ([], None)
        (length,) = worker.schedule([confidences] if is_first else None, requests=1)
        draft = comm.broadcast(torch.tensor(draft[:length] or [0] * length, dtype=torch.long)).tolist()
        unseen = (tokens + draft)[rewind(cache, len(tokens) - 1) :]
        if is_first:
            worker.send(stage(torch.tensor([unseen]), cache=cache).last_hidden_state, 1)
            (accepted,) = worker.verify(lengths=[length])
        else:
            activations = worker.recv(torch.empty(1, len(unseen), width), 0)
            output = stage(inputs_embeds=activations, cache=cache, logits_to_keep=len(draft) + 1)
            (accepted,) = worker.verify(output.logits[0], [draft], settings(len(tokens)))
        tokens, steps = tokens + accepted, steps + 1
    return tokens[prompt : prompt + count], steps, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompt", nargs="?", default="The meaning of life is")
    parser.add_argument("--codec", default="auto")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--draft", type=int, default=3, help="the most draft tokens in a step")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    if args.tokens < 1 or args.draft < 0:
        parser.error("--tokens must be above 0, and --draft from 0")
    tokenizer = AutoTokenizer.from_pretrained(TARGET)
    prompt = tokenizer(args.prompt).input_ids or [tokenizer.bos_token_id]
    if len(prompt) + args.tokens + args.draft > tokenizer.model_max_length:
        parser.error(f"the prompt, --tokens and --draft may come to {tokenizer.model_max_length} tokens")

    dist.init_process_group("gloo")
    if dist.get_world_size() != 2:
        parser.error(f"this needs 2 ranks, not {dist.get_world_size()}")
    comm = slimwire.torch.connect()
    tokens, steps, seconds = generate(
        comm, prompt, args.tokens, args.codec, args.draft, args.temperature, args.seed
    )
    if comm.rank == 0:
        print(tokenizer.decode(prompt + tokens))
        print(f"{len(tokens)} tokens in {steps} steps, {len(tokens) / seconds:.1f} tokens a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
