"""A finished picture: it shows in notebooks, and saves by extension."""

from __future__ import annotations

import base64
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import graphviz

from tinygraph.core.files import write_atomically
from tinygraph.show.markup import FONT
from tinygraph.show.palette import INK, PAPER

MAX_SIZE = 2000  # points a side
_FORMATS = {".svg": "svg", ".png": "png", ".pdf": "pdf", ".dot": "dot", ".gv": "dot"}
_MOST_DPI = 600
_DEBIAN_PACKAGES = "libglib2.0-0 libx11-6 libxext6 libxrender1 libexpat1 fontconfig"
_GRAPHVIZ_LOCK = threading.RLock()  # Graphviz keeps global state, and aborts if two threads mix it


class Drawing:
    """What `tg.draw` and `nn.draw` return. Changes to `.graph` show in whatever is made next.

    >>> drawing = tg.draw(tg.Tensor(1.0, requires_grad=True) * 2)
    >>> drawing.graph.attr(bgcolor="transparent")
    >>> "transparent" in drawing.source, drawing.svg().startswith("<svg")
    (True, True)
    """

    def __init__(self, graph: graphviz.Digraph) -> None:
        self.graph = graph

    @property
    def source(self) -> str:
        """The picture in the DOT language."""
        return str(self.graph.source)

    def svg(self) -> str:
        """The picture as an <svg> element."""
        document = self._rendered("svg").decode()
        return document[document.index("<svg") :]

    def save(self, path: str | os.PathLike[str], *, dpi: float = 144) -> Path:
        """Write a .svg, .png, .pdf or .dot file. If that fails, an earlier file stays whole."""
        path = Path(path)
        kind = _FORMATS.get(path.suffix.lower())
        if kind is None:
            raise ValueError(
                f"Can't tell a format from {path.name!r}: end it in .svg, .png, .pdf or .dot."
            )
        if not 1 <= dpi <= _MOST_DPI:
            raise ValueError(f"dpi must be between 1 and {_MOST_DPI}, not {dpi!r}.")
        write_atomically(path, self.source.encode() if kind == "dot" else self._rendered(kind, dpi))
        return path

    def _rendered(self, kind: str, dpi: float = 72) -> bytes:
        with _in_graphviz(self.source) as graph:
            if kind == "png":  # in a vector format, a dpi would only change the page's size
                graph.graph_attr["dpi"] = dpi
            return bytes(graph.draw(format=kind, prog=self.graph.engine))

    def _repr_svg_(self) -> str:
        return self.svg()

    def _repr_html_(self) -> str:
        """Notebooks prefer this form, in which a wide picture shrinks to fit the cell."""
        encoded = base64.b64encode(self.svg().encode()).decode()
        source = f"data:image/svg+xml;base64,{encoded}"
        return f'<img src="{source}" alt="A drawing" style="max-width:100%;height:auto">'

    def __repr__(self) -> str:
        return "<Drawing: show it in a notebook, or .save() it as .svg, .png, .pdf or .dot>"


def blank_graph(name: str, max_size: float = MAX_SIZE, **attributes: str) -> graphviz.Digraph:
    """An empty graph in the house style, which is scaled down if it outgrows `max_size`."""
    font = {"fontname": FONT, "fontcolor": INK}
    page = {"bgcolor": PAPER, "pad": "0.2", "size": f"{max_size / 72:.3f}"}
    return graphviz.Digraph(
        name, graph_attr={**font, **page, **attributes}, node_attr=font, edge_attr=font
    )


def natural_size(graph: graphviz.Digraph) -> tuple[float, float]:
    """The width and height in points that `graph` takes, before any scaling."""
    with _in_graphviz(graph.source) as laid_out:
        laid_out.layout(graph.engine)
        left, bottom, right, top = map(float, laid_out.graph_attr["bb"].split(","))
    return right - left, top - bottom


@contextmanager
def _in_graphviz(source: str) -> Iterator[Any]:
    """`source` read into Graphviz, which no other thread may use until the block ends."""
    with _GRAPHVIZ_LOCK:
        try:
            import pygraphviz  # only here, so that DOT source can be had without it
        except ImportError as error:
            raise ImportError(
                f"Graphviz could not be loaded ({error}). The pygraphviz package needs some system "
                f"libraries. On Debian or Ubuntu: apt-get install {_DEBIAN_PACKAGES}\n"
                "Without them, a drawing still has its .source, and can be saved as .dot."
            ) from error
        graph = pygraphviz.AGraph(string=source)
        try:
            yield graph
        finally:
            graph.close()  # now, since the garbage collector would do it without the lock
