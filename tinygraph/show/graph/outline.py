"""Which boxes a picture shows, and which of them stand in for those that it leaves out."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

from tinygraph.show.graph.boxes import Box, Frame
from tinygraph.show.graph.repeats import Loop, find_loops
from tinygraph.tensor import Tensor

_MOST_OPERANDS = 5  # that are followed from one box, in a picture that is cut short
_MOST_PARAMETERS = 3  # that are kept there, however far from the result they are


@dataclass(frozen=True)
class Outline:
    boxes: list[Box]  # those shown; the result is last
    edges: list[tuple[Box, Box]]
    frames: list[Frame]
    stand_ins: dict[Box, Box] = field(default_factory=dict)  # for each box that is not shown
    rest: Box | None = None  # stands in for all that is cut off

    @classmethod
    def of(cls, boxes: list[Box], frames: list[Frame]) -> Outline:
        edges = dict.fromkeys((source, box) for box in boxes for source in box.sources)
        return cls(boxes, list(edges), frames)

    def shown(self, box: Box) -> Box:
        return self.stand_ins.get(box, box)

    def tensor_counts(self) -> Counter[Box]:
        """How many tensors each box stands for, its own included."""
        counts = Counter({box: box.size for box in self.boxes})
        for hidden, box in self.stand_ins.items():
            counts[box] += hidden.size
        return counts

    def _merged(self, stand_ins: dict[Box, Box]) -> Outline:
        moved = ((stand_ins.get(a, a), stand_ins.get(b, b)) for a, b in self.edges)
        earlier = {hidden: stand_ins.get(box, box) for hidden, box in self.stand_ins.items()}
        return replace(
            self,
            boxes=[box for box in self.boxes if box not in stand_ins],
            edges=list(dict.fromkeys(moved)),
            stand_ins=earlier | stand_ins,
        )

    def folded(self) -> Outline:
        """Each loop rolled up into its last step."""
        outline = self
        results = [box for box in self.boxes if box.operands]
        for loop in find_loops(results):
            step = results[loop.last_step : loop.end]
            frame = Frame("", step[0].tensor.serial - 1, step[-1].tensor.serial, loop.repeats)
            outline = outline._merged(outline._twins(results, loop))
            outline = replace(outline, frames=[*outline.frames, frame])
        return outline

    def _twins(self, results: list[Box], loop: Loop) -> dict[Box, Box]:
        """For each box of the earlier steps, the one in the same place in the last step."""
        twins = {
            results[i]: results[loop.last_step + (i - loop.start) % loop.period]
            for i in range(loop.start, loop.last_step)
        }
        # A leaf goes too if each step has its own. One that the last step uses must stay.
        staying = {self.shown(x) for box in results[loop.last_step : loop.end] for x in box.sources}
        for box, twin in list(twins.items()):
            for mine, its in zip(box.operands, twin.operands):
                if isinstance(mine, Box) and isinstance(its, Box):
                    mine, its = self.shown(mine), self.shown(its)
                    if not (mine.operands or its.operands or mine in staying):
                        twins.setdefault(mine, its)
        return twins

    def cut_to(self, count: int) -> Outline:
        """The `count` boxes nearest the result, a few that matter more, and one for the rest."""
        sources: dict[Box, list[Box]] = {}
        for source, box in self.edges:
            if source is not self.rest:
                sources.setdefault(box, []).append(source)
        nearest = [self.boxes[-1]]
        for box in nearest:  # the list grows as we walk it
            new = [
                source for source in sources.get(box, [])[:_MOST_OPERANDS] if source not in nearest
            ]
            nearest += new[: count - len(nearest)]

        faulty = [self.shown(box) for box in (*self.boxes, *self.stand_ins) if box.fault]
        leaves = (box for box in self.boxes if not box.operands)
        parameters = [box for box in leaves if box.tensor.requires_grad and box.tensor.name]
        kept = {*nearest, *faulty[:2], *parameters[:_MOST_PARAMETERS]} - {self.rest}
        if len(kept) == len(self.boxes):
            return self
        rest = Box(Tensor(0.0), size=0)
        outline = self._merged({box: rest for box in self.boxes if box not in kept})
        # An arrow into the rest is clutter, unless it is all that ties a box to the picture.
        tied = {rest, *nearest}
        edges = [(a, b) for a, b in outline.edges if not (b is rest and a in tied)]
        return replace(outline, boxes=[rest, *outline.boxes], edges=edges, rest=rest)
