"""Pipeline parallelism: each rank has some of the layers. One send between stages suits a long link."""

import torch
from part import Part
from transformers import DynamicCache, LlamaForCausalLM

import slimwire


class PipelinePart(Part):
    time_op = "sum"

    def __init__(self, model: LlamaForCausalLM, comm: slimwire.Comm) -> None:
        super().__init__(model, comm)
        self.is_first, self.is_last = comm.rank == 0, comm.rank == comm.ranks - 1
        body = model.model
        body.layers = body.layers[self.share(len(body.layers), "layers")]
        for index, layer in enumerate(body.layers):
            layer.self_attn.layer_idx = index  # Its place in this rank's cache.
        if not self.is_first:
            del body.embed_tokens
        if not self.is_last:
            body.norm = torch.nn.Identity()
            del model.lm_head
        shard = model.config.vocab_size if self.is_last else 0
        self.worker_options = dict(shard=shard, sends_per_step=comm.ranks - 1)

    def forward(self, tokens: torch.Tensor, cache: DynamicCache, rows: int) -> torch.Tensor:
        model, rank = self.model, self.comm.rank
        if self.is_first:
            hidden = model.model.embed_tokens(tokens)
        else:
            hidden = torch.zeros(len(tokens), model.config.hidden_size, dtype=model.dtype)
            if self.worker:
                self.worker.recv(hidden, rank - 1)
        hidden = model.model(inputs_embeds=hidden[None].to(tokens.device), cache=cache).last_hidden_state[0]
        if self.is_last:
            return model.lm_head(hidden[-rows:])
        if self.worker:
            self.worker.send(hidden.cpu(), rank + 1)
        return hidden.new_empty((rows, 0))
