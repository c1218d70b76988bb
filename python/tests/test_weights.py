"""Exact weights in few bytes: patches, ties, narrow types and live modules."""

import copy
import json
import pickle

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
import torch
from support import ROOT, assert_same_arrays
from torch import nn

import slimwire
from slimwire.federated import Encoder, Publisher, Replica, decode, mean


def raw(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8)


def assert_same_tensors(got, want):
    assert got.keys() == want.keys()
    for name, tensor in want.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(raw(got[name]), raw(tensor)), name


def nudge(tensors, fraction):
    """Flips the last bit of some values, and gives how many."""
    changed = 0
    for tensor in tensors:
        chosen = torch.rand(tensor.numel()) < fraction
        raw(tensor)[:: tensor.element_size()][chosen] ^= 1
        changed += int(chosen.sum())
    return changed


def send(publisher, model, *replicas):
    publisher.publish(model)
    packets = publisher.since(replicas[0].version)
    for replica in replicas:
        replica.apply(packets)
    return sum(map(len, packets))


def network(dtype=torch.bfloat16, tied=True):
    net = nn.Sequential(
        nn.Embedding(300, 64), nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 300, False)
    )
    if tied:
        net[3].weight = net[0].weight
    return net.to(dtype).eval()


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("arrays, shape", [(1, (1000, 1000)), (100, (128, 128))])
def test_a_change_takes_under_four_bytes_however_the_model_is_cut(arrays, shape):
    model = {f"model.layers.{i}.self_attn.weight": torch.randn(shape).bfloat16() for i in range(arrays)}
    publisher, replica = Publisher("none"), Replica()
    assert send(publisher, model, replica) < 1.01 * sum(tensor.nbytes for tensor in model.values())
    changed = nudge(model.values(), 0.003)
    assert send(publisher, model, replica) < 4 * changed
    assert_same_arrays(replica.model, {name: tensor.float().numpy() for name, tensor in model.items()})


@pytest.mark.parametrize(
    "dtype", "bfloat16 float16 float32 float64 float8_e4m3fn float8_e5m2 int8 int64 complex128".split()
)
@pytest.mark.parametrize("fraction", [0.001, 0.4, 1])
def test_any_bits_of_any_type_arrive_and_never_cost_more_than_the_array(dtype, fraction):
    """Random bits hold NaNs of every kind, which must neither change nor count as changed."""
    dtype = getattr(torch, dtype)
    model = {"w": torch.randint(256, (70, 90 * dtype.itemsize), dtype=torch.uint8).view(dtype)}
    live = {"w": torch.zeros(90, 70, dtype=dtype).T}
    publisher, replicas = Publisher("none"), [Replica(), Replica(live)]
    send(publisher, model, *replicas)
    changed = nudge(model.values(), fraction)
    assert send(publisher, model, *replicas) < min(changed * (dtype.itemsize + 2), model["w"].nbytes) + 600
    assert_same_tensors(live, model)
    for replica in replicas:
        restored = {"w": torch.zeros(70, 90, dtype=dtype)}
        Replica(restored).apply([replica.save()])
        assert_same_tensors(restored, model)


def test_a_negative_zero_is_a_change():
    publisher, replica, zeros = Publisher("none"), Replica(), np.zeros(1000, ml_dtypes.bfloat16)
    send(publisher, {"w": zeros}, replica)
    zeros[7] = -0.0
    send(publisher, {"w": zeros}, replica)
    assert np.flatnonzero(np.signbit(replica.model["w"])).tolist() == [7]


@pytest.mark.parametrize("codec", ["none", "int8"])
def test_a_tied_array_goes_once_also_after_a_cast_has_copied_it(codec):
    weight, publisher, replica = torch.randn(200, 200), Publisher(codec), Replica()
    for _ in range(2):
        weight += torch.randn(200, 200) / 100
        size = send(publisher, {"embed": weight.bfloat16(), "head": weight.bfloat16()}, replica)
        assert size < 1.02 * 2 * weight.numel() and len(replica.save()) < 1.02 * 2 * weight.numel()
        np.testing.assert_array_equal(replica.model["embed"], replica.model["head"])
        np.testing.assert_allclose(replica.model["head"], weight, 2**-7, 1e-3)


def test_arrays_may_tie_part_come_go_and_change_type():
    a, b = np.arange(1000.0), np.arange(1000.0)
    b[5] = -1
    publisher, replica, late = Publisher("none"), Replica(), Replica()
    for model in [
        {"x": a, "y": a, "z": a},
        {"x": b, "y": a, "z": a},
        {"z": b, "y": b, "slimwire.patches": a},
        {"z": a, "y": b.astype(np.float32), "slimwire.patches": a.reshape(10, 100)},
        {},
    ]:
        send(publisher, model, replica)
        assert list(replica.model) == list(model)
        assert_same_arrays(replica.model, model)
        assert_same_arrays(late.apply(publisher.since(None)), model)


def test_an_exact_name_keeps_its_twin_exact():
    publisher, replica = Publisher("int4", exact="head"), Replica()
    for weight in torch.randn(2, 50, 50).numpy():
        send(publisher, {"embed": weight, "head": weight}, replica)
        assert_same_arrays(replica.model, {"embed": weight, "head": weight})


def test_bfloat16_is_not_widened_in_an_update_either():
    update = {"w": torch.randn(100, 100).bfloat16()}
    for codec in "none", "float32":
        data = Encoder(codec).encode(update)
        assert len(data) < 20_500
        for got in decode(data), mean([data, data], like=update):
            assert_same_arrays(got, {"w": update["w"].float().numpy()})


@pytest.mark.parametrize("codec", ["none", "int8"])
@pytest.mark.parametrize("tied", [True, False])
def test_a_live_module_is_updated_in_place(codec, tied):
    trained, served, tokens = network(), network(tied=tied), torch.arange(20)
    addresses = [parameter.data_ptr() for parameter in served.parameters()]
    publisher, replica = Publisher(codec), Replica(served)
    for versions in 1, 1, 3:
        for _ in range(versions):
            nudge(trained.parameters(), 0.02)
            publisher.publish(trained.state_dict())
        replica.apply(publisher.since(replica.version))
        assert_same_arrays({n: t.float().numpy() for n, t in served.state_dict().items() if t.ndim},
                           {n: a for n, a in publisher.model.items() if a.ndim})  # fmt: skip
        if codec == "none":
            assert torch.equal(served(tokens), trained(tokens))
    assert addresses == [parameter.data_ptr() for parameter in served.parameters()]


def test_a_module_made_for_inference_is_updated():
    trained = network()
    with torch.inference_mode():
        served = network()
    send(Publisher("none"), trained.state_dict(), Replica(served))
    assert_same_tensors(served.state_dict(), trained.state_dict())


def test_a_live_module_refuses_a_change_that_is_not_for_its_version():
    trained, served, publisher = network(), network(), Publisher("none")
    replica = Replica(served)
    send(publisher, trained.state_dict(), replica)
    before, first = copy.deepcopy(served.state_dict()), replica.version
    for _ in range(2):
        nudge(trained.parameters(), 0.02)
        publisher.publish(trained.state_dict())
    packets = publisher.since(first)
    with pytest.raises(slimwire.MismatchError, match=first):
        replica.apply(packets[1:])
    with pytest.raises(slimwire.FormatError):
        replica.apply([packets[0], packets[1][:-1]])
    assert_same_tensors(served.state_dict(), before)

    served[1].weight.data[3, 4] += 1
    with pytest.raises(slimwire.MismatchError, match='"1.weight" of the module changed'):
        replica.apply(packets)
    replica.apply(publisher.since(replica.version))
    assert_same_tensors(served.state_dict(), trained.state_dict())


@pytest.mark.parametrize(
    "published, message",
    [
        (lambda: network(torch.float32).state_dict(), '"0.weight" is float32 .* but bfloat16'),
        (lambda: network(tied=False).state_dict(), 'ties "3.weight" to "0.weight"'),
        (lambda: network()[:3].state_dict(), '"3.weight" is missing in the published'),
        (lambda: {**network().state_dict(), "more": torch.ones(1)}, '"more" .* missing in the module'),
    ],
)
def test_a_module_that_cannot_hold_the_model_is_left_alone(published, message):
    served = network()
    before = copy.deepcopy(served.state_dict())
    with pytest.raises(slimwire.MismatchError, match=message):
        send(Publisher("none"), published(), Replica(served))
    assert_same_tensors(served.state_dict(), before)


def test_a_module_whose_state_is_not_its_memory_is_refused():
    copying = network()
    copying.register_state_dict_post_hook(lambda _, state, *rest: state.update(copy.deepcopy(state)))
    for module in copying, network().to("meta"):
        with pytest.raises(TypeError, match="in place"):
            Replica(module)


def test_a_sharded_state_dict_is_refused_with_a_way_that_works():
    import torch.distributed as dist
    from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict
    from torch.distributed.fsdp import fully_shard

    trained = network()
    want, served = copy.deepcopy(trained.state_dict()), network()
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        fully_shard(trained, mesh=dist.init_device_mesh("cpu", (1,)))
        with pytest.raises(TypeError, match="DTensor.*get_model_state_dict.*full_state_dict=True"):
            Publisher("none").publish(trained.state_dict())
        with pytest.raises(TypeError, match="DTensor"):
            Replica(trained)
        whole = get_model_state_dict(
            trained, options=StateDictOptions(full_state_dict=True, cpu_offload=True)
        )
    finally:
        dist.destroy_process_group()
    send(Publisher("none"), whole, Replica(served))
    assert_same_tensors(served.state_dict(), want)


def by_hand(records, version, **metadata):
    """A change that is built from docs/format.md, and not by a Publisher."""
    metadata |= {"slimwire.from": version, "slimwire.to": "next", "slimwire.patches": "p"}
    manifest = {"metadata": metadata, "tensors": {"p": {"dtype": "U8", "shape": [len(records)]}}}
    frames = {"__slimwire__": json.dumps(manifest).encode(), "p": records}
    frames = {name: np.frombuffer(slimwire.encode(data, "none"), np.uint8) for name, data in frames.items()}
    return safetensors.numpy.save(frames, {"slimwire.version": "1"})


def record(place=0, k=2, low=3 | (700 % 256) << 8, high=1 << 0 | 1 << (700 // 256 + 1)):
    """Positions 3 and 700 of 1,000 become -1 and -2. Elias-Fano splits them at 8 bits."""
    parts = np.uint32(place), np.uint64(k), np.int16([-1, -2]), np.uint32([low, high])
    return b"".join(part.tobytes() for part in parts)


@pytest.mark.parametrize(
    "records, names, message",
    [
        (record(), None, None),
        (record()[:-1], None, "cut short"),
        (record() + b"\0", None, "patches"),
        (record() * 2, None, "changed twice"),
        (record(place=1), None, "changed twice"),
        (record(place=2), None, "patches"),
        (record(k=0), None, "0 indices"),
        (record(k=2**63), None, "indices among 1000"),
        (record(high=1), None, "index number 1"),
        (record(low=255 << 8, high=1 | 1 << 4), None, "not below 1000"),
        (record(), [["w", "twin"], "twin"], "earlier array"),
        (record(), ["w", "w"], "each given once"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_patches_are_as_the_format_says(records, names, message):
    old, replica = np.arange(1000, dtype=np.int16), Replica()
    send(Publisher("none"), {"w": old, "twin": old}, replica)
    packet = by_hand(records, replica.version, **({"slimwire.names": json.dumps(names)} if names else {}))
    if message:
        with pytest.raises(slimwire.FormatError, match=message):
            replica.apply([packet])
    else:
        replica.apply([packet])
        old[[3, 700]] = -1, -2
    assert_same_arrays(replica.model, {"w": old, "twin": old})


def test_the_stored_patch_still_applies():
    """Two tied bfloat16 arrays of 200 ones, in which position 17 became 3."""
    packets = [(ROOT / f"python/tests/samples/{name}-v1.slw").read_bytes() for name in ("tied", "patch")]
    want = np.where(np.arange(200) == 17, 3, 1).astype(np.float32)
    replica = Replica()
    replica.apply(packets[:1])
    assert_same_arrays(pickle.loads(pickle.dumps(replica)).apply(packets), {"x": want, "y": want})
