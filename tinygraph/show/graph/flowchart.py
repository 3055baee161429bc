"""An outline written as a Graphviz graph: its cards, arrows, frames and legend."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field

import graphviz

from tinygraph.show import palette
from tinygraph.show.drawing import blank_graph
from tinygraph.show.graph import cards
from tinygraph.show.graph.boxes import Box, Frame
from tinygraph.show.graph.outline import Outline
from tinygraph.show.markup import cell, lines, shortened, swatch, table, text
from tinygraph.show.numerals import counted, subscript


@dataclass
class _Cluster:
    frame: Frame
    members: set[Box]
    children: list[_Cluster] = field(default_factory=list)


class Flowchart:
    def __init__(self, outline: Outline, direction: str) -> None:
        self.outline, self.direction = outline, direction
        self.position = {box: i for i, box in enumerate(outline.boxes)}
        self.counts = outline.tensor_counts()
        self.names = self._names()
        self.faults = {box: [box.fault] if box.fault else [] for box in outline.boxes}
        for hidden, box in outline.stand_ins.items():
            if hidden.fault:
                place = "" if box is outline.rest else ", in an earlier step"
                self.faults[box].append(hidden.fault + place)
        self.clusters = self._clusters()

    def _names(self) -> dict[Box, str]:
        """Tensors without a name are numbered: c for inputs, p for parameters, t for results."""
        boxes = [box for box in self.outline.boxes if box is not self.outline.rest]
        names = {box: shortened(box.tensor.name) for box in boxes if box.tensor.name}
        taken = set(names.values())
        numbers = {letter: itertools.count(1) for letter in "cpt"}
        for box in boxes:
            letter = "t" if box.operands else "p" if box.tensor.requires_grad else "c"
            while box not in names:
                if (name := letter + subscript(next(numbers[letter]))) not in taken:
                    names[box] = name
        return names

    def _operand_name(self, box: Box) -> str:
        shown = self.outline.shown(box)
        if shown is self.outline.rest:
            return shortened(box.tensor.name or "…")
        return self.names[shown] + "′" * (shown is not box)

    def _kind(self, box: Box) -> str:
        if not box.operands:
            return "parameter" if box.tensor.requires_grad else "input"
        return "result" if box is self.outline.boxes[-1] else "operation"

    def _clusters(self) -> list[_Cluster]:
        """The frames as a tree. Frames must nest, so a call that straddles a step is left out."""
        results = [box for box in self.outline.boxes if box.operands]
        serials = {box.tensor.serial for box in results}
        found = [
            _Cluster(frame, {b for b in results if frame.after < b.tensor.serial <= frame.last})
            for frame in self.outline.frames
            if frame.last in serials or frame.repeats > 1
        ]
        steps = [cluster.members for cluster in found if cluster.frame.repeats > 1]
        nested = [
            cluster
            for cluster in found
            if cluster.members
            and all(cluster.members & step in (set(), step, cluster.members) for step in steps)
        ]
        # Where they hold the same boxes, a call that began in an earlier step contains the step.
        nested.sort(key=lambda c: (-len(c.members), not self._spans_steps(c), -c.frame.repeats))
        self._add_varying_leaves(nested)
        top: list[_Cluster] = []
        for cluster in nested:
            siblings = top
            while parent := next((c for c in siblings if cluster.members <= c.members), None):
                siblings = parent.children
            siblings.append(cluster)
        return top

    def _add_varying_leaves(self, clusters: list[_Cluster]) -> None:
        """A leaf that differs from step to step belongs with the boxes that use it."""
        for leaf in self.outline.boxes:
            if not leaf.operands and leaf is not self.outline.rest and self.counts[leaf] > 1:
                users = {box for source, box in self.outline.edges if source is leaf}
                for cluster in clusters:
                    if users <= cluster.members:
                        cluster.members.add(leaf)

    def _spans_steps(self, cluster: _Cluster) -> bool:
        hidden = (box for box, shown in self.outline.stand_ins.items() if shown in cluster.members)
        return any(cluster.frame.after < box.tensor.serial <= cluster.frame.last for box in hidden)

    def graph(self, max_size: float) -> graphviz.Digraph:
        graph = blank_graph(
            "computation", max_size, rankdir=self.direction, nodesep="0.25", ranksep="0.36",
            newrank="true", labelloc="b", label=f"<{self._legend()}>",
        )  # fmt: skip
        graph.node_attr.update(shape="plain")
        graph.edge_attr.update(color=palette.MUTED, arrowsize="0.7")
        self._fill(graph, set(self.outline.boxes), self.clusters, itertools.count())
        for source, box in self.outline.edges:
            graph.edge(self._id(source), self._id(box), **self._edge_style(source, box))
        return graph

    def _id(self, box: Box) -> str:
        return f"n{self.position[box]}"

    def _edge_style(self, source: Box, box: Box) -> dict[str, str]:
        if self.outline.rest in (source, box):
            return {"style": "dotted", "penwidth": "1.3"}
        if source.operands and self.position[source] >= self.position[box]:
            return {"style": "dashed", "color": palette.BLUE, "constraint": "false"}
        return {"weight": "4"} if source.operands else {}  # keeps the main line straight

    def _fill(
        self,
        graph: graphviz.Digraph,
        members: set[Box],
        clusters: list[_Cluster],
        numbers: itertools.count[int],
    ) -> None:
        for box in sorted(
            members.difference(*(c.members for c in clusters)), key=self.position.__getitem__
        ):
            graph.node(self._id(box), f"<{self._label(box)}>")
        for cluster in clusters:
            with graph.subgraph(name=f"cluster_{next(numbers)}") as inner:
                # The label keeps to the corner where arrows are least likely to come in.
                inner.attr(labeljust="r" if self.direction == "LR" else "l")
                inner.attr(labelloc="t", margin="10", **_frame_style(cluster.frame))
                self._fill(inner, cluster.members, cluster.children, numbers)

    def _label(self, box: Box) -> str:
        faults = list(dict.fromkeys(self.faults[box]))
        if box is self.outline.rest:
            words = [text(f"⋯ {counted(self.counts[box], 'more tensor')}", 13, bold=True)]
            words += [text("not shown", 11, palette.MUTED)]
            words += [text(fault, 11, palette.VERMILION, bold=True) for fault in faults]
            return table([[cell(lines(words))]], border=1, style="dashed", cellpadding=8)
        title, remarks = self.names[box], []
        if box.operands:
            title += f" = {cards.formula(box, self._operand_name)}"
        elif self.counts[box] > 1:
            remarks.append(f"one of {self.counts[box]:,}")
        return cards.card(box, title, self._kind(box), remarks, faults)

    def _legend(self) -> str:
        outline = self.outline
        kinds = {self._kind(box) for box in outline.boxes if box is not outline.rest}
        keys = []
        for kind, colour in cards.KINDS.items():
            if kind in kinds:
                keys.append(swatch(14, 12, cards.fill(kind), border=1, color=colour))
                keys.append(cell(text(f"{kind}   ", 11, palette.MUTED), align="left"))
        notes = []
        if any(frame.repeats > 1 for frame in outline.frames):
            notes.append("× n: a step that runs n times, drawn once with its last values.")
            notes.append("′ marks a tensor of another step. Dashed arrows lead to a later step.")
        if any(box.module for box in outline.boxes):
            notes.append("A box that counts its operations is a whole module call, collapsed.")
        if outline.rest:
            total = self.counts.total()
            notes.append(
                f"Truncated: {self.counts[outline.rest]:,} of {total:,} tensors are left out."
            )
        if not outline.boxes[-1].tensor.requires_grad:
            notes.append("This tensor is not tracked, so no graph was kept.")
        key = table([keys], cellpadding=2)
        return lines([text(" ", 6), key, *(text(note, 11, palette.MUTED) for note in notes)])


def _frame_style(frame: Frame) -> dict[str, str]:
    if frame.repeats > 1:
        label = text(f"× {frame.repeats}", 16, palette.BLUE, bold=True)
        return {"label": f"<{label}>", "style": "rounded,dashed", "color": palette.BLUE}
    label = text(shortened(frame.label), 12, palette.MUTED, bold=True)
    return {"label": f"<{label}>", "style": "rounded", "color": palette.FAINT}
