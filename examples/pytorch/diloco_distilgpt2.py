"""Fine-tunes distilgpt2 with local steps, as in DiLoCo. Each round exchanges only the top-k of the drift.

torchrun --standalone --nproc-per-node 2 diloco_distilgpt2.py
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

import slimwire.torch

MODEL = "distilbert/distilgpt2"


def load_rows(tokenizer: PreTrainedTokenizerBase, length: int, path: Path | None = None) -> torch.Tensor:
    """Shuffled rows of tokens. The default text is Python's language reference, under the PSF licence."""
    text = path.read_text("utf-8-sig") if path else " ".join(_distinct_paragraphs())
    tokens = torch.tensor(tokenizer(text, verbose=False).input_ids, dtype=torch.long)
    rows = tokens[: len(tokens) - len(tokens) % length].view(-1, length)
    return rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]


def _distinct_paragraphs() -> Iterable[str]:
    """Topics quote one another, which would put held-out text among the training rows."""
    paragraphs = (paragraph for name in sorted(topics) for paragraph in topics[name].split("\n\n"))
    return dict.fromkeys(" ".join(paragraph.split()) for paragraph in paragraphs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--codec", default="topk_int8:ratio=0.03")
    parser.add_argument("--momentum", type=float, default=0.5, help="of the outer step, on the mean drift")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--steps", type=int, default=4, help="local steps in a round")
    parser.add_argument("--batch", type=int, default=2, help="rows of 64 tokens in a step")
    parser.add_argument("--held-out", type=int, default=32, help="rows on which the loss is measured")
    parser.add_argument("--device", default="cpu", help="with cuda, each rank of a node takes its own GPU")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to train on")
    args = parser.parse_args()
    if min(args.rounds, args.steps, args.batch, args.held_out) < 1:
        parser.error("--rounds, --steps, --batch and --held-out must be above 0")

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    device = f"cuda:{dist.get_node_local_rank()}" if args.device == "cuda" else args.device
    rows = load_rows(AutoTokenizer.from_pretrained(MODEL), 64, args.text).to(device)
    if len(rows) < args.held_out + ranks:
        parser.error(f"the text has {len(rows)} rows of 64 tokens, but needs {args.held_out + ranks}")
    held_out, ours = rows[: args.held_out], rows[args.held_out + rank :: ranks]
    torch.manual_seed(rank)

    model = AutoModelForCausalLM.from_pretrained(MODEL).to(device)
    adam = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    optimizer = slimwire.torch.LocalSteps(
        model, adam, args.codec, every=args.steps, outer_momentum=args.momentum
    )
    # Adam's first steps move every weight by the whole learning rate, whatever its gradient.
    warm_up = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=0.1, total_iters=10)

    @torch.no_grad()
    def show(when: str) -> None:
        if rank == 0:
            print(f"{when}: held-out loss {model(held_out, labels=held_out).loss:.4f}", flush=True)

    show("start")
    for _ in range(args.rounds * args.steps):
        batch = ours[torch.randint(len(ours), [args.batch])]
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        warm_up.step()
    sent = optimizer.wire_bytes
    optimizer.synchronize()
    show(f"after {sent} bytes in training and {optimizer.wire_bytes - sent} at its end")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
