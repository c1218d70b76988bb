"""The mod and the wrapper around Flower's own strategies, with faults that a real network makes rarely."""

import numpy as np
import pytest
from flower_support import LocalGrid
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.clientapp.mod import adaptiveclipping_mod, fixedclipping_mod
from flwr.serverapp import strategy as strategies
from support import assert_same_arrays

import slimwire
from slimwire.flower import Compressed, compression_mod
from slimwire.flower._records import from_arrays, from_packets, to_arrays, to_packets

TOPK = "topk:ratio=0.25"
START = {"w": np.ones((20, 20), np.float32), "steps": np.array(0), "ids": np.arange(512) + 2**60}


def push(node, round_):
    """The first is the longest, so that no later update is scaled down."""
    return np.random.default_rng([node, round_]).standard_normal((20, 20), np.float32) / np.float32(round_)


def make_app(moves=lambda round_: True, mods=(compression_mod,)):
    """Each node adds a push of its own in the rounds that `moves`."""
    app = ClientApp(mods=list(mods))

    @app.train()
    def train(message, context):
        assert set(message.content) == {"arrays", "config"}
        model, round_ = to_arrays(message.content["arrays"]), message.content["config"]["server-round"]
        model["w"] = (model["w"] + moves(round_) * push(context.node_id, round_)).astype(np.float32)
        model["steps"] = np.array(model["steps"] + 1, np.int64)
        model["ids"] = START["ids"]
        metrics = MetricRecord({"num-examples": 3})
        return Message(RecordDict({"trained": from_arrays(model), "metrics": metrics}), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        total = float(message.content["arrays"]["w"].numpy().sum())
        return Message(RecordDict({"m": MetricRecord({"num-examples": 1, "sum": total})}), reply_to=message)

    return app


def run(strategy, grid, rounds):
    return to_arrays(strategy.start(grid, from_arrays(START), rounds).arrays)


def fed_avg(codec=TOPK, **options):
    return Compressed(strategies.FedAvg(fraction_evaluate=0), codec, **options)


@pytest.mark.parametrize("name", ["FedAvg", "FedAvgM", "FedAdam", "FedMedian", "FedProx"])
@pytest.mark.parametrize(("codec", "tolerance"), [("none", 0), ("int8", 0.05)])
def test_a_strategy_gives_what_it_gives_unwrapped(name, codec, tolerance):
    def make():
        options = {"FedAvgM": {"server_momentum": 0.5}, "FedAdam": {"tau": 1}}
        return getattr(strategies, name)(**options.get(name, {}))

    want = make().start(LocalGrid(make_app(mods=()), 3), from_arrays(START), 3)
    got = Compressed(make(), codec).start(LocalGrid(make_app(), 3), from_arrays(START), 3)
    np.testing.assert_allclose(got.arrays["w"].numpy(), want.arrays["w"].numpy(), 0, tolerance, strict=True)
    np.testing.assert_array_equal(got.arrays["ids"].numpy(), START["ids"], strict=True)
    sums = [result.evaluate_metrics_clientapp[3]["sum"] for result in (got, want)]
    assert sums[0] == pytest.approx(sums[1], abs=20 * tolerance)


def test_both_directions_shrink_and_evaluating_and_frozen_layers_cost_nothing():
    size = 100_000
    app = ClientApp(mods=[compression_mod])

    @app.train()
    def train(message, context):
        model = to_arrays(message.content["arrays"])
        model["w"] += 1
        content = {"arrays": from_arrays(model), "m": MetricRecord({"num-examples": context.node_id})}
        return Message(RecordDict(content), reply_to=message)

    @app.evaluate()
    def evaluate(message, context):
        return Message(RecordDict({"m": MetricRecord({"num-examples": 1})}), reply_to=message)

    strategy = Compressed(strategies.FedAvg(), "int8", download_codec="int4")
    start = {"w": np.zeros(size, np.float32), "frozen": np.linspace(1, 2, size, dtype=np.float32)}
    result = strategy.start(LocalGrid(app), from_arrays(start), 5)
    assert np.array_equal(result.arrays["frozen"].numpy(), start["frozen"])
    assert strategy.upload_bytes / (2 * size) == pytest.approx(5 * (1 + 4 / 256), rel=0.01)
    assert strategy.download_bytes / (2 * size) == pytest.approx(8 + 5 * (0.5 + 4 / 256), rel=0.01)


def lose_reply(grid, reply):
    return None


def damage_reply(grid, reply):
    (packet,) = to_packets(reply.content["trained"])
    reply.content["trained"] = from_packets([packet[:-5] + b"!" + packet[-4:]])
    return reply


def empty_reply(grid, reply):
    reply.content["trained"] = ArrayRecord()
    return reply


@pytest.mark.parametrize("fault", [None, lose_reply, damage_reply, empty_reply])
def test_all_that_was_accepted_arrives_in_the_end_and_nothing_else(fault):
    """Node 10's reply in round 2 meets the fault. After round 3 the residuals drain."""

    def meddle(grid, reply):
        return (
            fault(grid, reply) if fault and (grid.exchanges, reply.metadata.src_node_id) == (2, 10) else reply
        )

    strategy = fed_avg(decay=0, download_codec=TOPK)
    got = run(strategy, LocalGrid(make_app(lambda round_: round_ <= 3), meddle=meddle), 12)
    want = START["w"] + sum(push(node, round_) for node in (10, 11) for round_ in (1, 3)) / 2
    if not fault:
        want += (push(10, 2) + push(11, 2)) / 2
        np.testing.assert_allclose(got["w"], want, atol=1e-5)
        assert got["steps"] == 12 and got["steps"].dtype == np.int64
        return
    # Node 11 alone made round 2, so what it sent then counts twice.
    kept = np.where(np.abs(push(11, 1)) >= np.sort(np.abs(push(11, 1)), None)[-100], 0, push(11, 1))
    offered = kept + push(11, 2)
    sent = np.where(np.abs(offered) >= np.sort(np.abs(offered), None)[-100], offered, 0)
    np.testing.assert_allclose(got["w"], want + (push(11, 2) + sent) / 2, atol=1e-5)


class Picky(strategies.FedAvg):
    def aggregate_train(self, server_round, replies):
        return (None, None) if server_round == 2 else super().aggregate_train(server_round, replies)


def test_a_round_that_the_server_drops_leaves_no_trace():
    def by_hand(rounds, dropped=None):
        strategy, grid, arrays = fed_avg(), LocalGrid(make_app()), from_arrays(START)
        for round_ in rounds:
            replies = grid.send_and_receive(strategy.configure_train(round_, arrays, ConfigRecord(), grid))
            result, _ = strategy.aggregate_train(round_, replies)
            if round_ == dropped:
                strategy.rollback()
            else:
                arrays = result
        return to_arrays(arrays)

    want = by_hand([1, 3, 4])
    assert_same_arrays(by_hand([1, 2, 3, 4], dropped=2), want)
    assert_same_arrays(run(Compressed(Picky(fraction_evaluate=0), TOPK), LocalGrid(make_app()), 4), want)


def test_a_node_that_loses_its_context_misses_one_round():
    errors = []

    def meddle(grid, reply):
        if grid.exchanges == 2:
            grid.contexts.pop(10, None)
        if reply.has_error():
            errors.append((grid.exchanges, reply.metadata.src_node_id, reply.error.reason[:30]))
        return reply

    assert run(fed_avg(), LocalGrid(make_app(), meddle=meddle), 5)["steps"] == 5
    assert errors == [(3, 10, "slimwire needs the whole model")]


def test_sampled_nodes_catch_up_and_a_new_strategy_starts_afresh():
    def meddle(grid, reply):
        assert not reply.has_error(), reply.error
        return reply

    grid = LocalGrid(make_app(), 6, meddle)
    assert run(Compressed(strategies.FedAvg(0.34, 0.34), TOPK), grid, 15)["steps"] == 15
    assert_same_arrays(run(fed_avg(), grid, 2), run(fed_avg(), LocalGrid(make_app(), 6), 2))


def test_one_side_alone():
    plain = [run(strategies.FedAvg(), LocalGrid(make_app(mods=mods)), 2) for mods in ([], [compression_mod])]
    assert_same_arrays(*plain)

    app, reasons = ClientApp(), []
    app.train()(lambda message, context: message.content["arrays"].to_numpy_ndarrays())
    run(fed_avg(), LocalGrid(app, meddle=lambda grid, reply: reasons.append(reply.error.reason)), 1)
    assert "needs slimwire.flower.compression_mod" in reasons[0]
    with pytest.raises(ValueError, match="int7"):
        fed_avg("int7")


@pytest.mark.parametrize(
    ("dtype", "want"),
    [(np.int64, [1, 4, -299, 301]), (np.uint8, [1, 4, 0, 255]), (bool, [True, True, False, True])],
)
def test_noise_that_a_strategy_adds_to_integers_stays(dtype, want):
    class Noisy(strategies.FedAvg):
        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return from_arrays({"counts": arrays["counts"].numpy() + [0, 2.75, -300, 300]}), metrics

    app = ClientApp(mods=[compression_mod])

    @app.train()
    def train(message, context):
        content = {"arrays": message.content["arrays"], "m": MetricRecord({"num-examples": 1})}
        return Message(RecordDict(content), reply_to=message)

    start = from_arrays({"counts": np.ones(4, dtype)})
    result = Compressed(Noisy(fraction_evaluate=0)).start(LocalGrid(app), start, 1)
    np.testing.assert_array_equal(result.arrays["counts"].numpy(), np.array(want, dtype), strict=True)


def rounds_of(strategy, start, train, rounds, nodes=2, mods=()):
    """The server's model before each round and after the last. A node replies with train(model, node)."""
    app, models = ClientApp(mods=[compression_mod] * isinstance(strategy, Compressed) + list(mods)), []

    @app.train()
    def reply(message, context):
        arrays = from_arrays(train(to_arrays(message.content["arrays"]), context.node_id))
        return Message(
            RecordDict({"arrays": arrays, "m": MetricRecord({"num-examples": 1})}), reply_to=message
        )

    def meddle(grid, reply):
        assert not reply.has_error(), reply.error
        return reply

    grid = LocalGrid(app, nodes, meddle)
    strategy.start(grid, from_arrays(start), rounds, evaluate_fn=lambda _, a: models.append(to_arrays(a)))
    return models


def toward_own_optimum(model, node):
    return {"w": model["w"] + np.float32(0.9) * (3 + push(0, 1) + push(node, 4) - model["w"])}


@pytest.mark.parametrize("codec", ["topk_int8:ratio=0.05", "topk_sign:ratio=0.1"])
def test_long_local_training_converges_at_the_defaults_with_a_dense_download(codec):
    strategy = fed_avg(codec)
    end = rounds_of(strategy, {"w": START["w"]}, toward_own_optimum, 40)[-1]["w"]
    assert np.mean((end - 3 - push(0, 1)) ** 2) < 0.15
    assert np.abs(strategy._publisher.model["w"] - end).max() < 0.01


def test_numbered_variances_stay_positive():
    def train(model, node):
        return {"0": model["0"] + push(node, 9), "1": model["1"] / 2 + np.logspace(-8, 2, 20, dtype="f")}

    start = {"0": START["w"], "1": np.ones(20, np.float32)}
    want = rounds_of(strategies.FedAvg(fraction_evaluate=0), start, train, 6)[-1]["1"]
    for codec in "int8", "sign", TOPK:
        got = rounds_of(fed_avg(codec, download_codec=codec), start, train, 6)[-1]["1"]
        np.testing.assert_allclose(got, want, 1e-6)


@pytest.mark.parametrize("exact", [(), "head.*", ["head.*", "body.*"]])
def test_nodes_may_return_only_some_layers(exact):
    def train(model, node):
        return {"body.w": model["body.w"] + push(node, 9)}

    start = {"body.w": START["w"], "head.w": push(0, 1)}
    want = rounds_of(strategies.FedAvg(fraction_evaluate=0), start, train, 3)[-1]
    got = rounds_of(fed_avg("int8", exact=exact), start, train, 3)[-1]
    assert got.keys() == want.keys()
    np.testing.assert_allclose(got["body.w"], want["body.w"], atol=0.01)
    with pytest.raises(ValueError, match="haed"):
        rounds_of(fed_avg(exact="haed.*"), start, train, 1)


def test_nodes_may_return_gradients():
    class Descent(strategies.FedAvg):
        def configure_train(self, server_round, arrays, config, grid):
            self.w = arrays["w"].numpy()
            return super().configure_train(server_round, arrays, config, grid)

        def aggregate_train(self, server_round, replies):
            arrays, metrics = super().aggregate_train(server_round, replies)
            return from_arrays({"w": self.w - arrays["w"].numpy()}), metrics

    def gradient(model, node):
        return {"w": push(node, 1000)}

    plain, wrapped = Descent(fraction_evaluate=0), Compressed(Descent(fraction_evaluate=0), TOPK)
    assert_same_arrays(*(rounds_of(each, {"w": START["w"]}, gradient, 3)[-1] for each in (plain, wrapped)))


@pytest.mark.parametrize("name", ["FedMedian", "FedTrimmedAvg", "Krum", "MultiKrum", "Bulyan"])
def test_top_k_is_refused_under_a_strategy_that_drops_outliers(name):
    robust = getattr(strategies, name)()
    for strategy in robust, strategies.DifferentialPrivacyServerSideFixedClipping(robust, 1, 1, 2):
        with pytest.raises(slimwire.ArgumentError, match=f"{name} .* dense codec"):
            Compressed(strategy, TOPK)
        Compressed(strategy, "int4", download_codec=TOPK)


@pytest.mark.parametrize("codec", ["int4", "topk_int8:ratio=0.02"])
@pytest.mark.parametrize("clipping", ["fixed", "adaptive", "by hand"])
def test_the_server_never_adds_more_than_the_clipped_norm(codec, clipping):
    norms, inner = [], strategies.FedAvg(fraction_evaluate=0, min_train_nodes=1, min_available_nodes=1)

    def train(model, node):
        step = push(0, 1) / np.linalg.norm(push(0, 1))
        return {
            "w": model["w"] + step * np.float32(0.3 if clipping == "adaptive" else 1 + (clipping == "fixed"))
        }

    def note_norm(message, context, call_next):
        norms.append(message.content["config"].get("clipping_norm", 1))
        return call_next(message, context)

    if clipping == "fixed":
        inner, mods = (
            strategies.DifferentialPrivacyClientSideFixedClipping(inner, 0, 1, 1),
            [fixedclipping_mod],
        )
    elif clipping == "adaptive":
        inner = strategies.DifferentialPrivacyClientSideAdaptiveClipping(
            inner, 0, 1, 1, 1, clipped_count_stddev=0
        )
        mods = [adaptiveclipping_mod]
    else:
        mods = []
    models = rounds_of(Compressed(inner, codec, decay=0), {"w": START["w"]}, train, 25, 1, [note_norm, *mods])
    added = np.linalg.norm(np.diff([model["w"] for model in models], axis=0), axis=(1, 2))
    assert np.all(added <= np.array(norms) * (1 + 1e-5)) and added[-1] > 0.9 * min(norms[-1], 0.3)
