"""Reading a drawing back from its SVG, as a viewer would get it."""

import itertools
from xml.etree import ElementTree

import pygraphviz

SVG = "{http://www.w3.org/2000/svg}"
AWKWARD_NAMES = [
    "<lambda>",
    'a<b>&"c"',
    "fc:w",
    "{x|y}",
    "back\\",
    "two\\nlines",
    "\\N\\G\\l",
    "</svg><script>",
    "&amp; &#65;",
    "]]> --> '",
    "αβγ",
    "权重",
]


class Picture:
    def __init__(self, drawing):
        self.root = ElementTree.fromstring(drawing.svg())
        self.graph = pygraphviz.AGraph(string=drawing.source)
        self.engine = drawing.graph.engine
        self.size = [float(self.root.get(side).removesuffix("pt")) for side in ("width", "height")]
        self.texts = _texts(self.root)
        self.nodes = self._groups("node")
        self.frames = sorted(texts[0] for texts in self._groups("cluster").values())
        self.tags = [element.tag for element in self.root.iter()]

    def _groups(self, kind):
        groups = (g for g in self.root.iter(f"{SVG}g") if g.get("class") == kind)
        return {group.find(f"{SVG}title").text: _texts(group) for group in groups}

    def says(self, words):
        return any(words in text for text in self.texts)

    def overlaps(self):
        """The pairs of visible nodes whose rectangles overlap by more than a point."""
        self.graph.layout(self.engine)
        rectangles = {
            str(node): (
                *map(float, node.attr["pos"].split(",")),
                72 * float(node.attr["width"]),
                72 * float(node.attr["height"]),
            )
            for node in self.graph.nodes()
            if node.attr["style"] != "invis"
        }
        return [
            (self.nodes[a], self.nodes[b])
            for (a, p), (b, q) in itertools.combinations(rectangles.items(), 2)
            if all(abs(p[i] - q[i]) < (p[i + 2] + q[i + 2]) / 2 - 1 for i in (0, 1))
        ]


def _texts(element):
    return [text.text.strip() for text in element.iter(f"{SVG}text")]


def value(written):
    """The number at the end of a label."""
    return float(written.split()[-1].replace("−", "-"))
