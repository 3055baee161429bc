"""`tg.draw`: the computation graph, in as much detail as fits on the page."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tinygraph.core.context import Scope
from tinygraph.show.drawing import MAX_SIZE, Drawing, natural_size
from tinygraph.show.graph.flowchart import Flowchart
from tinygraph.show.graph.outline import Outline, modules_around
from tinygraph.tensor import Tensor
from tinygraph.trace.program import Call, Trace

Collapse = bool | str | Iterable[str] | None

_SIZES = (500, 10_000)  # the range of max_size
_POINTS_A_BOX = 20  # more boxes than max_size over this are not worth laying out
_SLIDE_WIDTH = 1300  # a wider picture is turned to run downwards, if that makes it smaller


def draw(
    tensor: Tensor,
    *,
    collapse: bool | str | Iterable[str] | None = None,
    direction: str | None = None,
    max_size: float = MAX_SIZE,
) -> Drawing:
    """The graph that `tensor` came from, with its values and, after `backward()`, its gradients.

    collapse: modules to draw as one box each, by class name. True is all, and False is none.
    direction: "LR" (left to right) or "TB" (top to bottom). Unless given, whichever fits better.
    max_size: the longest side, in points. To fit, repeated steps are folded, then modules are
        collapsed, and then what is farthest from the result is left out. The picture says which.

    >>> x = tg.Tensor(3.0, requires_grad=True, name="x")
    >>> y = np.sin(x) * x
    >>> y.backward()
    >>> "t₁ = sin(x)" in tg.draw(y).svg()
    True
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"tg.draw needs a Tensor, not {type(tensor).__name__}. For a network, use nn.draw(net) "
            "or tg.draw(net(x)); for a gradient, call tg.grad(f) on a Tensor that requires_grad."
        )
    if direction not in (None, "LR", "TB"):
        raise ValueError(f"direction must be 'LR' or 'TB', not {direction!r}.")
    if not _SIZES[0] <= max_size <= _SIZES[1]:
        raise ValueError(f"max_size must be from {_SIZES[0]} to {_SIZES[1]}, not {max_size!r}.")

    most = int(max_size / _POINTS_A_BOX)
    for outline in _ever_barer(Outline(Trace.of(tensor)), collapse, most):
        if len(outline.boxes) <= most and len(outline.edges) <= 2 * most:
            drawing, side = _laid_out(outline, direction, max_size)
            if side <= max_size:
                break
    return drawing  # if even the barest outline is too large, it is scaled down


def _ever_barer(outline: Outline, collapse: Collapse, most: int) -> Iterator[Outline]:
    """The outline as it is, and then again after each step that hides more of it."""
    for chosen in _to_collapse(outline.calls, collapse):
        if chosen:
            outline.collapse(chosen)
        yield outline
        outline.fold()
        if outline.repeats:
            yield outline
    count = min(most, len(outline.boxes))
    while count > 1:
        count = count * 3 // 4
        outline.cut_to(count)
        yield outline


def _to_collapse(calls: list[Call], collapse: Collapse) -> list[set[Scope]]:
    """The sets of module calls to try in turn. Unless told: none, and then the innermost."""
    paths = [modules_around(scope) for scope in {call.scope for call in calls}]
    modules = {module for path in paths for module in path}
    if collapse is None and modules:
        return [set(), modules.difference(*(path[:-1] for path in paths))]
    if collapse is None or isinstance(collapse, bool):
        return [modules if collapse else set()]
    wanted = {collapse} if isinstance(collapse, str) else set(collapse)
    present = {module.label for module in modules}
    if unknown := wanted - present:
        raise ValueError(
            f"collapse names {unknown.pop()!r}, but the modules in this graph are "
            f"{sorted(present)}."
        )
    return [{module for module in modules if module.label in wanted}]


def _laid_out(outline: Outline, direction: str | None, max_size: float) -> tuple[Drawing, float]:
    """The drawing in the better direction, and its longest side."""
    flowchart, tried = Flowchart(outline), []
    for each in [direction] if direction else ["LR", "TB"]:
        graph = flowchart.graph(each, max_size)
        try:
            side = max(natural_size(graph))
        except ImportError:  # with no Graphviz to measure it, the count of boxes alone decides
            side = 0
        tried.append((Drawing(graph), side))
        if side <= min(_SLIDE_WIDTH, max_size):
            break
    return min(tried, key=lambda pair: pair[1])
