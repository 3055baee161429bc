"""The function that a network of one or two inputs computes, on a grid around the data."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from nn.data import Array, Examples
from nn.layers import MLP

_POINTS_ALONG = {1: 120, 2: 40}  # by the number of inputs
_MOST_OUTPUTS = 8
_MOST_DOTS = 300


class FittedFunction:
    """A curve for one input. For two, a decision boundary, or the first output as a shade."""

    def __init__(self, net: MLP, examples: Examples) -> None:
        inputs, outputs = net.sizes[0], net.sizes[-1]
        self.examples, self.side = examples, _POINTS_ALONG[inputs]
        self.ranges = [_padded(column, 0.12) for column in examples.x.T]
        axes = np.meshgrid(*(np.linspace(*ends, self.side) for ends in self.ranges))
        self.grid = np.stack([axis.ravel() for axis in axes], axis=1)
        are_labels = bool(np.isin(examples.y, (0, 1)).all())
        are_exclusive = outputs <= _MOST_OUTPUTS and (examples.y.sum(axis=1) == 1).all()
        if inputs == 1:
            self.kind, self.outputs = "curve", min(outputs, _MOST_OUTPUTS)
        elif are_labels and (outputs == 1 or are_exclusive):
            self.kind, self.outputs = "boundary", outputs
        else:
            self.kind, self.outputs = "surface", 1

    @staticmethod
    def suits(net: MLP) -> bool:
        return net.inputs in _POINTS_ALONG

    @property
    def size(self) -> int:
        """The bytes that one snapshot takes."""
        return len(self.grid) * self.outputs * 4 // 3

    def snapshot(self, net: MLP) -> dict[str, Any]:
        """The outputs, at a byte each between `low` and `high`."""
        outputs = MLP.predict(net, self.grid)  # a subclass's own predict may give labels, say
        values = np.nan_to_num(outputs[:, : self.outputs].T, posinf=0, neginf=0)
        low, high = float(values.min()), float(values.max())
        levels = np.rint(255 * (values - low) / (high - low or 1)).astype(np.uint8)
        return {"low": low, "high": high, "levels": base64.b64encode(levels.tobytes()).decode()}

    def description(self, names: list[str], marked: Array) -> dict[str, Any]:
        """What all snapshots share. `marked` has the inputs and targets of the worked examples."""
        rows = np.linspace(0, len(self.examples) - 1, min(len(self.examples), _MOST_DOTS))
        dots = np.hstack([self.examples.x, self.examples.y[:, : self.outputs]])[rows.astype(int)]
        return {
            "kind": self.kind,
            "side": self.side,
            "outputs": self.outputs,
            "names": names,
            "ranges": self.ranges,
            "targetRange": _padded(self.examples.y[:, : self.outputs], 0.1),
            "dots": [[for_json(x) for x in dot] for dot in dots],
            "marked": [[for_json(x) for x in dot] for dot in marked],
        }


def for_json(value: float) -> float | None:
    """A number as JSON can hold it."""
    return float(f"{value:.7g}") if np.isfinite(value) else None


def _padded(values: Array, margin: float) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
    pad = margin * (high - low) or max(1.0, abs(low))
    return low - pad, high + pad
