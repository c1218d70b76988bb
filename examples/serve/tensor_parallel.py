"""Tensor parallelism: each rank has a slice of every layer. Two all-reduces a layer need a short link."""

import torch
from part import Part
from torch.nn import Linear, Parameter
from transformers import DynamicCache, LlamaForCausalLM

import slimwire


class TensorPart(Part):
    time_op = "max"

    def __init__(self, model: LlamaForCausalLM, comm: slimwire.Comm) -> None:
        super().__init__(model, comm)
        config = model.config
        # A key-value head stays with the query heads that read it, so SmolLM2's 9 split as 3 and 6.
        heads = self.share(config.num_key_value_heads, "key-value heads")
        keys = scaled(heads, config.head_dim)
        queries = scaled(keys, config.num_attention_heads // config.num_key_value_heads)
        neurons = self.share(config.intermediate_size, "neurons a layer")
        for layer in model.model.layers:
            keep_outputs(layer.self_attn.q_proj, queries)
            keep_outputs(layer.self_attn.k_proj, keys)
            keep_outputs(layer.self_attn.v_proj, keys)
            self.keep_inputs(layer.self_attn.o_proj, queries)
            keep_outputs(layer.mlp.gate_proj, neurons)
            keep_outputs(layer.mlp.up_proj, neurons)
            self.keep_inputs(layer.mlp.down_proj, neurons)
        keep_outputs(model.lm_head, self.share(config.vocab_size, "tokens"))
        self.worker_options = dict(
            shard=model.lm_head.out_features, allreduces_per_step=2 * config.num_hidden_layers
        )

    def forward(self, tokens: torch.Tensor, cache: DynamicCache, rows: int) -> torch.Tensor:
        return self.model(tokens[None], cache=cache, logits_to_keep=rows).logits[0]

    def keep_inputs(self, linear: Linear, inputs: slice) -> None:
        """Each rank's output is then one term of a sum."""
        linear.weight = Parameter(linear.weight[:, inputs].clone())
        linear.in_features = linear.weight.shape[1]
        if self.comm.rank > 0:
            linear.register_parameter("bias", None)  # The sum must hold it only once.
        linear.register_forward_hook(lambda module, arguments, term: self.sum_over_ranks(term))

    def sum_over_ranks(self, term: torch.Tensor) -> torch.Tensor:
        return self.worker.allreduce(term.cpu()).to(term.device) if self.worker else term


def keep_outputs(linear: Linear, outputs: slice) -> None:
    for name, whole in list(linear.named_parameters()):
        linear.register_parameter(name, Parameter(whole[outputs].clone()))
    linear.out_features = len(linear.weight)


def scaled(span: slice, factor: int) -> slice:
    return slice(span.start * factor, span.stop * factor)
