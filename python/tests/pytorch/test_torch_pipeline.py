import itertools

import pytest
import torch
import torch.distributed as dist
from torch_ranks import FAST, SLOW, assert_same_bits, mlp, noise, on_ranks

import slimwire
from slimwire.torch import Pipeline, connect


@on_ranks(3)
def test_three_stages_get_the_gradients_of_one_process(rank):
    pipeline = Pipeline(connect(profile=SLOW), "bfloat16", gradient_codec="float16")
    whole, stage = mlp(), mlp()[2 * rank : 2 * rank + 2]
    batches = [noise((4, 70), batch) for batch in range(2)]
    for x in batches:
        for start in 0, 2:
            x = whole[start : start + 2](x)
            x.register_hook(lambda gradient: gradient.half().float())
            x = x + (x.bfloat16().float() - x).detach()
        whole[4:](x).square().sum().backward()

    losses = []
    for x in batches:
        x = stage(x if rank == 0 else pipeline.recv((4, stage[0].in_features), rank - 1))
        losses.append(x.square().sum() if rank == 2 else pipeline.send(x, rank + 1))
    for loss in losses:
        loss.backward()
    assert_same_bits(stage[0].weight.grad, whole[2 * rank].weight.grad)


@on_ranks(2)
def test_frozen_stages_integers_and_inference(rank):
    pipeline = Pipeline(connect(profile=SLOW))
    values, tokens = noise((1000, 3), 0).bfloat16().T, torch.tensor([2**40 + 1, -3])
    if rank == 0:
        (pipeline.send(values, 1) + pipeline.send(tokens, 1)).backward()
        with torch.no_grad():
            assert not pipeline.send(values, 1).requires_grad
    else:
        got = pipeline.recv(values.shape, 0, torch.bfloat16)
        assert_same_bits(pipeline.recv([2], 0, torch.int64), tokens)
        got.sum().backward()
        assert 0 < (got - values).float().norm() <= values.float().norm() * (0.0065 + 2**-8)
        with torch.no_grad():
            assert_same_bits(pipeline.recv(values.shape, 0, torch.bfloat16), got)


def carry(pipeline, values, backward):
    """What a stage gets of `values`, as activations or as their gradient. The other stage gets None."""
    if pipeline.comm.rank == 0:
        activations = values.clone().requires_grad_()
        pipeline.send(activations, 1).backward()
        return activations.grad if backward else None
    got = pipeline.recv(values.shape, 0, values.dtype)
    got.backward(values)
    return None if backward else got.detach()


@on_ranks(2)
def test_a_token_arrives_the_same_wherever_it_sits_in_the_batch(rank):
    comm = connect(profile=SLOW, chunk_bytes=4096)
    codecs = "auto", "int8", "int8:block=0", "fp8", "rot8", "rot3", "int4", "sign", "topk_int8:ratio=0.3"
    order = noise(37, 1).argsort()
    for width, codec, backward in itertools.product((7, 100, 576, 1001), codecs, (False, True)):
        pipeline = Pipeline(comm, codec)
        tokens = noise((37, width), 0) * torch.logspace(-3, 3, 37)[:, None]
        batch = torch.stack([tokens, tokens[order]])
        got, fewer = carry(pipeline, batch, backward), carry(pipeline, tokens[5:], backward)
        if got is not None:
            assert not torch.equal(got, batch)
            assert_same_bits(got[1], got[0][order])
            assert_same_bits(fewer, got[0, 5:])


@on_ranks(2)
def test_auto_ends_in_rot8_unless_tokens_are_too_narrow_for_it(rank):
    comm, choices = connect(profile=SLOW), {7: "bfloat16", 100: "rot8", 576: "rot8"}
    for width, backward in itertools.product(choices, (False, True)):
        tokens = noise((40, width), 0) * torch.logspace(-3, 3, 40)[:, None]
        tokens[:, 3] *= 50
        got, named = (carry(Pipeline(comm, codec), tokens, backward) for codec in ("auto", choices[width]))
        if got is not None:
            assert_same_bits(got, named)
            assert ((got - tokens).norm(dim=1) <= 0.012 * tokens.norm(dim=1)).all()


@on_ranks(2)
def test_token_dims_say_what_is_encoded_together(rank):
    comm, images = connect(profile=SLOW), noise((4, 3, 5, 7), 0)
    for (dims, width), backward in itertools.product({1: 7, 2: 35, 3: 105, 9: 420}.items(), (False, True)):
        got = carry(Pipeline(comm, "int8:block=0", token_dims=dims), images, backward)
        if got is not None:
            tokens = images.view(-1, width)
            scales = tokens.abs().amax(1, keepdim=True) / 127
            assert_same_bits(got.view(-1, width), (tokens / scales).round() * scales)
    with pytest.raises(slimwire.ArgumentError, match="token_dims is 0"):
        Pipeline(comm, token_dims=0)


@on_ranks(2)
def test_scalars_and_empty_batches(rank):
    pipeline = Pipeline(connect(profile=SLOW), "rot8")
    for shape, backward in itertools.product([(), (0, 7), (7, 0), (5, 1)], (False, True)):
        got = carry(pipeline, noise(shape, 0), backward)
        if got is not None:
            torch.testing.assert_close(got, noise(shape, 0), rtol=0.01, atol=0)


@on_ranks(3)
def test_a_group_exchanges_with_both_neighbours_at_once(rank):
    """As in the steady state of a one-forward-one-backward schedule. Gloo cannot be polled."""
    comm = connect(profile=SLOW, chunk_bytes=16384)
    neighbours = [peer for peer in (rank - 1, rank + 1) if 0 <= peer < 3]
    for count in 10, 300_000:
        got = {peer: torch.empty(count) for peer in neighbours}
        with comm.group():
            for peer in neighbours:
                comm.send(noise(count, rank, peer), peer, codec="float16")
                comm.recv(got[peer], peer, codec="float16")
        assert_same_bits(got, {peer: noise(count, peer, rank).half().float() for peer in neighbours})


@on_ranks(2)
def test_stages_that_disagree_about_a_shape_are_told_both(rank):
    pipeline = Pipeline(connect(profile=SLOW), "int8")
    with pytest.raises(slimwire.MismatchError, match="(?=.*1000 float32)(?=.*1001 float32)"):
        pipeline.send(torch.ones(1000), 1) if rank == 0 else pipeline.recv([1001], 0)
    dist.barrier()


@on_ranks(2)
def test_a_peer_that_has_left_is_an_error(rank):
    comm = connect(profile=SLOW, timeout=float("inf"))
    if rank == 1:
        comm.close()
    dist.barrier()
    if rank == 0:
        with pytest.raises(slimwire.TransportError):
            comm.allreduce(torch.ones(3))


@on_ranks(2)
def test_short_and_long_messages_keep_their_order_and_a_sender_may_leave_at_once(rank):
    """Receives are posted ahead for 16 messages of up to 72 KiB and, on a slow link, 8 of up to 264 KiB."""
    for profile in SLOW, FAST:
        with connect(profile=profile, chunk_bytes=1 << 19) as comm:
            for count in 1, 18_432, 18_436, 67_584, 67_588, 3000, 300_000, 30_000, 18_428, 67_580:
                want = noise(count, 0) + noise(count, 1)
                assert_same_bits(comm.allreduce(noise(count, rank), algorithm="gather"), want)
        for chunk in 4096, 1 << 17:
            with connect(profile=profile, chunk_bytes=chunk) as comm:
                assert_same_bits(comm.broadcast(noise(12 * chunk, rank)), noise(12 * chunk, 0))


@on_ranks(2)
def test_ranks_whose_messages_are_of_different_classes_are_told_both_counts(rank):
    for counts in (1000, 40_000), (40_000, 100_000), (100_000, 1000):
        with connect(profile=SLOW, chunk_bytes=1 << 19, timeout=30) as comm:
            comm.allreduce(torch.ones(40_000))
            with pytest.raises(
                slimwire.MismatchError, match="(?=.* {} float32)(?=.* {} float32)".format(*counts)
            ):
                comm.allreduce(torch.ones(counts[rank]), algorithm="gather")
            dist.barrier()
