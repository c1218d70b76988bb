"""GPT-2's perplexity when the activations between example 3's two stages pass through each codec."""

import math

import harness
import torch
from diloco_distilgpt2 import load_rows
from pipeline_gpt2 import TARGET, load_stage
from transformers import AutoTokenizer

import slimwire

CODECS = "none", "float16", "bfloat16", "int8", "int8:block=32", "int4", "int4:block=32", "sign", "topk_int8"


@torch.no_grad()
def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--codecs", nargs="+", default=CODECS)
    parser.add_argument("--rows", type=int, default=16)
    parser.add_argument("--length", type=int, default=256, help="tokens in a row, which is one message")
    args = parser.parse_args()
    if args.rows < 1 or not 2 <= args.length <= 1024:
        parser.error("--rows must be above 0, and --length from 2 to 1024")

    rows = load_rows(AutoTokenizer.from_pretrained(TARGET), args.length)[: args.rows, None]
    first, second = load_stage(0), load_stage(1)
    activations = [first(row).last_hidden_state for row in rows]
    results = []
    for codec in args.codecs:
        loss = 0
        for row, exact in zip(rows, activations, strict=True):
            frame = slimwire.encode(exact, codec)
            decoded = slimwire.decode(frame, out=torch.empty_like(exact))
            loss += second(inputs_embeds=decoded, labels=row).loss.item() / len(rows)
        results.append({"codec": codec, "bits": 8 * len(frame) / exact.numel(), "perplexity": math.exp(loss)})
    harness.report("perplexity", args, results)


if __name__ == "__main__":
    main()
