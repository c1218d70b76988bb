"""The torch.distributed back end: what it compresses, and what it leaves exact."""

import time

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from backend_support import DEVICE, LARGE, assert_went_as, on_backend, on_host_only, total, values
from torch.distributed.distributed_c10d import _coalescing_manager
from torch_ranks import FAST, SLOW, assert_same_bits, assert_same_on_all_ranks, on_ranks

import slimwire
from slimwire.torch import BackendOptions, use_codec

# The names that every supported PyTorch has are deprecated in the later ones.
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SUM, AVG = dist.ReduceOp.SUM, dist.ReduceOp.AVG
NAMES = {SUM: "sum", AVG: "avg"}


def world():
    return dist.group.WORLD


def share(x):
    return x.new_empty(len(x) // dist.get_world_size())


def in_place(call):
    def form(x, op):
        if (work := call(x, op)) is not None:
            work.wait()
        return x

    return form


def scattered(call):
    return lambda x, op: in_place(lambda out, op: call(out, x, op))(share(x), op)


def managed(call, device=None):
    def form(*arguments):
        with _coalescing_manager(device=device and torch.device(device), async_ops=True) as manager:
            call(*arguments)
        return manager

    return form


def into_own_input(x, op):
    out = x[: len(share(x))]
    dist.reduce_scatter_tensor(out, x, op)
    return out


def strided(x, op):
    wide = torch.stack([x, x], dim=1)
    dist.all_reduce(wide[:, 0], op)
    assert_same_bits(wide[:, 1], x)
    return wide[:, 0]


def made_for_inference(x, op):
    with torch.inference_mode():
        wide = torch.stack([x, x], dim=1)
        dist.all_reduce(wide[:, 0], op, async_op=True).wait()
    return wide[:, 0]


ALL_REDUCES = {
    "blocking": in_place(dist.all_reduce),
    "async": in_place(lambda x, op: dist.all_reduce(x, op, async_op=True)),
    "future": lambda x, op: dist.all_reduce(x, op, async_op=True).get_future().wait()[0],
    "method": in_place(lambda x, op: world().allreduce(x, op)),
    "method with a list": in_place(lambda x, op: world().allreduce([x], op=op)),
    "coalesced": in_place(lambda x, op: dist.all_reduce_coalesced([x], op)),
    "managed": in_place(managed(dist.all_reduce)),
    "managed with a device": in_place(managed(dist.all_reduce, DEVICE)),
    "functional": lambda x, op: functional.all_reduce(x, NAMES[op], world()) + 0,
    "functional, coalesced": lambda x, op: functional.all_reduce_coalesced([x], NAMES[op], world())[0] + 0,
}

REDUCE_SCATTERS = {
    "blocking": scattered(dist.reduce_scatter_tensor),
    "async": scattered(lambda out, x, op: dist.reduce_scatter_tensor(out, x, op, async_op=True)),
    "list": scattered(lambda out, x, op: dist.reduce_scatter(out, list(x.split(len(out))), op)),
    "method": scattered(lambda out, x, op: world().reduce_scatter(out, list(x.split(len(out))), op)),
    "managed": scattered(managed(dist.reduce_scatter_tensor)),
    "overlapping": into_own_input,
    "functional": lambda x, op: functional.reduce_scatter_tensor(x, NAMES[op], 0, world()) + 0,
    "functional, coalesced": (
        lambda x, op: functional.reduce_scatter_tensor_coalesced([x], NAMES[op], [0], world())[0] + 0
    ),
}


def check_sums(rank):
    ranks = dist.get_world_size()
    for count, codec in (LARGE, "rot8"), (16380, "none"):
        # Only a power of two divides exactly.
        for op in (SUM, AVG) if codec == "rot8" or ranks == 2 else (SUM,):
            want = total(count) / (ranks if op == AVG else 1)
            for name, form in ALL_REDUCES.items():
                print("all-reduce:", name, count, op)
                got = form(values(rank, count), op)
                assert_went_as(codec, got, want)
                assert_same_on_all_ranks(got.detach())
            for name, form in REDUCE_SCATTERS.items():
                print("reduce-scatter:", name, count, op)
                assert_went_as(codec, form(values(rank, count), op), want.chunk(ranks)[rank])


@on_backend(2)
def test_every_form_of_sum_on_two_ranks(rank):
    check_sums(rank)
    for form in strided, made_for_inference:
        assert_went_as("rot8", form(values(rank), SUM), total())
    assert_went_as("rot8", ALL_REDUCES["async"](torch.nn.Parameter(values(rank)), SUM), total())
    for dtype in torch.bfloat16, torch.float16:
        x = (values(rank) / 1024).to(dtype)
        dist.all_reduce(x)
        assert_went_as("rot8", x, total() / 1024)


@on_backend(3)
def test_every_form_of_sum_on_three_ranks(rank):
    check_sums(rank)


@on_backend(2)
def test_a_coalesced_call_keeps_its_small_tensors_exact(rank):
    counts = {10: "none", LARGE: "rot8", 600: "none", 2 * LARGE: "rot8"}
    tensors = [values(rank, count) for count in counts]
    got = dist.all_reduce_coalesced(tensors, async_op=True).wait()
    shards = functional.reduce_scatter_tensor_coalesced(
        [values(rank, count) for count in counts], "sum", [0] * len(counts), world()
    )
    for (count, codec), whole, shard in zip(counts.items(), got, shards, strict=True):
        assert_went_as(codec, whole, total(count))
        assert_went_as(codec, shard + 0, total(count).chunk(2)[rank])


def all_gather_list(rank):
    out = [torch.empty(LARGE, device=DEVICE) for _ in range(2)]
    dist.all_gather(out, values(rank))
    return torch.cat(out), torch.cat([values(0), values(1)])


def all_gather_in_place(rank):
    out = values(rank).repeat(2)
    dist.all_gather_into_tensor(out, out.chunk(2)[rank], async_op=True).wait()
    return out, torch.cat([values(0), values(1)])


def all_gather_functional(rank):
    return functional.all_gather_tensor(values(rank), 0, world()) + 0, torch.cat([values(0), values(1)])


def gather(rank):
    out = [torch.empty(LARGE, device=DEVICE) for _ in range(2)]
    for root in range(2):
        dist.gather(values(rank), out if rank == root else None, root)
    assert_same_bits(out[rank], values(rank))
    return out[1 - rank], values(1 - rank)


def all_to_all_even(rank):
    out = torch.empty(LARGE, device=DEVICE)
    dist.all_to_all_single(out, values(rank))
    assert_same_bits(out.chunk(2)[rank], values(rank).chunk(2)[rank])
    return out.chunk(2)[1 - rank], values(1 - rank).chunk(2)[rank]


def all_to_all_uneven(rank):
    """One rank's tensors are large and the other's small, and yet both must go the same way."""
    rows = [[900, 20], [30, 0]]
    sent = [values(r, 64 * sum(rows[r])).view(-1, 64) for r in range(2)]
    received = [rows[r][rank] for r in range(2)]
    out = functional.all_to_all_single(sent[rank], received, rows[rank], world()).split(received)
    return out[1 - rank] + 0, sent[1 - rank].split(rows[1 - rank])[rank]


def all_to_all_lists(rank):
    out = [torch.empty(1 + rank, 100, device=DEVICE) for _ in range(2)]
    work = dist.all_to_all(out, [values(rank, 100)[None], values(rank, 200).view(2, -1)], async_op=True)
    while not work.is_completed():
        time.sleep(0.001)
    return out[1 - rank], values(1 - rank, 100 * (1 + rank))


def send_and_receive(rank):
    out = torch.empty(LARGE, device=DEVICE)
    for sender in range(2):
        if rank == sender:
            dist.send(values(rank), 1 - rank)
        else:
            assert dist.recv(out, None if sender else sender) == sender
    return out, values(1 - rank)


def both_send_first(rank):
    out = torch.empty(2, LARGE // 2, device=DEVICE)
    batch = [dist.P2POp(dist.isend, values(rank), 1 - rank), dist.P2POp(dist.irecv, out, 1 - rank)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    return out, values(1 - rank)


def tags_out_of_order(rank):
    sends = [dist.isend(values(rank, seed=tag), 1 - rank, tag=tag) for tag in range(2)]
    out = torch.empty(2, LARGE, device=DEVICE)
    for tag in 1, 0:
        dist.recv(out[tag], 1 - rank, tag=tag)
    for work in sends:
        work.wait()
    return out, torch.stack([values(1 - rank, seed=tag) for tag in range(2)])


MOVES = {
    "gather": [all_gather_list, all_gather_in_place, all_gather_functional, gather],
    "all_to_all": [all_to_all_even, all_to_all_uneven, all_to_all_lists],
    "send": [send_and_receive, both_send_first, tags_out_of_order],
}


@on_backend(2)
def test_moves_are_compressed_only_on_request(rank):
    for also in (), *MOVES:
        for kind, moves in MOVES.items():
            for move in moves:
                print(also, move.__name__)
                with use_codec("rot8", also=also):
                    assert_went_as("rot8" if kind == also else "none", *move(rank))


@on_backend(2, "auto", also=MOVES)
def test_moves_take_the_groups_options(rank):
    for move in all_gather_list, all_to_all_even, send_and_receive:
        assert_went_as("bfloat16", *move(rank))

    # A frame names its codec, so the receiver's does not matter.
    out = values(0)
    with use_codec("rot4" if rank else "rot8"):
        (dist.recv if rank else dist.send)(out, 1 - rank)
    assert_went_as("rot8" if rank else "none", out, values(0))


@on_backend(2, also=MOVES)
def test_the_rest_is_exact(rank):
    mine, both = values(rank), torch.stack([values(0), values(1)])
    for x, op, want in [
        (mine.double(), SUM, total().double()),
        (mine.long(), SUM, total().long()),
        (mine.clone(), dist.ReduceOp.MAX, both.amax(0)),
        (mine.clone(), dist.ReduceOp.PRODUCT, both.prod(0)),
        (mine[:0], SUM, mine[:0]),
    ]:
        dist.all_reduce(x, op)
        assert_same_bits(x, want)
    dist.broadcast(x := mine.clone(), 1)
    assert_same_bits(x, both[1])
    dist.reduce(x := mine.clone(), 0)
    assert rank == 1 or torch.equal(x, total())
    dist.scatter(x, list(both) if rank == 0 else None, 0)
    assert_same_bits(x, mine)
    dist.all_gather_object(objects := [None, None], mine.tolist())
    assert objects == both.tolist()

    # Rounding these to bfloat16 would save nothing.
    with use_codec("bfloat16"):
        dist.all_reduce(x := (mine / 1024).half())
    assert_same_bits(x, (both / 1024).half().sum(0))


@on_host_only
@on_backend(2, also="gather")
def test_sparse_and_malformed_calls_are_gloos(rank):
    dist.all_reduce(x := values(rank).to_sparse())
    assert_same_bits(x.to_dense(), total())
    with pytest.raises(RuntimeError, match="ProcessGroupGloo::allgather"):
        dist.all_gather([torch.empty(LARGE)], values(rank))
    assert_went_as("rot8", ALL_REDUCES["blocking"](values(rank), SUM), total())


@on_backend(1)
def test_one_rank_is_exact(rank):
    dist.all_reduce(x := values(0))
    assert_same_bits(x, values(0))


@on_backend(2)
def test_nan_and_infinity_come_through(rank):
    x = values(rank)
    x[rank * 1000] = [torch.nan, torch.inf][rank]
    dist.all_reduce(x)
    assert not x[0].isfinite() and not x[1000].isfinite() and x[2000:].isfinite().all()


def summed(rank, group=None, count=LARGE):
    dist.all_reduce(x := values(rank, count), group=group)
    return x


@on_backend(2)
def test_use_codec(rank):
    other = dist.new_group()
    with use_codec("none"):
        assert_went_as("none", summed(rank), total())
        with use_codec("rot4", group=other):
            assert_went_as("none", summed(rank), total())
            assert_went_as("rot4", summed(rank, other), total())
        assert_went_as("none", summed(rank, other), total())
    with use_codec("rot4", exact_below=0):
        assert_went_as("rot4", summed(rank, count=640), total(640))
        work = dist.all_reduce(late := values(rank), async_op=True)
    work.wait()
    assert_went_as("rot4", late, total())
    with pytest.raises(KeyError), use_codec("none"):
        raise KeyError
    assert_went_as("rot8", summed(rank), total())


@on_backend(3)
def test_new_groups(rank):
    inherits = dist.new_group([0, 2])
    own = dist.new_group([1, 2], pg_options=BackendOptions("rot4", profile=SLOW))
    plain = dist.new_group([0, 1], backend="gloo")
    for group, members, codec in (inherits, [0, 2], "rot8"), (own, [1, 2], "rot4"), (plain, [0, 1], "none"):
        if rank in members:
            assert_went_as(codec, summed(rank, group), total(ranks=members))
            dist.destroy_process_group(group)
    assert dist.get_backend() == "slimwire" and world().name() == "slimwire"
    assert_went_as("rot8", summed(rank), total())


@on_host_only
@on_ranks(2)
def test_where_the_codec_comes_from(rank, monkeypatch, tmp_path):
    SLOW.save(path := tmp_path / f"{rank}.json")
    monkeypatch.setenv("SLW_PROFILE", str(path))
    for variable, options, codec in [
        ("", None, "bfloat16"),
        (" Auto", None, "bfloat16"),
        ("rot4", None, "rot4"),
        ("none", None, "none"),
        ("auto:error=0.01", None, "rot8"),
        ("rot4", BackendOptions("rot8"), "rot8"),
        ("rot4", BackendOptions("rot8", exact_below=LARGE + 1), "none"),
        ("rot4", BackendOptions("auto", profile=FAST), "none"),
    ]:
        print(variable, codec)
        monkeypatch.setenv("SLW_CODEC", variable)
        assert_went_as(codec, summed(rank, dist.new_group(backend="slimwire", pg_options=options)), total())

    for backend, codec in ("cpu:gloo,cuda:slimwire", "none"), ("cpu:slimwire", "rot4"):
        assert_went_as(codec, summed(rank, dist.new_group(backend=backend)), total())

    monkeypatch.setenv("SLW_CODEC", ["rot8", "fp8"][rank])
    with pytest.raises(slimwire.MismatchError, match='rank 0 has "rot8".* rank 1 has "fp8"'):
        dist.new_group(backend="slimwire")
    with pytest.raises(TypeError, match="BackendOptions, not str"):
        dist.new_group(backend="slimwire", pg_options="rot8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"codec": "rot9"}, "rot9"),
        ({"codec": "topk:ratio=0.1"}, "error feedback"),
        ({"codec": "none/sign"}, "error feedback"),
        ({"codec": "rot8", "also": ["broadcast"]}, "only gather, all_to_all, send"),
        ({"codec": "rot8", "exact_below": -1}, "negative"),
    ],
)
def test_bad_options_are_refused(arguments, message):
    with pytest.raises(slimwire.ArgumentError, match=message):
        BackendOptions(**arguments)
    with pytest.raises(slimwire.ArgumentError, match=message), use_codec(**arguments):
        pass


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("SLW_CODEC", "rot9")
    with pytest.raises(slimwire.ArgumentError, match="SLW_CODEC.*rot9"):
        BackendOptions()


def test_importing_changes_no_default():
    assert "slimwire" not in dist.Backend.default_device_backend_map.values()
