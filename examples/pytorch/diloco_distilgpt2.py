"""Fine-tunes distilgpt2 with local steps, as in DiLoCo. Each round exchanges only top-k pseudo-gradients.

torchrun --standalone --nproc-per-node 2 diloco_distilgpt2.py
"""

import argparse
from collections.abc import Iterable
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerBase

import slimwire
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
    parser.add_argument("--decay", type=float, default=0.05, help="the share of a residual lost each round")
    parser.add_argument("--rounds", type=int, default=12)
    parser.add_argument("--steps", type=int, default=4, help="local steps in a round")
    parser.add_argument("--batch", type=int, default=2, help="rows of 64 tokens in a step")
    parser.add_argument("--held-out", type=int, default=32, help="rows on which the loss is measured")
    parser.add_argument("--text", type=Path, help="a UTF-8 file to train on")
    args = parser.parse_args()
    if min(args.rounds, args.steps, args.batch, args.held_out) < 1:
        parser.error("--rounds, --steps, --batch and --held-out must be above 0")

    dist.init_process_group("gloo")
    comm = slimwire.torch.connect()
    rows = load_rows(AutoTokenizer.from_pretrained(MODEL), 64, args.text)
    if len(rows) < args.held_out + comm.ranks:
        parser.error(f"the text has {len(rows)} rows of 64 tokens, but needs {args.held_out + comm.ranks}")
    held_out, ours = rows[: args.held_out], rows[args.held_out + comm.rank :: comm.ranks]
    torch.manual_seed(comm.rank)

    model = AutoModelForCausalLM.from_pretrained(MODEL)
    local = list(model.parameters())
    shared = [parameter.detach().clone() for parameter in local]
    residuals = [slimwire.Feedback(parameter.numel(), decay=args.decay) for parameter in local]
    inner = torch.optim.AdamW(local, lr=1e-4, fused=True)
    outer = torch.optim.SGD(shared, lr=0.7, momentum=0.6, nesterov=True, fused=True)

    @torch.no_grad()
    def show(when: str) -> None:
        if comm.rank == 0:
            print(f"{when}: held-out loss {model(held_out, labels=held_out).loss:.4f}", flush=True)

    show("start")
    for _ in range(args.rounds):
        for _ in range(args.steps):
            batch = ours[torch.randint(len(ours), [args.batch])]
            model(batch, labels=batch).loss.backward()
            inner.step()
            inner.zero_grad()

        with torch.no_grad():
            with comm.group() as request:
                for before, after, residual in zip(shared, local, residuals, strict=True):
                    before.grad = before - after
                    comm.allreduce(before.grad, "avg", out=before.grad, codec=args.codec, feedback=residual)
            outer.step()
            outer.zero_grad()
            for before, after in zip(shared, local, strict=True):
                after.copy_(before)
    show(f"{args.rounds} rounds of {sum(report.wire_bytes for report in request.reports)} bytes")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
