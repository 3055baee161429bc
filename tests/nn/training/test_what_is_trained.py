"""`fit` trains what was meant, on the columns that were meant, or says why it can't."""

import copy
import dataclasses
import pickle
import types
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import ENGINES, flat, table

import nn
import tinygraph as tg
from nn.module import fitted_columns

pytestmark = pytest.mark.filterwarnings("error")
both_engines = pytest.mark.parametrize("engine", ENGINES)
X, Y = table(24, 3, 3)


def tracked(value):
    return tg.Tensor(value, requires_grad=True)


def refused(message, net, **options):
    before = flat(net)
    with pytest.raises(ValueError, match=message):
        nn.fit(net, X, Y, **{"epochs": 2, **options})
    assert_array_equal(flat(net), before)


# Tensors that are older than the step.


class Scaled(nn.Module):
    def __init__(self, use=np.multiply):
        self.layer, self.k, self.use = nn.Dense(3, 3, seed=0), tracked(0.0), use
        self.scale = np.exp(self.k)

    def forward(self, x):
        return self.use(self.layer(x), self.scale)


@both_engines
@pytest.mark.parametrize("optimizer", [nn.SGD, nn.LBFGS, nn.LevenbergMarquardt])
def test_a_tensor_computed_from_a_trained_parameter_is_refused_by_name(engine, optimizer):
    options = {"engine": engine, "optimizer": optimizer()}
    net = nn.MLP([3, 2, 3], seed=0)
    net.layers[1].weight = net.layers[0].weight.T
    refused(r"layers\.1\.weight is stale.*layers\.0\.weight.*`forward`", net, **options)
    refused("scale is stale.*parameter k .*`forward`", Scaled(), **options)


def test_a_stale_tensor_is_found_wherever_it_is_read():
    refused("scale is stale", Scaled(lambda h, scale: h * (h < scale)))
    net = nn.MLP([3, 3], seed=0)
    size = np.sum(net.layers[0].weight ** 2)
    refused("size is stale", net, penalty=lambda net: 0.1 * size)
    refused("size is stale", net, loss=lambda p, t: size * (p - t) ** 2, parameters=[net])
    refused("is stale", net, objective=lambda net, x, y: size)


def test_a_tensor_that_goes_stale_during_training_is_refused():
    class Carried(nn.Module):
        def __init__(self):
            self.layer, self.h = nn.Dense(3, 3, seed=0), 0

        def forward(self, x):
            self.h = self.layer(x + self.h)
            return self.h

    refused("Tensor h is stale", Carried(), engine="eager")

    def tie(net, history):
        net.layers[1].weight = net.layers[0].weight.T

    for engine in ENGINES:
        with pytest.raises(ValueError, match=r"layers\.1\.weight is stale"):
            nn.fit(nn.MLP([3, 2, 3]), X, Y, epochs=2, callbacks=[tie], engine=engine)


@both_engines
def test_a_tensor_computed_from_a_parameter_that_is_not_trained_is_a_constant(engine):
    frozen, unlisted, plain = Scaled(), Scaled(), nn.Dense(3, 3, seed=0)
    frozen.k.requires_grad = False
    options = {"epochs": 2, "seed": 0, "engine": engine}
    nn.fit(frozen, X, Y, **options)
    nn.fit(unlisted, X, Y, parameters=[unlisted.layer], **options)
    nn.fit(plain, X, Y, **options)
    for net in frozen, unlisted:
        assert_allclose(flat(net), [*flat(plain), 0])


@both_engines
def test_a_detached_weight_is_a_snapshot(engine):
    def moved(snapshot):
        net = nn.MLP([3, 3], seed=0)
        weight = net.layers[0].weight
        start = snapshot(weight)
        options = {"epochs": 20, "seed": 0, "engine": engine}
        nn.fit(net, X, Y, penalty=lambda net: np.sum((weight - start) ** 2), **options)
        return flat(net)

    assert_allclose(moved(lambda w: w.detach()), moved(lambda w: w.data.copy()))


def test_parameters_that_share_memory_are_refused():
    net = nn.MLP([3, 2, 3], seed=0)
    net.layers[1].weight.data = net.layers[0].weight.data.T
    refused(r"layers\.0\.weight and layers\.1\.weight share their memory", net)

    net, joined = nn.MLP([3, 3]), np.zeros(12)  # pieces of one array that don't overlap
    net.layers[0].weight.data, net.layers[0].threshold.data = joined[:9].reshape(3, 3), joined[9:]
    nn.fit(net, X, Y, epochs=1)
    assert joined.all()


# Parameters that are not on the net.


class Gaussian(nn.Module):
    def __init__(self):
        self.s = tracked(0.0)

    def forward(self, p, t):
        return (p - t) ** 2 * np.exp(-self.s) + self.s


@both_engines
@pytest.mark.parametrize("how", ["module", "listed", "nested", "objective"])
def test_a_loss_learns_its_own_parameter(engine, how):
    net, loss = nn.MLP([3, 3], output="linear", seed=0), Gaussian()

    class Whole(nn.Module):
        def forward(self, net, x, y):
            return self.loss(net(x), y)

    whole = Whole()
    whole.loss = loss
    options = {
        "module": {"loss": loss},
        "listed": {"loss": loss.forward, "parameters": [net, loss.s]},
        "nested": {"loss": loss.forward, "parameters": {"a": net.parameters(), "b": (loss, net)}},
        "objective": {"objective": whole},
    }[how]
    nn.fit(net, X, Y, optimizer=nn.LBFGS(), epochs=50, engine=engine, **options)
    assert_allclose(np.exp(loss.s.item()), np.mean((net.predict(X) - Y) ** 2), 1e-6)


def test_a_tracked_leaf_that_would_not_be_trained_is_refused_with_both_fixes():
    net, s, teacher = nn.MLP([3, 3]), tracked(0.0), nn.MLP([3, 3])
    fixes = r".*parameters=\[net, it\].*parameters=\[net\]"
    refused("Tensor s," + fixes, net, loss=lambda p, t: (p - t) ** 2 * np.exp(-s) + s)
    refused("Tensor self.s," + fixes, net, loss=Gaussian().forward)
    refused("Tensor s," + fixes, net, penalty=lambda net: s**2)
    refused(
        r"teacher\.layers\.0\.weight" + fixes,
        net,
        objective=lambda net, x, y: (net(x) - teacher(x)) ** 2,
    )
    net.layers[0].weight = 0.1 * tracked(np.ones((3, 3)))
    refused(r"layers\.0\.weight, which was computed from", net)


@both_engines
def test_only_the_listed_parameters_are_trained(engine):
    teacher, nets = nn.MLP([3, 3], seed=1), [nn.MLP([3, 4, 3], seed=0) for _ in "ab"]
    before, options = flat(teacher), {"epochs": 3, "seed": 0, "engine": engine}

    def imitation(net, x, y):
        return (net(x) - teacher(x)) ** 2 / 2

    nn.fit(nets[0], X, objective=imitation, parameters=nets[0].layers[1], **options)
    for p in nets[1].layers[0].parameters():
        p.requires_grad = False
    nn.fit(nets[1], X, teacher.predict(X), parameters=iter(nets[1].parameters()), **options)
    assert_allclose(*map(flat, nets))
    assert_array_equal(flat(teacher), before)
    assert all(p.requires_grad and p.grad is None for p in teacher.parameters())


def test_leaves_that_the_step_makes_or_does_not_differentiate_are_let_through():
    net, s = nn.MLP([3, 3]), tracked(2.0)

    def loss(p, t):
        with tg.no_grad():
            scale = s * s
        return scale * s.detach() * tracked(1.0) * (p - t) ** 2 * (p < s)

    assert nn.fit(net, X, Y, loss=loss, epochs=1).loss


def test_a_parameter_made_in_the_first_call_is_trained():
    class Lazy(Scaled):
        def forward(self, x):
            if not hasattr(self, "shift"):
                self.shift = tracked(np.zeros(x.shape[1]))
            return self.layer(x) + self.shift

    net = Lazy()
    nn.fit(net, X, Y, epochs=1)
    assert net.shift.data.all()


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ([], "nothing to train"),
        ([np.zeros(2)], "must list Modules and Tensors"),
        ([tg.Tensor(1.0)], "requires_grad=True"),
        ([2 * tracked(1.0)], "computed from others"),
        ([tracked(1.0)], "cut off"),
    ],
)
def test_a_bad_list_of_parameters(parameters, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.fit(nn.MLP([3, 3]), X, Y, parameters=parameters)


def test_early_stopping_restores_the_parameters_of_the_loss_too():
    net, loss, seen = nn.MLP([3, 9, 3], seed=0), Gaussian(), []
    options = {"validation": table(9, 3, 3, seed=1), "patience": 3, "optimizer": nn.Adam(0.02)}
    history = nn.fit(
        net, X, Y, loss=loss, callbacks=lambda *_: seen.append(loss.s.item()), seed=0, **options
    )
    assert loss.s.item() == seen[history.best_epoch] != seen[-1]


# Rows that interact.


def cox(p, t):
    return t * (np.log(np.cumsum(np.exp(p), axis=0)) - p)


def matched_pairs(p, t):
    first, second = np.flatnonzero(t)[::2], np.flatnonzero(t)[1::2]
    return p**2 + np.zeros_like(p) + (p[first[: len(second)]] - p[second]).sum() ** 2


@pytest.mark.parametrize(
    "loss",
    [
        cox,
        matched_pairs,
        lambda p, t: (p - t) ** 2 * (1 + t * len(t) / (1 + np.count_nonzero(t))),
        lambda p, t: (p - t) ** 2 * (np.arange(len(p))[:, None] > 1000),
    ],
)
def test_a_users_loss_sees_the_whole_set(loss):
    X, Y = table(33_000, 3, 1)
    net, Y = nn.MLP([3, 1], output="linear", seed=0), (Y > 0.932) * 1.0
    before = loss(net(X), tg.Tensor(Y)).mean()
    before.backward()
    expected = np.concatenate([(p.data - 1e-3 * p.grad).ravel() for p in net.parameters()])
    options = {"batch_size": None, "optimizer": nn.SGD(1e-3), "validation": (X, Y)}
    history = nn.fit(net, X, Y, loss=loss, epochs=1, engine="eager", **options)
    assert_allclose(flat(net), expected)
    after = loss(net(X), tg.Tensor(Y)).mean()
    assert_allclose([*history.loss, *history.validation_loss], [before.item(), after.item()])


class Centring(nn.MLP):
    def forward(self, x):
        return super().forward(x - x.mean(axis=0))


@both_engines
@pytest.mark.parametrize(
    "net", [Centring([3, 200, 1], seed=0), nn.MLP([3, 200, 1], lambda z: z - z[0], seed=0)]
)
def test_a_users_network_sees_the_whole_set(net, engine):
    X, Y = (np.sort(array, axis=0) for array in table(2500, 3, 1))
    options = {"validation": (X, Y), "batch_size": None, "engine": engine}
    history = nn.fit(net, X[:9], Y[:9], epochs=1, **options)
    assert_allclose(net.predict(X), net(X).data)
    assert_allclose(history.validation_loss, np.mean((net.predict(X) - Y) ** 2) / 2)


def test_a_replaced_forward_is_the_one_that_is_trained():
    net = nn.MLP([3, 3], seed=0)
    net.forward = lambda x: tg.sigmoid(net.layers[0](2 * x))
    expected = nn.cross_entropy(net(X), Y).sum().item() / len(X)
    history = nn.fit(net, X, Y, loss="cross_entropy", batch_size=None, epochs=1)
    assert_allclose(history.loss, expected)


# Targets and the validation loss.


@both_engines
@pytest.mark.parametrize(("bad", "kind"), [(np.nan, "NaN"), (-1, "NaN"), (0, "infinity")])
def test_a_validation_loss_that_is_not_finite_is_an_error(engine, bad, kind):
    def loss(p, t):
        return (p - np.log(t)) ** 2

    net, spoilt = nn.MLP([3, 3], output="linear", seed=0), Y.copy()
    spoilt[5, 1] = bad
    message = f"validation loss after epoch 1 is not finite: {kind}.*`log`"
    with pytest.raises(nn.NonFiniteError, match=message):
        nn.fit(net, X, Y, loss=loss, validation=(X, spoilt), patience=2, engine=engine)


@pytest.mark.parametrize("loss", ["squared_error", "huber", lambda p, t: (p - t) ** 2])
@pytest.mark.parametrize(
    ("output", "targets"), [("sigmoid", -Y), ("sigmoid", 2 * Y), ("tanh", -2 * Y), ("relu", Y - 1)]
)
def test_targets_out_of_the_outputs_reach_get_a_warning(loss, output, targets):
    with pytest.warns(match=f'{output}.*output="linear"') as said:
        nn.fit(nn.MLP([3, 3], output=output), X, targets, loss=loss, epochs=1)
    assert [warning.filename for warning in said] == [__file__]


class Ending(nn.Module):
    def __init__(self, end):
        self.layer, self.end = nn.Dense(3, 1, "linear", seed=0), end

    def forward(self, x):
        return self.end(self.layer(x))


@pytest.mark.parametrize("loss", ["squared_error", lambda p, t: (p - t) ** 2])
@pytest.mark.parametrize("end", [tg.sigmoid, np.tanh, lambda z: tg.relu(z)[:, 0]])
def test_a_module_of_ones_own_gets_the_warning(end, loss):
    with pytest.warns(match='output="linear"'):
        nn.fit(Ending(end), X, -2 * Y[:, 0], loss=loss, epochs=1)
    nn.fit(Ending(lambda z: -2 * end(z)), X, -2 * Y[:, 0], loss=loss, epochs=1)


@pytest.mark.parametrize(
    ("outputs", "output", "targets", "loss"),
    [
        (3, "sigmoid", (Y > 0.5) * (1 + 1e-15), "squared_error"),
        (3, "tansig", 3 * Y - 1.5, "squared_error"),
        (3, lambda z: 9 * tg.sigmoid(z), 9 * Y, "squared_error"),
        (3, "sigmoid", np.sign(X), lambda p, t, net_input: tg.relu(1 - t * net_input)),
        (1, "sigmoid", X, lambda p, t: (p - (t[:, :1] > t[:, 1:2])) ** 2),
    ],
)
def test_other_targets_get_none(outputs, output, targets, loss):
    assert nn.fit(nn.MLP([3, outputs], output=output), X, targets, loss=loss, epochs=1).loss


def test_a_lesson_does_not_train_around_a_free_tensor():
    s = tg.Tensor(0.0, requires_grad=True, name="s")
    with pytest.raises(ValueError, match="would change s,"):
        nn.lesson(nn.MLP([3, 3]), X, Y, losses=[lambda p, t: (p - t) ** 2 * np.exp(-s) + s])


def test_a_tensor_with_no_name_is_placed_by_its_line():
    kept = types.SimpleNamespace(s=tg.Tensor(1.0, requires_grad=True))
    with pytest.raises(ValueError, match=r"of shape \(\) that is read at .*kept\.s \* p"):
        nn.fit(nn.MLP([3, 3]), X, Y, loss=lambda p, t: kept.s * p)


def test_rates_by_layer_name_a_parameter_that_is_in_none():
    net, s = nn.MLP([3, 3]), tg.Tensor(0.0, requires_grad=True, name="s")
    with pytest.raises(ValueError, match=r"the parameter s is not in net\.layers"):
        nn.fit(net, X, Y, parameters=[net, s], optimizer=nn.SGD([0.1]))


# Data frames.

FRAME, TARGETS = pd.DataFrame(X, columns=["a", "b", "c"]), pd.DataFrame(Y, columns=[*"uvw"])


@pytest.mark.parametrize("make", [lambda: nn.MLP([3, 3], seed=0), lambda: Centring([3, 3], seed=0)])
@pytest.mark.parametrize("frame", [FRAME, pd.DataFrame(X)])
def test_columns_are_read_by_name(make, frame):
    net, plain, options = make(), make(), {"epochs": 2, "seed": 0}
    reordered = frame.iloc[:, [2, 0, 1]], TARGETS.iloc[:, ::-1]
    for data in (frame, TARGETS), reordered:
        history = nn.fit(net, *data, validation=reordered, **options)
        expected = nn.fit(plain, X, Y, validation=(X, Y), **options)
        assert history.validation_loss == expected.validation_loss
    for x in reordered[0], X, pd.DataFrame(X):
        assert_array_equal(net.predict(x), plain.predict(X))
    assert_allclose(net(reordered[0]).data, plain(X).data)
    assert_allclose(net(x=reordered[0]).data, plain(X).data)
    assert_array_equal(net.predict(reordered[0].iloc[0]), plain.predict(X[0]))


def test_what_is_shown_reads_columns_by_name():
    net, x, y = nn.MLP([3, 3]), FRAME.iloc[:, ::-1], TARGETS.iloc[:, ::-1]
    nn.fit(net, FRAME, TARGETS, epochs=1)
    assert_array_equal(net.forward(x).data, net(X).data)
    assert_array_equal(nn.signals(net, x, y).g, nn.signals(net, X, Y).g)
    one, expected = (x.iloc[0], y.iloc[0]), (FRAME.iloc[0], Y[0])
    assert_array_equal(nn.signals(net, *one).g, nn.signals(net, *expected).g)
    assert nn.draw(net, *one).source == nn.draw(net, *expected).source
    assert str(nn.explain(net, *one)) == str(nn.explain(net, *expected))


def test_a_module_of_ones_own_reads_columns_by_name():
    net = Scaled(lambda h, scale: h)
    nn.fit(net, FRAME, Y, epochs=1)
    assert_array_equal(net.predict(FRAME.iloc[:, ::-1]), net.predict(X))


@dataclasses.dataclass(frozen=True, eq=False)
class Choosing(nn.Module):
    layer: nn.Dense
    input_columns: np.ndarray

    def forward(self, x):
        return self.layer(x[:, self.input_columns])


def test_keeping_the_labels_leaves_a_modules_own_attributes_alone():
    net = Choosing(nn.Dense(2, 3), np.array([0, 2]))
    nn.fit(net, FRAME, Y, epochs=1)
    assert_array_equal(net.predict(FRAME.iloc[:, ::-1]), net.layer.predict(X[:, [0, 2]]))


def test_other_columns_are_refused():
    net, renamed = nn.MLP([3, 3]), FRAME.rename(columns={"b": "z"})
    with pytest.raises(ValueError, match=r"validation X .*lacks \['b'\] and has \['z'\]"):
        nn.fit(net, FRAME, Y, validation=(renamed, Y))
    assert fitted_columns(net)[0] is None
    nn.fit(net, FRAME, Y, epochs=1)
    with pytest.raises(ValueError, match=r"lacks \['b'\].*X\.to_numpy"):
        net.predict(renamed)


def test_a_saved_network_keeps_its_columns(tmp_path):
    net, path = nn.MLP([3, 3]), tmp_path / "net.safetensors"
    nn.fit(net, FRAME, TARGETS, epochs=1)
    nn.save(net, path)
    for twin in nn.load(path), pickle.loads(pickle.dumps(net)):
        assert_array_equal(twin.predict(FRAME.iloc[:, ::-1]), net.predict(X))
        assert fitted_columns(twin)[1] == ["u", "v", "w"]
    path.write_bytes(path.read_bytes().replace(b'\\"b\\"', b'\\"z\\"'))
    with pytest.raises(ValueError, match="damaged"):
        nn.load(path)


# An optimiser's state.


def pickled(x):
    return pickle.loads(pickle.dumps(x))


@both_engines
@pytest.mark.parametrize("rule", [nn.Adam, nn.Momentum, nn.AdaptiveRate, nn.Rprop])
@pytest.mark.parametrize(
    "restore",
    [
        lambda net, rule: (pickled(net), pickled(rule)),
        lambda net, rule: (net, copy.deepcopy(pickled(rule))),
        lambda net, rule: pickled((net, rule)),
    ],
)
def test_a_restored_optimiser_carries_on(engine, rule, restore):
    options = {"epochs": 3, "shuffle": False, "engine": engine}
    nets, rules = [nn.MLP([3, 3, 3], seed=0) for _ in "ab"], [rule(), rule()]
    for _ in range(3):
        for net, optimizer in zip(nets, rules):
            nn.fit(net, X, Y, optimizer=optimizer, **options)
        nets[1], rules[1] = restore(nets[1], rules[1])
    assert_array_equal(*map(flat, nets))
    assert (repr(rules[0]), len(rules[0].state)) == (repr(rules[1]), len(rules[1].state))


def test_a_restored_optimiser_starts_afresh_on_other_weights_and_says_so():
    used, nets = nn.Adam(), [nn.MLP([3, 3], seed=0) for _ in "abc"]
    nn.fit(nn.MLP([3, 3]), X, Y, optimizer=used, epochs=1)
    for net, optimizer, expected in zip(nets, [nn.Adam(), used, pickled(used)], [0, 0, 1]):
        with warnings.catch_warnings(record=True, action="always") as said:
            nn.fit(net, X, Y, optimizer=optimizer, epochs=1, seed=0)
        assert ["starts afresh" in str(warning.message) for warning in said] == [True] * expected
        assert_array_equal(flat(net), flat(nets[0]))
