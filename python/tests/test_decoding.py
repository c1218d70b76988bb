"""The scheduler, the sampler and the decode worker."""

import json
import math
import pickle

import numpy as np
import pytest
from support import SLOW_LINK, run_ranks

import slimwire
from slimwire import CostTable, Sampler, Sampling, Scheduler, Worker

GREEDY = Sampling(temperature=0)
INF = math.inf


def test_cost_tables(tmp_path):
    assert CostTable.floor({4: 50, 1: 100}).steps_per_sec(3) == 100
    assert CostTable.curve({1: 100, 3: 50}).steps_per_sec(2) == 75
    assert CostTable.default().seconds(512) == 1 / 5
    assert CostTable.placeholder(8).is_placeholder
    additive = CostTable.additive(1, {3: 4, 1: 2}, {1: 8, 5: 16})
    additive.save(tmp_path / "table.json")
    for table in CostTable.load(tmp_path / "table.json"), pickle.loads(pickle.dumps(additive)):
        assert (table.kind, table.seconds(3, requests=2)) == ("additive", 1 + 3 + 12)
    assert json.loads(CostTable.floor({1: 100}, 9).to_json())["max_batch_tokens"] == 9


def test_measuring_a_table():
    table = CostTable.measure(lambda tokens: tokens / 8, [1, 2, 4], own_clock=True)
    assert [table.seconds(tokens) for tokens in (1, 3, 4)] == [1 / 8, 2 / 8, 4 / 8]
    sizes = []
    assert CostTable.measure(sizes.append, max_batch_tokens=4, repeats=2).max_batch_tokens == 4
    assert sorted(sizes) == sorted([1, 2, 3, 4] * 3)
    with pytest.raises(ZeroDivisionError):
        CostTable.measure(lambda tokens: 1 / 0)


@pytest.mark.parametrize(
    ("options", "want"),
    [
        ({}, [7]),
        ({"policy": "prefix"}, [0]),
        ({"policy": "search"}, [7]),
        ({"policy": "search", "max_batch_tokens": 6}, [5]),
        ({"policy": "fixed", "max_draft": 3}, [3]),
        ({"policy": "fixed", "max_draft": 0}, [0]),
        ({"policy": "threshold", "threshold": 0.95}, [0]),
        ({"policy": "threshold", "threshold": 0}, [7]),
    ],
)
def test_policies(options, want):
    scheduler = Scheduler(CostTable.floor({1: 100, 2: 50}, 8), **options)
    assert scheduler.schedule(np.full((1, 7), 0.9)).tolist() == want
    assert scheduler.forecast.tokens == pytest.approx(sum(0.9**i for i in range(want[0] + 1)))


def test_ragged_confidences_and_the_halves_of_a_search():
    scheduler, rows = Scheduler(CostTable.placeholder(64)), [[0.5], [], [0.9, 0.9, 0.1]]
    assert scheduler.schedule(rows).tolist() == [1, 0, 3]
    assert scheduler.budget(rows) == 4
    assert scheduler.share(rows, 2).tolist() == [0, 0, 2]
    assert slimwire.survival([0.5, 0.5, 0.25]).tolist() == [0.5, 0.25, 0.0625]
    for bad, message in [([[0.5, 2]], "request 0"), ([0.5], "must be a row"), (np.ones(3), "a row for each")]:
        with pytest.raises(ValueError, match=message):
            scheduler.schedule(bad)


def test_a_slow_link_shortens_drafts():
    scheduler, rows = Scheduler(CostTable.floor({1: 1000, 64: 999})), [[0.8] * 8]
    assert scheduler.schedule(rows).tolist() == [8]
    scheduler.add_transfer(SLOW_LINK, 1 << 20, collective="sendrecv", codec="none")
    assert scheduler.schedule(rows).tolist() == [0]
    assert scheduler.forecast.link_seconds == pytest.approx(4 * 2**20 / 12.5e6, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        (Sampling(), [4, 2, 1, 1]),
        (Sampling(top_p=0.75), [2, 1, 0, 0]),
        (Sampling(top_k=2), [2, 1, 0, 0]),
        (Sampling(min_p=0.4), [2, 1, 0, 0]),
        (Sampling(temperature=0.5), [16, 4, 1, 1]),
        (Sampling(bias={0: -INF, 3: math.log(2)}), [0, 2, 1, 2]),
        (Sampling(allowed=[False, True, False, True]), [0, 2, 0, 1]),
        (Sampling(allowed=np.int32([0b1010])), [0, 2, 0, 1]),
        (Sampling(history=[0, 0], frequency_penalty=math.log(2)), [1, 2, 1, 1]),
        (Sampling(history=[0, 0], presence_penalty=math.log(2)), [2, 2, 1, 1]),
        (Sampling(history=[0], repetition_penalty=2), [2, 2, 1, 1]),
    ],
)
def test_each_setting_reaches_the_distribution(settings, want):
    probs = Sampler(4).probs(np.log([1 / 2, 1 / 4, 1 / 8, 1 / 8]), settings)
    np.testing.assert_allclose(probs, np.divide(want, sum(want)), rtol=1e-5)


def test_seeds_give_known_tokens_and_no_seed_gives_fresh_ones():
    sampler, logits = Sampler(4), np.tile(np.log([0.05, 0.55, 0.10, 0.30]), (8, 1))
    seeded = [Sampling(seed=seed, position=17) for seed in range(8)]
    assert sampler.sample(logits, seeded).tolist() == [1, 3, 1, 1, 2, 1, 3, 3]
    flat = np.zeros((4, 16, 4), np.float16)
    each = [Sampling(seed=5, position=3 + row) for row in range(64)]
    assert np.array_equal(sampler.sample(flat, Sampling(seed=5, position=3)), sampler.sample(flat, each))
    assert sampler.sample(flat).shape == (4, 16)
    assert not np.array_equal(sampler.sample(flat), sampler.sample(flat))


def test_mt19937_draws_as_numpy_s_generator_predicts():
    words = np.random.RandomState(7).randint(0, 2**32, 32, np.uint32)
    settings = Sampling(draw="mt19937", generator=slimwire.MT19937(7))
    assert Sampler(4).sample(np.zeros((16, 4)), settings).tolist() == (words[1::2] >> 30).tolist()


@pytest.mark.parametrize("bad", [-INF, math.nan])
def test_a_bad_row_is_named_and_the_others_get_their_tokens(bad):
    with pytest.raises(slimwire.RowError, match="row 1") as caught:
        Sampler(2).sample([[0, 1], [bad, bad], [1, 0]], GREEDY)
    assert caught.value.result.tolist() == [1, slimwire.NO_TOKEN, 0]


UNPACKABLE = [
    (Sampling(seed=-1), "seed is -1"),
    (Sampling(position=2**64), "position is 18446744073709551616"),
    (Sampling(top_k=2**31), "top_k is 2147483648"),
    (Sampling(top_k=None), "top_k must be an integer"),
    (Sampling(temperature="0.7"), "temperature must be a number"),
    (Sampling(top_p=10**400), "too large"),
    (Sampling(history=[0.5]), "history must hold integers"),
    (Sampling(bias={"1": 2}), "keys of bias must hold integers"),
    (Sampling(bias=np.ones(2)), "bias must map tokens"),
    (Sampling(allowed=[True]), "must hold 2 bools"),
    (Sampling(draw="dice"), "draw is 'dice'"),
    (Sampling(generator=7), "generator must be"),
    ({"top_k": 1}, "settings must be slimwire.Sampling"),
]


@pytest.mark.parametrize(("odd", "reason"), [*UNPACKABLE, (Sampling(top_p=0), "top_p is 0")])
def test_an_odd_setting_costs_only_its_row(odd, reason):
    sampler, logits, settings = Sampler(2), np.float32([[0, 1], [0, 1], [1, 0]]), [GREEDY, odd, GREEDY]
    for call, want in [
        (lambda: sampler.sample(logits, settings), [1, -1, 0]),
        (lambda: sampler.probs(logits, settings), [[0, 1], [0, 0], [1, 0]]),
        (lambda: sampler.logprobs(logits, [1, 1, 0], settings), [0, math.nan, 0]),
        (lambda: sampler.top_logprobs(logits, 1, settings), ([[1], [-1], [0]], [[0], [-INF], [0]])),
        (lambda: sampler.verify(logits, [[1], []], settings), [[], [0]]),
    ]:
        with pytest.raises(slimwire.RowError, match=f"^row 1: .*{reason}") as caught:
            call()
        np.testing.assert_equal(caught.value.result, want)
    with pytest.raises(slimwire.ArgumentError, match=f"^row 1: .*{reason}"):
        slimwire.Codebooks(3, 2).step(logits, settings)


@pytest.mark.parametrize("shards", [(1, 1), (0, 2)])
def test_an_odd_setting_costs_a_worker_only_its_row(shards):
    logits = np.float32([[0, 1], [0, 1], [1, 0]])

    def rank(comm):
        shard = np.split(logits, [shards[0]], axis=1)[comm.rank]
        worker = Worker(comm, 2, shard=shards[comm.rank])
        for odd, reason in UNPACKABLE:
            given = (shard, [GREEDY, odd, GREEDY]) if shard.size else ()
            message = reason if shard.size else "refused its settings"
            with pytest.raises(slimwire.RowError, match=f"row 1: .*{message}") as caught:
                worker.sample(*given, rows=3)
            assert caught.value.result.tolist() == [1, -1, 0]
        with pytest.raises(slimwire.RowError, match="seed is -1"):
            worker.sample(shard, Sampling(seed=-1))
        assert worker.sample(shard, GREEDY).tolist() == [1, 1, 0]

    run_ranks(2, rank)


def test_ranks_draw_alike_after_one_has_refused_its_drafts():
    def rank(comm):
        worker, shard = Worker(comm, 1000, shard=500), np.zeros((2, 500), np.float32)
        with pytest.raises((TypeError, slimwire.ArgumentError)):
            worker.verify(shard, [[1.5] if comm.rank else [1]])
        return worker.sample(shard, Sampling(top_k=900)).tolist()

    first, second = run_ranks(2, rank)
    assert first == second and min(first) >= 0


def test_logprobs():
    logits = np.log([[0.2, 0.5, 0.3]])
    assert Sampler(3).logprobs(logits, [2]) == pytest.approx([math.log(0.3)], rel=1e-5)
    tokens, logprobs = Sampler(3).top_logprobs(logits, 2)
    assert tokens.tolist() == [[1, 2]]
    np.testing.assert_allclose(logprobs, np.log([[0.5, 0.3]]), rtol=1e-5)


def test_verification():
    logits = np.eye(4)[[1, 2, 3, 0, 2, 1, 1]]
    assert Sampler(4).verify(logits, [[1, 2], [], [3, 1]], GREEDY) == [[1, 2, 3], [0], [2]]
    assert Sampler(2).verify([[-INF, 0], [0, 0]], [[0]], probs=[[1, 0]]) == [[1]]


@pytest.mark.parametrize("history", [None, [3]])
@pytest.mark.parametrize("probs", [None, np.full((5, 4), 0.25)])
@pytest.mark.parametrize(
    "penalty", [{"frequency_penalty": 2}, {"presence_penalty": 2}, {"repetition_penalty": 3}]
)
def test_penalties_count_the_draft_s_own_tokens(history, probs, penalty):
    # Once written, a token falls behind the next.
    logits, settings = np.tile([3, 2.5, 2, 1.5], (7, 1)), Sampling(temperature=0, history=history, **penalty)
    got = Sampler(4).verify(logits, [[0, 0], [0, 1, 1]], settings, probs=probs)
    assert got == [[0, 1], [0, 1, 2]]
    assert (
        Sampler(4).verify(logits, [[0, 0], [0, 1, 1]], [settings] * 7, probs=probs, extend_history=True)
        == got
    )


def test_a_window_of_one_repeated_token_is_taken_as_it_is():
    # Token 0 wins with the window's two penalties, but not with a third.
    logits, window = np.tile([2.5, 0], (3, 1)), Sampling(temperature=0, frequency_penalty=1, history=[0, 0])
    assert Sampler(2).verify(logits, [[0, 0]], [window] * 3) == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sample(np.zeros(39)), r"\(39,\).* hold 40"),
        (lambda s: s.sample(np.zeros((2, 40)), [GREEDY]), "1 settings for 2 rows"),
        (lambda s: s.sample(np.zeros(40), Sampling(allowed=np.uint32([1]))), "40 bools or 2 32-bit"),
        (lambda s: s.sample(np.zeros(40), Sampling(top_k=2**32 + 1)), "top_k is 4294967297"),
        (lambda s: s.sample(np.zeros(40), Sampling(history=[2**32])), "history holds 4294967296"),
        (lambda s: s.sample(np.zeros(40), Sampling(draw="dice")), "'dice'"),
        (lambda s: s.logprobs(np.zeros((2, 40)), [1]), "1 tokens for 2 rows"),
        (lambda s: s.verify(np.zeros((2, 40)), [[1]], probs=np.ones(39)), "1 rows of 40"),
        (lambda s: s.verify(np.zeros((2, 40)), [[1, 2]]), "need 3 rows"),
    ],
)
def test_sizes_that_c_would_trust_are_checked(call, message):
    with pytest.raises(ValueError, match=message):
        call(Sampler(40))


def test_codebooks():
    stream = slimwire.Codebooks(2, 4, begin_code=9, end_code=3)
    steps = [stream.step(np.eye(4)[codes], GREEDY).tolist() for codes in ([1, 2], [2, 1], [3, 0], [1, 1])]
    assert steps == [[1, 9], [2, 1], [3, 0], [-1, -1]]
    assert (stream.done, stream.steps, stream.last.tolist()) == (True, 3, [2, 1])


def test_a_pipeline_of_workers():
    hidden = np.random.default_rng(0).standard_normal((2, 256), np.float32)

    def rank(comm):
        first = comm.rank == 0
        table = CostTable.floor({1: 100, 2: 55.23})
        worker = Worker(comm, 4, shard=0 if first else 4, table=table, width=256, codec="float16")
        lengths = worker.schedule([[0.811]]) if first else worker.schedule(requests=1)
        if first:
            worker.send(hidden, 1)
            assert worker.stats.activation_bytes == hidden.size * 2
            return lengths.tolist(), worker.verify(lengths=lengths), worker.sample(rows=1).tolist()
        received = worker.recv(np.empty((256, 2), np.float32).T, 0)
        np.testing.assert_array_equal(received, hidden.astype(np.float16))
        tokens = worker.verify(np.eye(4)[[2, 3]], [[2]], GREEDY)
        return lengths.tolist(), tokens, worker.sample(np.eye(4)[[1]], GREEDY).tolist()

    assert run_ranks(2, rank) == [([1], [[2, 3]], [1])] * 2


def test_workers_with_shards_draw_alike():
    logits = np.random.default_rng(0).standard_normal((64, 10), np.float32)
    seeded = Sampling(seed=3, top_k=4)

    def rank(comm):
        shard = np.split(logits, [3, 3], axis=1)[comm.rank]
        worker = Worker(comm, 10, shard=shard.shape[1], width=1, allreduces_per_step=2)
        assert worker.sample(shard, seeded).tolist() == Sampler(10).sample(logits, seeded).tolist()
        assert worker.allgather(np.float32([comm.rank])).tolist() == [[0], [1], [2]]
        partial = np.float32([[comm.rank], [10]])
        assert worker.allreduce(partial).tolist() == [[3], [30]] and partial[1] == 10
        assert worker.allreduce(partial, out=partial) is partial and partial.tolist() == [[3], [30]]
        return [worker.sample(shard, settings).tolist() for settings in (None, Sampling(), Sampling())]

    first, *others = run_ranks(3, rank)
    assert others == [first, first] and first[1] != first[2]


@pytest.mark.parametrize("cuts", [[3, 3], [0, 0]], ids=["sharded", "pipeline"])
def test_a_worker_gives_the_log_probabilities_of_whole_rows(cuts):
    logits = np.log(np.float32([[1, 2, 3, 4, 10], [8, 1, 1, 5, 5]]) / 20)

    def rank(comm):
        shard = np.split(logits, cuts, axis=1)[comm.rank]
        worker = Worker(comm, 5, shard=shard.shape[1])
        assert np.exp(worker.logprobs(shard, [1, 4])) == pytest.approx([0.1, 0.25])
        tokens, logprobs = worker.top_logprobs(shard, 2, Sampling(top_k=2))
        assert tokens.tolist() == [[4, 3], [0, 3]]
        assert np.exp(logprobs) == pytest.approx(np.array([[10 / 14, 4 / 14], [8 / 18, 5 / 18]]))
        with pytest.raises(slimwire.RowError, match="row 0: the token is 5") as caught:
            worker.logprobs(shard, [5, 0])
        assert np.exp(caught.value.result) == pytest.approx([np.nan, 0.4], nan_ok=True)

    run_ranks(3, rank)


def test_one_rank_s_bad_argument_leaves_no_peer_waiting():
    def rank(comm):
        with pytest.raises(ValueError, match="guess" if comm.rank else None):
            Worker(comm, 4, policy="guess" if comm.rank else "prefix")
        worker = Worker(comm, 4, shard=2)
        with pytest.raises((slimwire.MismatchError, ValueError), match="hold 2" if comm.rank else None):
            worker.sample(np.zeros((1, 2 + comm.rank)))
        comm.close()
        with pytest.raises(ValueError, match="closed"):
            worker.sample(np.zeros((1, 2)))

    run_ranks(2, rank)
