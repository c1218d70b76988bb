"""Tokens a second of the serving example, without drafts, with scheduled ones, and with all of them."""

import statistics
import sys
import time
from pathlib import Path

import harness
import torch.distributed as dist
from transformers import AutoTokenizer, LlamaForCausalLM

import slimwire
import slimwire.torch

sys.path.append(str(Path(__file__).parents[2] / "examples" / "serve"))
from engine import Engine  # noqa: E402
from generate import MAX_DRAFT, PARTS  # noqa: E402
from job import MODEL, encode  # noqa: E402

PROMPTS = {
    "quoting": "Fix the spelling and grammar of this text:\n\n"
    "The harbour library opens at nine on weekdays and at ten on Saturdays. Members may borow up to twelve "
    "books for three weeks, and may renew each book twice unless another member has reserved it. Books that "
    "come back late costs twenty cents a day, and a lost card is replaced at the front desk for two dolars.",
    "open": "Write a short story about a lighthouse keeper.",
}


class Unscheduled(Engine):
    """Verifies the first `length` tokens of every draft."""

    def __init__(self, engine: Engine, length: int) -> None:
        vars(self).update(vars(engine), max_draft=length)

    def schedule(self, confidences: list[float]) -> int:
        return len(confidences)


def compare(
    engines: dict[str, Engine], prompt: list[int], stop: list[int], count: int, rounds: int
) -> list[harness.Row]:
    """Times whole answers, the reading of the prompt included. The engines take turns."""
    speeds, steps = {name: list[float]() for name in engines}, {}
    for _ in range(rounds):
        for name, engine in engines.items():
            dist.barrier()
            start = time.perf_counter()
            steps[name] = list(engine.generate(prompt, count, slimwire.Sampling(temperature=0), stop))
            seconds = harness.slowest(time.perf_counter() - start)
            speeds[name].append(sum(map(len, steps[name])) / seconds)
    texts = {name: [token for step in steps[name] for token in step] for name in engines}
    return [
        {
            "drafts": name,
            "tokens": len(texts[name]),
            "steps": len(steps[name]),
            "tokens_per_sec": statistics.median(speeds[name]),
            "speedup": statistics.median(speeds[name]) / statistics.median(speeds["none"]),
            "same_text": texts[name] == texts["none"],
            "rounds": speeds[name],
        }
        for name in engines
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--split", choices=PARTS, default="pipeline")
    parser.add_argument("--codec", default="rot8")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = LlamaForCausalLM.from_pretrained(args.model, dtype="float32")
    dist.init_process_group("gloo")
    with slimwire.torch.connect() as comm:
        engine = Engine(PARTS[args.split](model, comm), args.codec, MAX_DRAFT)
        engines = {"none": Unscheduled(engine, 0), "scheduled": engine, "all": Unscheduled(engine, MAX_DRAFT)}
        rows = [
            {"prompt": name} | row
            for name, text in PROMPTS.items()
            for row in compare(
                engines, encode(tokenizer, text), [tokenizer.eos_token_id], args.tokens, args.rounds
            )
        ]
    harness.report("serve", args, rows)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
