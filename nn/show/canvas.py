"""A Graphviz graph on which we place everything ourselves, in points, with y upwards."""

from __future__ import annotations

import html
import itertools
import re
from typing import TypeAlias

import numpy as np

from nn.data import Array
from tinygraph.show.drawing import blank_graph, natural_size

Point: TypeAlias = tuple[float, float]

NUMBER_SIZE = (44, 16)  # the room that a weight's number takes


class Canvas:
    def __init__(self, name: str) -> None:
        # The "nop2" layout takes the positions as they are given.
        self.graph = blank_graph(name, layout="nop2", outputorder="edgesfirst")
        self.graph.node_attr.update(shape="plain")
        self.graph.edge_attr.update(dir="none")
        self._numbers = itertools.count()

    def place(self, at: Point, label: str, name: str | None = None, **attributes: str) -> str:
        """Centre a node on a point, and return its name."""
        name = name or f"note{next(self._numbers)}"
        self.graph.node(name, f"<{label}>", pos=_written(at), **attributes)
        return name

    def line(self, tail: str, head: str, start: Point, end: Point, **attributes: str) -> None:
        spline = " ".join(map(_written, (start, start, end, end)))
        self.graph.edge(tail, head, pos=spline, **attributes)

    def arrow(self, start: Point, end: Point, colour: str) -> None:
        """A level arrow."""
        ends = [self.place(at, " ", style="invis") for at in (start, end)]
        neck = (end[0] - np.sign(end[0] - start[0]) * 10, end[1])
        spline = f"e,{_written(end)} " + " ".join(map(_written, (start, start, neck, neck)))
        self.graph.edge(*ends, pos=spline, dir="forward", color=colour, penwidth="1.3")


def label_size(label: str) -> tuple[float, float]:
    alone = blank_graph("label")
    alone.node("label", f"<{label}>", shape="plain")
    try:
        return natural_size(alone)
    except ImportError:  # with no Graphviz to measure it, allow ample room for each character
        rows = [html.unescape(re.sub("<[^>]*>", "", row)) for row in label.split("</tr>")]
        return 8 * max(map(len, rows)), 16 * sum(map(bool, rows))


def _written(point: Point) -> str:
    return f"{point[0]:.1f},{point[1]:.1f}"


def number_places(starts: Array, ends: Array) -> Array:
    """A point on each line for its label, clear of the other labels and, if it can be, lines."""
    along = np.linspace(0.14, 0.86, 73)
    spots = starts[:, None] + along[:, None] * (ends - starts)[:, None]  # line × spot × (x, y)
    width, height = NUMBER_SIZE

    # All the lines span the same x, so their heights at each spot can be compared directly.
    slopes = np.abs((ends - starts)[:, 1] / (ends - starts)[:, 0])
    apart = np.abs(spots[:, None, :, 1] - spots[None, :, :, 1])
    clearance = (apart - height / 2 - slopes[:, None] * width / 2) / np.hypot(1, slopes)[:, None]
    clearance[np.diag_indices(len(starts))] = np.inf
    merit = np.minimum(clearance.min(axis=1), 14) - 3 * np.abs(along - 0.5)

    places = np.full(starts.shape, np.inf)
    for _ in range(3):  # later rounds let the first lines make way for the last
        for line in np.argsort(merit.max(axis=1)):
            places[line] = np.inf
            distances = np.abs(spots[line][:, None] - places) / (width + 2, height + 2)
            collisions = (distances.max(axis=2) < 1).sum(axis=1)
            places[line] = spots[line, np.argmax(merit[line] - 1000 * collisions)]
    return places
