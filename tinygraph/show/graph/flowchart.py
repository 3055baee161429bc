"""An outline written as a Graphviz graph: its cards, arrows, clusters and legend."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import NamedTuple

import graphviz

from tinygraph.core.context import Scope
from tinygraph.show import palette
from tinygraph.show.drawing import blank_graph
from tinygraph.show.graph import cards
from tinygraph.show.graph.outline import REST, Outline, modules_around
from tinygraph.show.markup import cell, lines, shortened, swatch, table, text
from tinygraph.show.numerals import counted, subscript
from tinygraph.trace.names import names_of
from tinygraph.trace.program import Variable


class Flowchart:
    def __init__(self, outline: Outline) -> None:
        self.outline, self.counts = outline, outline.tensor_counts()
        self.position = {box: i for i, box in enumerate(outline.boxes)}
        self.names = {
            box: shortened(stem) + (subscript(number) if number else "")
            for box, (stem, number) in names_of([x for x in outline.boxes if x is not REST]).items()
        }
        self.faults: dict[Variable, dict[str, None]] = {box: {} for box in outline.boxes}
        for origin, fault in outline.faults.items():
            box = outline.shown(origin)
            place = "" if box in (origin, REST) else ", in an earlier step"
            self.faults[box][fault + place] = None
        self.clusters = _clusters(outline)

    def _operand_name(self, box: Variable) -> str:
        shown = self.outline.shown(box)
        if shown is REST:
            return shortened(box.name or "…")
        return self.names[shown] + "′" * (shown is not box)

    def _role(self, box: Variable) -> str:
        if not box.call:
            return "parameter" if box.is_tracked else "input"
        return "result" if box is self.outline.boxes[-1] else "operation"

    def graph(self, direction: str, max_size: float) -> graphviz.Digraph:
        graph = blank_graph(
            "computation", max_size, rankdir=direction, nodesep="0.25", ranksep="0.36",
            newrank="true", labelloc="b", label=f"<{self._legend()}>",
        )  # fmt: skip
        graph.node_attr.update(shape="plain")
        graph.edge_attr.update(color=palette.MUTED, arrowsize="0.7")
        numbers = itertools.count()

        def fill(graph: graphviz.Digraph, members: set[Variable], clusters: list[Cluster]) -> None:
            own = members.difference(*(cluster.members for cluster in clusters))
            for box in sorted(own, key=self.position.__getitem__):
                graph.node(self._id(box), f"<{self._label(box)}>")
            while clusters:
                cluster, *others = clusters
                nested = [each for each in others if each.members <= cluster.members]
                clusters = [each for each in others if each not in nested]
                with graph.subgraph(name=f"cluster_{next(numbers)}") as inner:
                    # The label keeps to the corner where arrows are least likely to come in.
                    inner.attr(labeljust="r" if direction == "LR" else "l")
                    inner.attr(labelloc="t", margin="10", **_style(cluster))
                    fill(inner, cluster.members, nested)

        fill(graph, set(self.outline.boxes), self.clusters)
        for source, box in self.outline.edges:
            graph.edge(self._id(source), self._id(box), **self._edge_style(source, box))
        return graph

    def _id(self, box: Variable) -> str:
        return f"n{self.position[box]}"

    def _edge_style(self, source: Variable, box: Variable) -> dict[str, str]:
        if REST in (source, box):
            return {"style": "dotted", "penwidth": "1.3"}
        if source.call and self.position[source] >= self.position[box]:
            return {"style": "dashed", "color": palette.BLUE, "constraint": "false"}
        return {"weight": "4"} if source.call else {}  # keeps the main line straight

    def _label(self, box: Variable) -> str:
        faults = list(self.faults[box])
        if box is REST:
            words = [text(f"⋯ {counted(self.counts[box], 'more tensor')}", 13, bold=True)]
            words += [text("not shown", 11, palette.MUTED)]
            words += [text(fault, 11, palette.VERMILION, bold=True) for fault in faults]
            return table([[cell(lines(words))]], border=1, style="dashed", cellpadding=8)
        title, size = self.names[box], None
        if box.call:
            size = self.outline.sizes.get(box.call)
            title += " = part of " if box in self.outline.parts else " = "
            title += cards.formula(box, box.call, self._operand_name)
        return cards.card(box, title, self._role(box), size, self.counts[box], faults)

    def _legend(self) -> str:
        outline = self.outline
        roles = {self._role(box) for box in outline.boxes if box is not REST}
        keys = []
        for role, colour in cards.ROLES.items():
            if role in roles:
                keys.append(swatch(14, 12, cards.fill(role), border=1, color=colour))
                keys.append(cell(text(f"{role}   ", 11, palette.MUTED), align="left"))
        notes = []
        if outline.repeats:
            notes.append("× n: a step that runs n times, drawn once with its last values.")
            notes.append("′ marks a tensor of another step. Dashed arrows lead to a later step.")
        if any(box.call in outline.sizes for box in outline.boxes):
            notes.append("A box that counts its operations is a whole module call, collapsed.")
        if REST in self.position:
            total = self.counts.total()
            notes.append(f"Truncated: {self.counts[REST]:,} of {total:,} tensors are left out.")
        if not outline.boxes[-1].is_tracked:
            notes.append("This tensor is not tracked, so no graph was kept.")
        key = table([keys], cellpadding=2)
        return lines([text(" ", 6), key, *(text(note, 11, palette.MUTED) for note in notes)])


def _style(cluster: Cluster) -> dict[str, str]:
    if cluster.module is None:
        label = text(f"× {cluster.repeats}", 16, palette.BLUE, bold=True)
        return {"label": f"<{label}>", "style": "rounded,dashed", "color": palette.BLUE}
    label = text(shortened(cluster.module.label), 12, palette.MUTED, bold=True)
    return {"label": f"<{label}>", "style": "rounded", "color": palette.FAINT}


class Cluster(NamedTuple):
    """A frame around the boxes of a module call, or of a folded step."""

    members: set[Variable]
    module: Scope | None = None
    repeats: int = 1


def _clusters(outline: Outline) -> list[Cluster]:
    """The clusters, outer ones first. They must nest, so a call across two steps is left out."""
    shown, steps = set(outline.boxes), []
    for repeat in outline.repeats:
        calls = outline.calls[repeat.last_step : repeat.end]
        if members := shown.intersection(y for call in calls for y in call.outputs):
            steps.append(Cluster(members, repeats=repeat.times))
    inside: dict[Scope, set[Variable]] = defaultdict(set)
    for box in reversed(outline.boxes):
        for module in modules_around(box.call.scope) if box.call else ():
            inside[module].add(box)
    clusters = [
        Cluster(members, module)
        for module, members in inside.items()
        if all(members & step.members in (set(), step.members, members) for step in steps)
    ]

    # Where they hold the same boxes, a call that began in an earlier step contains the step.
    folded = {x.call.scope for x, box in outline.stand_ins.items() if x.call and box is not REST}
    began_earlier = {module for scope in folded for module in modules_around(scope)}
    clusters += steps
    clusters.sort(key=lambda c: (-len(c.members), c.module not in began_earlier, -c.repeats))

    # A leaf that differs from step to step belongs with the boxes that use it.
    for leaf in {x for x in outline.stand_ins.values() if not x.call and x is not REST}:
        users = {box for source, box in outline.edges if source is leaf}
        for cluster in clusters:
            if users <= cluster.members:
                cluster.members.add(leaf)
    return clusters
