"""Networks as safetensors files, which hold numbers and text but no code.

The format is described in docs/model-format.md.
"""

from __future__ import annotations

import itertools
import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nn.activations import ACTIVATIONS, Activation, find_activation
from nn.data import Array
from nn.layers import MLP, Dense
from nn.module import Module, fitted_columns, keep_columns
from tinygraph.core.files import write_atomically
from tinygraph.core.operand import Function
from tinygraph.tensor import Tensor

FORMAT, VERSION = "tinygraph", 1

_PARAMETERS = ("weight", "threshold")
_LAYER_FIELDS = {"inputs": int, "units": int, "activation": str, "custom": bool}
_LAYER_FIELDS |= dict.fromkeys(_PARAMETERS, dict)
_PARAMETER_FIELDS: dict[str, Any] = {"name": str | None, "frozen": bool}
_COLUMNS: dict[str, Any] = dict.fromkeys(["input_columns", "target_columns"], list | None)
_USE_PICKLE = "Use pickle or joblib.dump, which keep all of it."


def save(
    net: MLP | Dense,
    path: str | os.PathLike[str],
    activations: Mapping[str, Function] | None = None,
) -> None:
    """Write an `nn.MLP` or `nn.Dense` to `path`. If that fails, an earlier file stays whole.

    Of a custom activation only the name is stored: its key in `activations`, or else its own.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "net.safetensors")
    ...     nn.save(nn.MLP([2, 5, 1], hidden="tanh"), path)
    ...     nn.load(path)
    MLP([2, 5, 1], hidden=['tanh'], output='sigmoid')
    """
    layers = _whole_layers(net)
    custom = dict(activations or {})
    architecture = {
        "type": type(net).__name__,
        "layers": [_describe(layer, custom) for layer in layers],
    }
    arrays = {
        f"layers.{number}.{role}": np.ascontiguousarray(getattr(layer, role).data)
        for number, layer in enumerate(layers)
        for role in _PARAMETERS
    }
    try:  # never write what `load` would refuse
        _check_architecture(architecture)
        _check_arrays(architecture, arrays)
    except ValueError as error:
        raise ValueError(f"Can't save this network: {error}.") from None
    text = json.dumps(architecture)
    metadata = {"format": FORMAT, "version": str(VERSION), "architecture": text}
    metadata["checksum"] = _checksum(text, arrays)
    if any(fitted_columns(net)):
        columns = json.dumps(dict(zip(_COLUMNS, fitted_columns(net))))
        _parsed_columns(columns)
        metadata |= {"columns": columns, "columns_checksum": _checksum(columns, {})}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load(path: str | os.PathLike[str], activations: Mapping[str, Function] | None = None) -> Any:
    """The network that `nn.save` wrote. `activations` hands back the custom ones, by name.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "net.safetensors")
    ...     nn.save(nn.MLP([2, 5, 1], hidden=np.sin), path)
    ...     nn.load(path, activations={"sin": np.sin})
    MLP([2, 5, 1], hidden=['sin'], output='sigmoid')
    """
    try:
        architecture, arrays, columns = _read(path)
        net = _build(architecture, arrays, activations or {})
        keep_columns(net, *map(columns.get, _COLUMNS))
        return net
    except ValueError as error:
        raise ValueError(f"Can't load {os.fspath(path)!r}: {error}.") from None


# From a network to its description.


def _whole_layers(net: Any) -> list[Dense]:
    """The layers of `net`, provided that they are all there is to it."""
    if hasattr(net, "get_params"):
        raise TypeError(
            f"nn.save can't hold a {type(net).__name__}: its network is of no use without its "
            f"scaling and labels. {_USE_PICKLE}"
        )
    if not isinstance(net, Module):
        raise TypeError(f"nn.save(net, path) takes a network first, not {net!r:.40}.")
    layers: list[Any] = [net]
    plain = MLP([1, 1])
    if type(net) is MLP:
        _check_is_like(plain, net)
        layers = list(net.layers)
    for layer in layers:
        _check_is_like(plain.layers[0], layer)
    parameters = [getattr(layer, role) for layer in layers for role in _PARAMETERS]
    if not all(isinstance(p, Tensor) and not p.inputs for p in parameters):
        raise ValueError("nn.save needs each weight and threshold to be a leaf Tensor.")
    if any(np.shares_memory(a.data, b.data) for a, b in itertools.combinations(parameters, 2)):
        raise ValueError(f"nn.save would untie this network's tied parameters. {_USE_PICKLE}")
    return layers


def _check_is_like(plain: Module, part: Any) -> None:
    if type(part) is not type(plain):
        raise TypeError(
            f"nn.save holds nn.MLP and nn.Dense only: the code of {type(part).__name__} "
            f"would be lost. {_USE_PICKLE}"
        )
    if added := sorted(vars(part).keys() - vars(plain).keys() - {"_fitted_columns"}):
        raise ValueError(f"nn.save would lose the added attributes {added}. {_USE_PICKLE}")


def _describe(layer: Dense, custom: dict[str, Function]) -> dict[str, Any]:
    function, name = find_activation(layer.activation), layer.activation_name
    is_custom = ACTIVATIONS.get(name) is not function
    if isinstance(function, Module) and function.parameters():
        raise ValueError(f"nn.save would lose the parameters of activation {name}. {_USE_PICKLE}")
    if is_custom:
        name = next((key for key, given in custom.items() if given == function), name)
        if custom.setdefault(name, function) != function:
            raise ValueError(
                f"Two different activations are both called {name!r}. Tell them apart with "
                "nn.save(net, path, activations={'first': f, 'second': g})."
            )
    description: dict[str, Any] = {"inputs": layer.inputs, "units": layer.outputs}
    description |= {"activation": name, "custom": is_custom}
    for role in _PARAMETERS:
        parameter = getattr(layer, role)
        description[role] = {"name": parameter.name, "frozen": not parameter.requires_grad}
    return description


# What a file must satisfy. Nothing is allocated on the word of the description alone.


def _check_fields(what: str, record: Any, fields: Mapping[str, Any]) -> None:
    if not isinstance(record, dict) or record.keys() != fields.keys():
        raise ValueError(f"{what} must have exactly the fields {', '.join(fields)}")
    for field, kind in fields.items():
        value = record[field]
        if not isinstance(value, kind) or (kind is int and (isinstance(value, bool) or value < 1)):
            raise ValueError(f"{what} has an invalid {field}, {value!r:.40}")


def _check_architecture(architecture: Any) -> None:
    _check_fields("the architecture", architecture, {"type": str, "layers": list})
    kind, layers = architecture["type"], architecture["layers"]
    if not ((kind == "MLP" and layers) or (kind == "Dense" and len(layers) == 1)):
        raise ValueError(f"a {kind!r:.40} of {len(layers)} layer(s) is not a known network")
    for number, layer in enumerate(layers):
        _check_fields(f"layer {number}", layer, _LAYER_FIELDS)
        for role in _PARAMETERS:
            _check_fields(f"layer {number}'s {role}", layer[role], _PARAMETER_FIELDS)
        if not layer["custom"] and layer["activation"] not in ACTIVATIONS:
            raise ValueError(f"{layer['activation']!r:.40} is not a built-in activation")
        if number and layer["inputs"] != layers[number - 1]["units"]:
            raise ValueError(f"layer {number}'s inputs don't match the units of the layer before")


def _check_arrays(architecture: dict[str, Any], arrays: dict[str, Array]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for number, layer in enumerate(architecture["layers"]):
        shapes[f"layers.{number}.weight"] = (layer["inputs"], layer["units"])
        shapes[f"layers.{number}.threshold"] = (layer["units"],)
    if odd := sorted(shapes.keys() ^ arrays.keys()):
        fault = "missing" if odd[0] in shapes else "not in the architecture"
        raise ValueError(f"tensor {odd[0]!r:.60} is {fault}")
    for key, array in arrays.items():
        if array.shape != shapes[key]:
            raise ValueError(
                f"{key} has shape {array.shape}, but the architecture says {shapes[key]!r:.60}"
            )
        if array.dtype not in (np.float32, np.float64):
            raise ValueError(f"{key} is {array.dtype}, not float32 or float64")
        if not np.isfinite(array).all():
            raise ValueError(f"{key} holds NaN or infinity")


def _checksum(text: str, arrays: dict[str, Array]) -> str:
    checksum = zlib.crc32(text.encode())
    for key in sorted(arrays):
        checksum = zlib.crc32(arrays[key].data, checksum)
    return f"{checksum:08x}"


# From a file to a network.


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array], dict[str, Any]]:
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError("it is not an ordinary file")
    try:
        with open(path, "rb"), safetensors.safe_open(path, "np") as file:  # open's errors are clear
            metadata = file.metadata() or {}
            architecture = _architecture(metadata)
            keys = file.keys()
            for key in keys:
                if (dtype := file.get_slice(key).get_dtype()) not in ("F32", "F64"):
                    raise ValueError(f"tensor {key!r:.60} is {dtype}, not float32 or float64")
            arrays = {key: file.get_tensor(key) for key in keys}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated, or not a safetensors file ({error!s:.200})") from None
    _check_arrays(architecture, arrays)
    if metadata.get("checksum") != _checksum(metadata["architecture"], arrays):
        raise ValueError("it is damaged: its contents don't match its checksum")
    if "columns" not in metadata and "columns_checksum" not in metadata:
        return architecture, arrays, {}
    if metadata.get("columns_checksum") != _checksum(metadata.get("columns", ""), {}):
        raise ValueError("it is damaged: its columns don't match their checksum")
    return architecture, arrays, _parsed_columns(metadata.get("columns", ""))


def _parsed(what: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError(f"its {what} is missing, or is not valid JSON") from None


def _parsed_columns(text: str) -> dict[str, Any]:
    columns: dict[str, Any] = _parsed("record of columns", text)
    _check_fields("the record of columns", columns, _COLUMNS)
    if not all(isinstance(label, str) for labels in columns.values() for label in labels or ()):
        raise ValueError("a column's label is not text")
    return columns


def _architecture(metadata: dict[str, str]) -> Any:
    if metadata.get("format") != FORMAT:
        raise ValueError("it is a safetensors file, but not one that nn.save wrote")
    version = metadata.get("version", "")
    if version != str(VERSION):
        is_newer = version.isdecimal() and float(version) > VERSION
        raise ValueError(
            f"its format version is {version!r:.20}, but this tinygraph reads version {VERSION}"
            + ": upgrade tinygraph to read newer files" * is_newer
        )
    architecture = _parsed("architecture", metadata.get("architecture", ""))
    _check_architecture(architecture)
    return architecture


def _activation(layer: dict[str, Any], custom: Mapping[str, Function]) -> Activation:
    name: str = layer["activation"]
    if not layer["custom"]:
        return name
    if not callable(custom.get(name)):
        raise ValueError(
            f"it uses the custom activation {name!r:.60}, whose code a file doesn't hold. "
            f"Hand it back: nn.load(path, activations={{{name!r:.60}: function}})"
        )
    return custom[name]


def _build(
    architecture: dict[str, Any], arrays: dict[str, Array], custom: Mapping[str, Function]
) -> MLP | Dense:
    described = architecture["layers"]
    *hidden, output = (_activation(layer, custom) for layer in described)
    net = MLP([described[0]["inputs"], *(layer["units"] for layer in described)], hidden, output)
    for number, (layer, description) in enumerate(zip(net.layers, described)):
        for role in _PARAMETERS:
            name, frozen = description[role]["name"], description[role]["frozen"]
            setattr(layer, role, Tensor(arrays[f"layers.{number}.{role}"], not frozen, name))
    return net if architecture["type"] == "MLP" else net.layers[0]
