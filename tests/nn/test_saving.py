"""nn.save and nn.load."""

import copy
import json
import os
import pickle

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import ROOT, XOR, flat

import nn
import tinygraph as tg
from nn.activations import ACTIVATIONS

X = XOR[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.safetensors"


def summary(net):
    named = net.named_parameters().items()
    return repr(net), [(key, p.name, p.requires_grad, p.dtype, p.data.tolist()) for key, p in named]


def rewrite(path, change):
    """Apply `change(metadata, architecture, arrays)` to a saved file."""
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    arrays, text = safetensors.numpy.load(path.read_bytes()), metadata["architecture"]
    architecture = json.loads(text)
    change(metadata, architecture, arrays)
    if metadata.get("architecture") == text:
        metadata["architecture"] = json.dumps(architecture)
    path.write_bytes(safetensors.numpy.save(arrays, metadata))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_everything_survives(path, dtype):
    hidden = list(ACTIVATIONS)
    net = nn.MLP([2, *[3] * len(hidden), 2], hidden, "softmax", init="uniform", dtype=dtype)
    net.layers[1].threshold.requires_grad = False
    net.layers[2].weight.name = 'a "name" <b>\n'
    net.layers[3].weight.data = np.asfortranarray(net.layers[3].weight.data)
    nn.save(net, path)
    for twin in nn.load(path), pickle.loads(pickle.dumps(net)), copy.deepcopy(net):
        assert summary(twin) == summary(net)
        np.testing.assert_allclose(twin.predict(X), net.predict(X), rtol=1e-6)


def test_a_single_layer_stays_one(path):
    layer = nn.Dense(2, 3, "tanh")
    nn.save(layer, str(path))
    assert summary(nn.load(str(path))) == summary(layer)


def test_a_loaded_network_trains_on_and_does_not_depend_on_its_file(path):
    net = nn.MLP([2, 3, 1], seed=0)
    nn.save(net, path)
    twin = nn.load(path)
    path.write_bytes(b"")
    for each in net, twin:
        nn.fit(each, *XOR, epochs=3, seed=0)
    np.testing.assert_array_equal(flat(twin), flat(net))


def test_a_version_1_file_still_loads():
    net = nn.load(ROOT / "tests" / "fixtures" / "version-1.safetensors", {"sin": np.sin})
    assert repr(net) == "MLP([2, 3, 2, 1], hidden=['tanh', 'sin'], output='linear')"
    assert [p.requires_grad for p in net.parameters()] == [False] + [True] * 5
    for p in net.parameters():
        assert p.dtype == np.float32
        np.testing.assert_array_equal(p.data.ravel(), (np.arange(p.size) - 2) / 4)


def test_a_custom_activation_never_loads_as_the_built_in_of_its_name(path):
    def relu(z):
        return np.maximum(z, 0.1 * z)

    net = nn.MLP([2, 4, 4, 1], hidden=[relu, "relu"], init="uniform", seed=0)
    nn.save(net, path)
    for given in None, {"relu": "relu"}:
        with pytest.raises(ValueError, match=r"activations=\{'relu': function\}"):
            nn.load(path, given)
    twin = nn.load(path, activations={"relu": relu})
    assert [layer.activation for layer in twin.layers] == [relu, "relu", "sigmoid"]


def test_activations_that_share_a_name_must_be_told_apart(path):
    named = {"double": lambda z: 2 * z, "square": lambda z: z * z}
    net = nn.MLP([2, 3, 3, 1], hidden=list(named.values()))
    with pytest.raises(ValueError, match="both called '<lambda>'"):
        nn.save(net, path)
    nn.save(net, path, named)
    np.testing.assert_array_equal(nn.load(path, named).predict(X), net.predict(X))


class Residual(nn.MLP):
    def forward(self, x):
        return x + super().forward(x)


class Slope(nn.Module):
    def __init__(self):
        self.slope = tg.Tensor(0.1, requires_grad=True)

    def forward(self, z):
        return np.maximum(z, self.slope * z)


@pytest.mark.parametrize(
    ("thing", "message"),
    [
        (Residual([2, 2]), "code of Residual"),
        (Slope(), "code of Slope"),
        (nn.MLP([2, 2, 2], hidden=Slope()), "parameters of activation Slope"),
        ("net.safetensors", "network first"),
    ],
)
def test_what_has_code_of_its_own_is_refused(path, thing, message):
    with pytest.raises((TypeError, ValueError), match=message):
        nn.save(thing, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda net, a, b: setattr(b, "weight", a.weight), "tied"),
        (lambda net, a, b: setattr(b.weight, "data", a.weight.data.T), "tied"),
        (lambda net, a, b: net.layers.append(a), "tied"),
        (lambda net, a, b: setattr(b, "weight", a.weight.T), "leaf"),
        (lambda net, a, b: setattr(net, "gain", tg.Tensor(1.0)), "gain"),
        (lambda net, a, b: setattr(a, "forward", np.sin), "forward"),
        (lambda net, a, b: net.layers.append(Slope()), "code of Slope"),
        (lambda net, a, b: net.layers.append(nn.Dense(5, 1)), "layer 2's inputs"),
        (lambda net, a, b: setattr(a.weight, "data", np.ones((3, 2))), "shape"),
        (lambda net, a, b: a.weight.data.fill(np.nan), "NaN"),
    ],
)
def test_a_network_that_would_not_come_back_whole_leaves_the_earlier_file(path, change, message):
    net = nn.MLP([2, 2, 2])
    nn.save(net, path)
    earlier = path.read_bytes()
    change(net, *net.layers)
    with pytest.raises((TypeError, ValueError), match=message):
        nn.save(net, path)
    assert path.read_bytes() == earlier


def test_a_full_disk_leaves_the_earlier_file(path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    nn.save(nn.MLP([2, 1]), path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        nn.save(nn.MLP([3, 1]), path)
    assert nn.load(path).sizes == [2, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, a, t: m.clear(), "not one that nn.save wrote"),
        (lambda m, a, t: m.update(version="2"), "upgrade"),
        (lambda m, a, t: m.update(version="one"), "version is 'one'"),
        (lambda m, a, t: m.update(architecture="[" * 100_000), "not valid JSON"),
        (lambda m, a, t: a.update(type="os.system"), "not a known network"),
        (lambda m, a, t: a.update(layers=[]), "not a known network"),
        (lambda m, a, t: a["layers"][0].update(inputs=10**15), "architecture says"),
        (lambda m, a, t: a["layers"][0].update(inputs=2.0), "invalid inputs"),
        (lambda m, a, t: a["layers"][0].update(units=4), "layer 1's inputs"),
        (lambda m, a, t: a["layers"][0].update(activation="eval"), "not a built-in"),
        (lambda m, a, t: a["layers"][0].update(activation="tanh"), "checksum"),
        (lambda m, a, t: a["layers"][0].update(dropout=0.5), "exactly the fields"),
        (lambda m, a, t: t.pop("layers.1.weight"), "missing"),
        (lambda m, a, t: t.update(extra=np.ones(1)), "not in the architecture"),
        (lambda m, a, t: t.update({"layers.1.threshold": np.ones(1, int)}), "I64"),
        (lambda m, a, t: t.update({"layers.1.threshold": np.full(1, np.inf)}), "infinity"),
    ],
)
def test_an_inconsistent_or_newer_file_is_refused(path, change, message):
    nn.save(nn.MLP([2, 3, 1]), path)
    rewrite(path, change)
    with pytest.raises(ValueError, match=message):
        nn.load(path)


def test_foreign_files_are_refused(path):
    header = json.dumps({"w": {"dtype": "F64", "shape": [2**40], "data_offsets": [0, 2**43]}})
    huge_tensor = len(header).to_bytes(8, "little") + header.encode()
    for data in pickle.dumps(nn.MLP([2, 1])), b"x,y\n1,2\n", b"\xff" * 16, huge_tensor:
        path.write_bytes(data)
        with pytest.raises(ValueError, match="not a safetensors file"):
            nn.load(path)
    with pytest.raises(ValueError, match="not an ordinary file"):
        nn.load(path.parent)
    with pytest.raises(FileNotFoundError):
        nn.load(path.with_name("missing"))


def test_every_truncation_and_every_damaged_byte_is_refused(path):
    nn.save(nn.MLP([2, 1], seed=0), path)
    data = path.read_bytes()
    for i in range(len(data)):
        for damaged in data[:i], data[:i] + bytes([data[i] ^ 1]) + data[i + 1 :]:
            path.write_bytes(damaged)
            with pytest.raises(ValueError, match="Can't load"):
                nn.load(path)
