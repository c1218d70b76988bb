"""Trainer, accelerate and Lightning train a tiny Llama, save it and resume it, as their users would."""

import os
import shutil

import accelerate
import lightning
import peft
import pytest
import torch
import torch.distributed as dist
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import ModelParallelStrategy
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.utils.data import DataLoader
from torch_ranks import FAST, SLOW, assert_same_bits, on_ranks
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_jit_checkpoint import CheckpointManager

import slimwire.accelerate
import slimwire.lightning
import slimwire.transformers

# On a fast link the list gives "none", so a resumed run that lost the link's profile would differ too.
CODEC = "none/topk:ratio=0.1"
TOKENS = torch.randint(61, (48, 8), generator=torch.Generator().manual_seed(0))
DATA = [{"input_ids": row, "labels": row} for row in TOKENS]


def llama(lora=False):
    torch.manual_seed(0)
    sizes = dict(
        vocab_size=61, hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=2
    )
    model = LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True))
    adapters = peft.LoraConfig(task_type="CAUSAL_LM", r=4, target_modules=["q_proj", "v_proj"])
    return peft.get_peft_model(model, adapters) if lora else model


llama(lora=True)  # Its first use imports much, which every rank would do again.


def as_under_torchrun(rank):
    ranks = str(dist.get_world_size())
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=ranks, LOCAL_WORLD_SIZE=ranks)
    os.environ.update(MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")


def new_scaler():
    """It grows every few steps. accelerate makes one only for a GPU."""
    return torch.amp.GradScaler("cpu", init_scale=16, growth_interval=2)


def allow_fsdp_on_cpus():
    """accelerate shards only for accelerators, though its FSDP2 code runs as well on the CPU."""
    make = accelerate.Accelerator.__init__

    def make_and_shard(self, *arguments, **keywords):
        make(self, *arguments, **keywords)
        self.state.distributed_type = accelerate.PartialState().distributed_type = (
            accelerate.DistributedType.FSDP
        )
        self.state.fsdp_plugin = accelerate.FullyShardedDataParallelPlugin(
            fsdp_version=2, auto_wrap_policy="transformer_based_wrap"
        )

    accelerate.Accelerator.__init__ = make_and_shard


def weights(model):
    return [each.full_tensor() if isinstance(each, DTensor) else each.data for each in model.parameters()]


def assert_same_run(got, want):
    """Each is a model and its state."""
    assert_same_bits(weights(got[0]), weights(want[0]))
    assert_same_bits(got[1].residuals(), want[1].residuals())
    assert all(residual.any() for residual in want[1].residuals().values()) and want[1].residuals()


def assert_differs(model, other):
    assert not all(map(torch.equal, weights(model), weights(other)))


def mean_residuals(state):
    residuals = state.residuals()
    for residual in residuals.values():
        dist.all_reduce(residual.div_(dist.get_world_size()))
    return residuals


def new_trainer(folder, *, lora=False, scaled=False, profile=SLOW, compressed=True, **changes):
    settings = dict(max_steps=6, save_steps=2, per_device_train_batch_size=2, gradient_accumulation_steps=2)
    settings |= dict(learning_rate=1e-2, use_cpu=True, disable_tqdm=True, report_to=[])
    arguments = TrainingArguments(folder, **settings | changes)
    trainer = Trainer(llama(lora), arguments, train_dataset=DATA, eval_dataset=DATA[:4])
    if scaled:
        trainer.accelerator.scaler = new_scaler()
    if not compressed:
        return trainer, None
    callback = slimwire.transformers.CompressionCallback(trainer, codec=CODEC, profile=profile)
    trainer.add_callback(callback)
    return trainer, callback


def train(folder, resume=None, **options):
    trainer, callback = new_trainer(folder, **options)
    trainer.train(resume_from_checkpoint=resume and str(resume))
    dist.barrier()
    return trainer.model, callback and callback.state


@pytest.mark.parametrize("sharding", ["ddp", "fsdp"])
@pytest.mark.parametrize("lora", [False, True])
@on_ranks(2)
def test_trainer_resumes_with_the_bits_of_an_unbroken_run(rank, tmp_path, sharding, lora):
    as_under_torchrun(rank)
    options = dict(
        lora=lora,
        scaled=not lora,
        eval_strategy="steps",
        eval_steps=3,
        eval_on_start=True,
        save_total_limit=2,
    )
    if sharding == "fsdp":
        allow_fsdp_on_cpus()
    whole = train(tmp_path / "whole", **options)
    assert isinstance(next(whole[0].parameters()), DTensor) == (sharding == "fsdp")
    assert sorted(os.listdir(tmp_path / "whole")) == ["checkpoint-4", "checkpoint-6"]
    checkpoint = tmp_path / "whole/checkpoint-4"
    assert_same_run(train(tmp_path / "resumed", checkpoint, profile=FAST, **options), whole)

    if rank == 0:
        shutil.rmtree(checkpoint / "slimwire")
    dist.barrier()
    assert_differs(train(tmp_path / "forgetful", checkpoint, **options)[0], whole[0])


@on_ranks(2)
def test_trainer_on_nodes_that_share_no_file_system(rank, tmp_path):
    as_under_torchrun(rank)
    os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    options = dict(lora=True, save_on_each_node=True, save_total_limit=2)
    node = tmp_path / f"node-{rank}"
    whole = train(node, **options)
    files = sorted(str(file.relative_to(node)) for file in node.glob("*/slimwire/*"))
    assert files == [f"checkpoint-{step}/slimwire/rank-{r}.pt" for step in (4, 6) for r in range(2)]
    assert_same_run(train(node, node / "checkpoint-4", **options), whole)


@on_ranks(2)
def test_trainer_trains_again_and_takes_checkpoints_without_residuals(rank, tmp_path):
    as_under_torchrun(rank)
    train(tmp_path / "plain", lora=True, compressed=False, max_steps=2)
    trainer, callback = new_trainer(tmp_path, lora=True, max_steps=3, save_only_model=True)
    trainer.train(str(tmp_path / "plain/checkpoint-2"))
    state, bytes_a_step = callback.state, callback.state.wire_bytes
    trainer.evaluate()
    trainer.train()
    assert callback.state is state and state.wire_bytes == 4 * bytes_a_step > 0
    assert not list(tmp_path.glob("*/slimwire"))

    # The checkpoint on SIGTERM is announced to no callback. One that was never added leaves it alone.
    slimwire.transformers.CompressionCallback(trainer)
    trainer.args.save_only_model = False
    CheckpointManager(trainer).execute_jit_checkpoint()
    assert sorted(os.listdir(tmp_path / "checkpoint-3/slimwire")) == ["rank-0.pt", "rank-1.pt"]


@on_ranks(2)
def test_a_trainer_that_would_average_nothing_is_refused(rank, tmp_path):
    as_under_torchrun(rank)
    trainer, _ = new_trainer(tmp_path, lora=True)
    trainer.evaluate()
    with pytest.raises(slimwire.UnsupportedError, match="use eval_on_start"):
        trainer.train()


def accelerated(steps, *, lora, folder, resume=None, profile=SLOW, compressed=True):
    project = accelerate.utils.ProjectConfiguration(folder, automatic_checkpoint_naming=True, total_limit=2)
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=2, project_config=project)
    accelerator.scaler = None if lora else new_scaler()
    model = llama(lora)
    model, optimizer = accelerator.prepare(model, torch.optim.AdamW(model.parameters(), 1e-2))
    state = slimwire.accelerate.compress(accelerator, model, CODEC, profile=profile) if compressed else None
    if resume:
        accelerator.load_state(resume)
    for step in steps:
        for tokens in TOKENS.view(6, -1, 2, 2, 8)[step, accelerator.process_index]:
            with accelerator.accumulate(model):
                accelerator.backward(model(tokens, labels=tokens).loss)
                optimizer.step()
                optimizer.zero_grad()
        if step % 2:
            accelerator.save_state()
    return model, state


@pytest.mark.parametrize("sharding, lora", [("ddp", True), ("ddp", False), ("fsdp", False)])
@on_ranks(2)
def test_accelerate_resumes_with_the_bits_of_an_unbroken_run(rank, tmp_path, sharding, lora):
    as_under_torchrun(rank)
    if sharding == "fsdp":
        allow_fsdp_on_cpus()
    whole = accelerated(range(6), lora=lora, folder=tmp_path / "whole")
    assert isinstance(next(whole[0].parameters()), DTensor) == (sharding == "fsdp")
    rest = dict(steps=range(4, 6), lora=lora, resume=tmp_path / "whole/checkpoints/checkpoint_1")
    assert_same_run(accelerated(folder=tmp_path / "resumed", profile=FAST, **rest), whole)

    if rank == 0:
        shutil.rmtree(rest["resume"] / "slimwire")
    dist.barrier()
    assert_differs(accelerated(folder=tmp_path / "forgetful", **rest)[0], whole[0])


@on_ranks(2)
def test_without_residuals_accelerate_may_save_from_the_main_process_alone(rank, tmp_path):
    as_under_torchrun(rank)

    def start(profile):
        accelerator = accelerate.Accelerator(cpu=True)
        model = accelerator.prepare(llama())
        return accelerator, model, slimwire.accelerate.compress(accelerator, model, profile=profile)

    accelerator, *_ = start(SLOW)
    if accelerator.is_main_process:
        accelerator.save_state(tmp_path)
    accelerator.wait_for_everyone()
    accelerator, model, state = start(FAST)
    accelerator.load_state(tmp_path)
    model(TOKENS[:2], labels=TOKENS[:2]).loss.backward()
    assert "fp8" in {report.codec for report in state.reports.values()}


@on_ranks(2)
def test_accelerate_keeps_two_models_apart(rank, tmp_path):
    as_under_torchrun(rank)
    accelerator = accelerate.Accelerator(cpu=True)
    models = [accelerator.prepare(llama(lora=True)) for _ in range(2)]
    states = [slimwire.accelerate.compress(accelerator, model, CODEC, profile=SLOW) for model in models]

    def residuals_after(rows):
        for model, tokens in zip(models, rows.view(2, 2, -1, 8)[rank], strict=False):
            model(tokens, labels=tokens).loss.backward()
        return [state.residuals() for state in states]

    saved = residuals_after(TOKENS[:4])
    accelerator.save_state(tmp_path)
    residuals_after(TOKENS[4:8])
    accelerator.wait_for_everyone()
    accelerator.load_state(tmp_path)
    assert_same_bits([state.residuals() for state in states], saved)


class Module(lightning.LightningModule):
    def __init__(self, lora):
        super().__init__()
        self.model, self.fails = llama(lora).train(), False

    def configure_model(self):
        if self.device_mesh is not None and not isinstance(next(self.parameters()), DTensor):
            fully_shard(self.model, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        if self.fails and self.global_step == 1:
            raise KeyError("a bad batch")
        return self.model(**batch).loss

    def validation_step(self, batch):
        self.model(**batch)

    def configure_optimizers(self):
        return torch.optim.AdamW([each for each in self.parameters() if each.requires_grad], 1e-2)


def new_lightning(folder, callbacks, *, sharding="ddp", scaled=False, epochs=3):
    ranks = dist.get_world_size() if dist.is_initialized() else 1
    keeper = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy=ModelParallelStrategy(ranks, 1) if sharding == "fsdp" else sharding,
        plugins=[LightningEnvironment(), *[MixedPrecision("16-mixed", "cpu", new_scaler())] * scaled],
        callbacks=[*callbacks, keeper],
        max_epochs=epochs,
        accumulate_grad_batches=2,
        default_root_dir=folder,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def loaders():
    return DataLoader(DATA[:16], 2), DataLoader(DATA[:4], 2)


def fit(folder, resume=None, *, lora, profile=SLOW, **options):
    module, callback = Module(lora), slimwire.lightning.CompressionCallback(CODEC, profile=profile)
    new_lightning(folder, [callback], **options).fit(module, *loaders(), ckpt_path=resume, weights_only=True)
    return module, callback.state


@pytest.mark.parametrize(
    "sharding, lora, scaled", [("ddp", True, False), ("ddp", False, True), ("fsdp", False, False)]
)
@on_ranks(2)
def test_lightning_resumes_with_the_bits_of_an_unbroken_run(rank, tmp_path, sharding, lora, scaled):
    as_under_torchrun(rank)
    options = dict(sharding=sharding, lora=lora, scaled=scaled)
    whole = fit(tmp_path / "whole", **options)
    assert isinstance(next(whole[0].parameters()), DTensor) == (sharding == "fsdp")
    checkpoint = tmp_path / "whole/epoch=1.ckpt"
    assert_same_run(fit(tmp_path / "resumed", checkpoint, profile=FAST, **options), whole)

    if rank == 0:
        file = checkpoint / "meta.pt" if sharding == "fsdp" else checkpoint
        saved = torch.load(file, weights_only=True)
        del saved["slimwire"]
        torch.save(saved, file)
    dist.barrier()
    assert_differs(fit(tmp_path / "forgetful", checkpoint, **options)[0], whole[0])


def watch_start(callback, event):
    """Gives a dict that gets the mean of the ranks' residuals as training starts."""
    residuals, start = {}, getattr(callback, event)

    def start_and_note(*arguments, **keywords):
        start(*arguments, **keywords)
        residuals.update(mean_residuals(callback.state))

    setattr(callback, event, start_and_note)
    return residuals


@on_ranks(2)
def test_lightning_fits_again_and_saves_on_an_exception(rank, tmp_path):
    as_under_torchrun(rank)
    module, callback = Module(lora=True), slimwire.lightning.CompressionCallback(CODEC, profile=SLOW)
    trainer = new_lightning(tmp_path, [callback], epochs=1)
    trainer.fit(module, *loaders())
    owed, at_start = mean_residuals(callback.state), watch_start(callback, "on_train_start")
    trainer.validate(module, loaders()[1], verbose=False)
    trainer.save_checkpoint(tmp_path / "weights.ckpt", weights_only=True)
    assert "slimwire" not in torch.load(tmp_path / "weights.ckpt")

    module.fails = True
    trainer = new_lightning(tmp_path / "again", [callback, OnExceptionCheckpoint(tmp_path / "again")])
    with pytest.warns(UserWarning, match="holds none of slimwire's residuals"), pytest.raises(KeyError):
        trainer.fit(module, *loaders())
    assert_same_bits(at_start, owed)

    dist.barrier()
    with pytest.warns(UserWarning, match="start at zero.* on an exception"):
        fit(tmp_path / "resumed", tmp_path / "again/on_exception.ckpt", lora=True, epochs=1)


def test_each_framework_resumes_on_three_ranks_and_alone(tmp_path):
    def start_all():
        """Gives the mean residuals that each framework's run starts with."""
        trainer, callback = new_trainer(tmp_path / "later", lora=True, max_steps=3)
        first = watch_start(callback, "on_train_begin")
        trainer.train(str(tmp_path / "trainer/checkpoint-2"))
        resume = tmp_path / "accelerate/checkpoints/checkpoint_0"
        _, state = accelerated((), lora=True, folder=tmp_path, resume=resume)
        callback = slimwire.lightning.CompressionCallback(CODEC, profile=SLOW)
        third = watch_start(callback, "on_train_start")
        trainer = new_lightning(tmp_path / "later", [callback], epochs=2)
        trainer.fit(Module(lora=True), *loaders(), ckpt_path=tmp_path / "lightning/epoch=0.ckpt")
        return [first, mean_residuals(state), third]

    @on_ranks(2)
    def save(rank):
        as_under_torchrun(rank)
        runs = [
            train(tmp_path / "trainer", lora=True, max_steps=2),
            accelerated(range(2), lora=True, folder=tmp_path / "accelerate"),
            fit(tmp_path / "lightning", lora=True, epochs=1),
        ]
        torch.save([mean_residuals(state) for _, state in runs], tmp_path / f"means-{rank}.pt")

    @on_ranks(3)
    def resume(rank):
        as_under_torchrun(rank)
        torch.testing.assert_close(start_all(), torch.load(tmp_path / "means-0.pt"), rtol=1e-5, atol=1e-9)

    @on_ranks(1)
    def alone(rank):
        dist.destroy_process_group()
        finals = []
        for compressed in True, False:
            trainer, _ = new_trainer(tmp_path / "alone", lora=True, compressed=compressed)
            trainer.train(str(tmp_path / "trainer/checkpoint-2"))
            resume = tmp_path / "accelerate/checkpoints/checkpoint_0"
            model, state = accelerated([2], lora=True, folder=tmp_path, resume=resume, compressed=compressed)
            module, callback = Module(lora=True), slimwire.lightning.CompressionCallback(CODEC)
            fitter = new_lightning(tmp_path / "alone", [callback] * compressed, sharding="auto", epochs=2)
            fitter.fit(module, *loaders(), ckpt_path=tmp_path / "lightning/epoch=0.ckpt")
            assert state is None and callback.state is None
            finals.append([trainer.model, model, module])
        for paid, unpaid in zip(*finals, strict=True):
            assert_differs(paid, unpaid)
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)

    save()
    resume()
    alone()
