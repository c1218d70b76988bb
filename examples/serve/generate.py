"""Generates text with a Llama that is split over the ranks.

torchrun --standalone --nproc-per-node 2 generate.py --split pipeline "Why is the sky blue?"
"""

import time

from engine import Engine
from job import make_parser, start
from pipeline_parallel import PipelinePart
from tensor_parallel import TensorPart

import slimwire

PARTS = {"pipeline": PipelinePart, "tensor": TensorPart}
MAX_DRAFT = 11


def main() -> None:
    parser = make_parser(__doc__.splitlines()[0])
    parser.add_argument("--split", choices=PARTS, default="pipeline", help="the kind of parallelism")
    parser.add_argument("--draft", type=int, default=MAX_DRAFT, help="the most draft tokens in a step")
    parser.add_argument("--temperature", type=float, default=0, help="0 is greedy")
    parser.add_argument("--top-k", type=int, default=50, help="with 0, shards must send all their logits")
    parser.add_argument("--seed", type=int, help="repeats a sampled text")
    args = parser.parse_args()
    if args.draft < 0:
        parser.error(f"--draft is {args.draft}, but must not be negative")
    sampling = slimwire.Sampling(temperature=args.temperature, top_k=args.top_k, seed=args.seed)

    with start(args) as job:
        ends = job.model.generation_config.eos_token_id
        stop = [ends] if isinstance(ends, int) else ends or []
        part = PARTS[args.split](job.model, job.comm)
        part.model.to(job.device)
        engine = Engine(part, args.codec, args.draft)

        began = time.perf_counter()
        steps = list(engine.generate(job.prompt, args.tokens, sampling, stop))
        seconds = time.perf_counter() - began

        if job.comm.rank == 0:
            tokens = [token for step in steps for token in step]
            print(job.tokenizer.decode(tokens, skip_special_tokens=True))
            print(
                f"{len(tokens)} tokens in {len(steps)} steps, {len(tokens) / seconds:.1f} tokens a second; "
                f"rank 0 sent {engine.worker.stats.activation_bytes} bytes of activations"
            )


if __name__ == "__main__":
    main()
