"""What both programs start with: their common options, the ranks' communicator, the model and the prompt."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from transformers import AutoConfig, AutoTokenizer, LlamaForCausalLM, PreTrainedTokenizerBase
from transformers.utils import check_min_version, logging

import slimwire
import slimwire.torch

check_min_version("5.27.0")  # An older release may ignore the argument `cache`.

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@dataclass
class Job:
    comm: slimwire.Comm
    device: torch.device
    model: LlamaForCausalLM
    """Still in host memory, so that only the weights that a rank keeps need to fit its device."""
    tokenizer: PreTrainedTokenizerBase
    prompt: list[int]


def make_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?", help="the user's message")
    parser.add_argument("--model", default=MODEL, help="any Llama")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--codec", default="rot8", help='for what crosses the link; "none" is exact')
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="cuda takes a GPU a rank")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32", help="of the model")
    return parser


@contextmanager
def start(args: argparse.Namespace) -> Iterator[Job]:
    config = AutoConfig.from_pretrained(args.model)
    if config.model_type != "llama":
        raise SystemExit(f'{args.model} is of type "{config.model_type}", but this needs a Llama')
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    prompt = encode(tokenizer, args.prompt)
    room = config.max_position_embeddings - len(prompt)
    if not prompt:
        raise SystemExit("the prompt is empty")
    if not 1 <= args.tokens <= room:
        raise SystemExit(
            f"--tokens is {args.tokens}, but must be from 1 to the {room} that the prompt leaves"
        )
    logging.disable_progress_bar()
    model = LlamaForCausalLM.from_pretrained(args.model, dtype=args.dtype)

    device = torch.device("cpu" if args.device == "cpu" else f"cuda:{os.environ['LOCAL_RANK']}")
    dist.init_process_group("gloo")  # Only for the ranks to find each other.
    with slimwire.torch.connect() as comm:
        yield Job(comm, device, model, tokenizer, prompt)
    dist.destroy_process_group()


def encode(tokenizer: PreTrainedTokenizerBase, text: str) -> list[int]:
    if tokenizer.chat_template is None:
        return tokenizer(text).input_ids
    chat = [{"role": "user", "content": text}]
    return tokenizer.apply_chat_template(chat, add_generation_prompt=True).input_ids
