"""Which boxes a picture shows, and which of them stand in for those that it leaves out."""

from __future__ import annotations

import itertools
from collections import Counter
from dataclasses import dataclass, field, replace

from tinygraph.show.graph.boxes import Boxes, has_box
from tinygraph.trace.program import Variable
from tinygraph.trace.repeats import Repeat, find_repeats

_MOST_OPERANDS = 5  # that are followed from one box, in a picture that is cut short
_MOST_PARAMETERS = 3  # that are kept there, however far from the result they are

REST = Variable.holding(0)  # the box that stands in for all that is cut off


@dataclass(frozen=True)
class Outline:
    whole: Boxes
    boxes: list[Variable]  # those shown; the result is last
    edges: list[tuple[Variable, Variable]]
    repeats: list[Repeat] = field(default_factory=list)  # those that are folded
    stand_ins: dict[Variable, Variable] = field(default_factory=dict)  # for each box not shown

    @classmethod
    def of(cls, whole: Boxes) -> Outline:
        uses = ((x, box) for box in whole.order if box.call for x in box.call.inputs if has_box(x))
        return cls(whole, whole.order, list(dict.fromkeys(uses)))

    def shown(self, box: Variable) -> Variable:
        return self.stand_ins.get(box, box)

    def tensor_counts(self) -> Counter[Variable]:
        """How many tensors each box stands for, its own included."""
        counts = Counter(box for box in self.boxes if box is not REST)
        counts.update(self.stand_ins.values())
        for call, size in self.whole.sizes.items():
            counts[self.shown(call.outputs[-1])] += size - len(call.outputs)
        return counts

    def _merged(self, stand_ins: dict[Variable, Variable]) -> Outline:
        moved = ((stand_ins.get(a, a), stand_ins.get(b, b)) for a, b in self.edges)
        earlier = {hidden: stand_ins.get(box, box) for hidden, box in self.stand_ins.items()}
        return replace(
            self,
            boxes=[box for box in self.boxes if box not in stand_ins],
            edges=list(dict.fromkeys(moved)),
            stand_ins=earlier | stand_ins,
        )

    def folded(self) -> Outline:
        """Each run of repeated steps rolled up into its last step."""
        outline = replace(self, repeats=find_repeats(self.whole.calls))
        for repeat in outline.repeats:
            outline = outline._merged(outline._twins(repeat))
        return outline

    def _twins(self, repeat: Repeat) -> dict[Variable, Variable]:
        """For each box of the earlier steps, the one in the same place in the last step."""
        calls = self.whole.calls
        twins: dict[Variable, Variable] = {}
        step = calls[repeat.last_step : repeat.end]
        # A leaf goes too if each step has its own. One that the last step uses must stay.
        staying = {self.shown(x) for call in step for x in call.inputs}
        for call, twin in zip(calls[repeat.start : repeat.last_step], itertools.cycle(step)):
            twins.update(pair for pair in zip(call.outputs, twin.outputs) if has_box(pair[0]))
            for mine, its in zip(call.inputs, twin.inputs):
                if mine.call or its.call or self.shown(mine) in staying:
                    continue
                if has_box(mine) and has_box(its):
                    twins.setdefault(self.shown(mine), self.shown(its))
        return twins

    def cut_to(self, count: int) -> Outline:
        """The `count` boxes nearest the result, a few that matter more, and one for the rest."""
        sources: dict[Variable, list[Variable]] = {}
        for source, box in self.edges:
            if source is not REST:
                sources.setdefault(box, []).append(source)
        nearest = [self.boxes[-1]]
        for box in nearest:  # the list grows as we walk it
            new = [x for x in sources.get(box, [])[:_MOST_OPERANDS] if x not in nearest]
            nearest += new[: count - len(nearest)]

        faulty = [self.shown(x) for x in (*self.boxes, *self.stand_ins) if x in self.whole.faults]
        parameters = [x for x in self.boxes if not x.call and x.is_tracked and x.name]
        kept = {*nearest, *faulty[:2], *parameters[:_MOST_PARAMETERS]} - {REST}
        if len(kept) == len(self.boxes):
            return self
        outline = self._merged({x: REST for x in self.boxes if x not in kept and x is not REST})
        # An arrow into the rest is clutter, unless it is all that ties a box to the picture.
        tied = {REST, *nearest}
        edges = [(a, b) for a, b in outline.edges if not (b is REST and a in tied)]
        return replace(outline, boxes=list(dict.fromkeys([REST, *outline.boxes])), edges=edges)
