"""The borders around groups of boxes: one for each module call, and one for each folded step."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tinygraph.core.context import Scope
from tinygraph.show.graph.boxes import modules
from tinygraph.show.graph.outline import REST, Outline
from tinygraph.trace.program import Variable


@dataclass
class Cluster:
    members: set[Variable]
    module: Scope | None = None
    repeats: int = 1
    children: list[Cluster] = field(default_factory=list)


def clusters_of(outline: Outline) -> list[Cluster]:
    """The outermost clusters. They must nest, so a call that straddles a step is left out."""
    shown, steps = set(outline.boxes), []
    for repeat in outline.repeats:
        calls = outline.whole.calls[repeat.last_step : repeat.end]
        if members := shown.intersection(y for call in calls for y in call.outputs):
            steps.append(Cluster(members, repeats=repeat.times))
    inside: dict[Scope, set[Variable]] = defaultdict(set)
    for box in reversed(outline.boxes):
        for module in modules(box.call.scope) if box.call else ():
            inside[module].add(box)
    clusters = [
        Cluster(members, module)
        for module, members in inside.items()
        if all(members & step.members in (set(), step.members, members) for step in steps)
    ]

    # Where they hold the same boxes, a call that began in an earlier step contains the step.
    folded = {x.call.scope for x, box in outline.stand_ins.items() if x.call and box is not REST}
    began_earlier = {module for scope in folded for module in modules(scope)}
    clusters += steps
    clusters.sort(key=lambda c: (-len(c.members), c.module not in began_earlier, -c.repeats))

    # A leaf that differs from step to step belongs with the boxes that use it.
    for leaf in {x for x in outline.stand_ins.values() if not x.call and x is not REST}:
        users = {box for source, box in outline.edges if source is leaf}
        for cluster in clusters:
            if users <= cluster.members:
                cluster.members.add(leaf)

    top: list[Cluster] = []
    for cluster in clusters:
        siblings = top
        while parent := next((c for c in siblings if cluster.members <= c.members), None):
            siblings = parent.children
        siblings.append(cluster)
    return top
