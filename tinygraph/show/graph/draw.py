"""`tg.draw`: the computation graph, in as much detail as fits on the page."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from tinygraph.show.as_computed import as_computed
from tinygraph.show.drawing import MAX_SIZE, Drawing, natural_size
from tinygraph.show.graph.boxes import Frame, Graph
from tinygraph.show.graph.flowchart import Flowchart
from tinygraph.show.graph.outline import Outline
from tinygraph.tensor import Tensor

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
    for outline in _outlines(Graph(as_computed(tensor)), collapse, most):
        if len(outline.boxes) <= most and len(outline.edges) <= 2 * most:
            drawing, side = _laid_out(outline, direction, max_size)
            if side <= max_size:
                break
    return drawing  # if even the barest outline is too large, it is scaled down


def _outlines(
    graph: Graph, collapse: bool | str | Iterable[str] | None, most: int
) -> Iterator[Outline]:
    """Ways to show the graph, from the fullest to the barest."""
    choices = [_chosen_calls(graph, collapse)]
    if collapse is None and graph.calls:
        choices.append(graph.innermost_calls().__contains__)
    for is_collapsed in choices:
        whole = Outline.of(*graph.boxes(is_collapsed))
        yield whole
        outline = whole.folded()
        if outline is not whole:
            yield outline
    count = min(most, len(outline.boxes))
    while count > 1:
        count = count * 3 // 4
        outline = outline.cut_to(count)
        yield outline


def _chosen_calls(
    graph: Graph, collapse: bool | str | Iterable[str] | None
) -> Callable[[Frame], bool]:
    if collapse is None or isinstance(collapse, bool):
        return lambda call: bool(collapse)
    wanted = {collapse} if isinstance(collapse, str) else set(collapse)
    present = {call.label for call in graph.calls}
    if unknown := wanted - present:
        raise ValueError(
            f"collapse names {unknown.pop()!r}, but the modules in this graph are "
            f"{sorted(present)}."
        )
    return lambda call: call.label in wanted


def _laid_out(outline: Outline, direction: str | None, max_size: float) -> tuple[Drawing, float]:
    """The drawing in the better direction, and its longest side."""
    tried = []
    for each in [direction] if direction else ["LR", "TB"]:
        graph = Flowchart(outline, each).graph(max_size)
        try:
            side = max(natural_size(graph))
        except ImportError:  # with no Graphviz to measure it, the count of boxes alone decides
            side = 0
        tried.append((Drawing(graph), side))
        if side <= min(_SLIDE_WIDTH, max_size):
            break
    return min(tried, key=lambda pair: pair[1])
