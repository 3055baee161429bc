"""`tg.explain`: the chain rule for any graph, from its own closures run on symbols."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from tinygraph.backward import ancestors, backpropagate, sweep
from tinygraph.core.operand import Value
from tinygraph.core.overflow import has_overflowed
from tinygraph.show.as_computed import as_computed
from tinygraph.show.math import typeset as t
from tinygraph.show.math.arrays import (
    ArrayPrinter,
    ArraySymbolic,
    array,
    hidden_counts,
    is_shown_whole,
)
from tinygraph.show.math.document import WIDTH, Derivation, Equation, Item, Section, Sentence
from tinygraph.show.math.expressions import Expr
from tinygraph.show.math.typeset import Binding, Math
from tinygraph.show.math.value import symbolic_closures
from tinygraph.tensor import Tensor, unwrap

MOST_NODES = 20_000
_UPSTREAM, _OUTPUT = sympy.symbols("upstream output")
_LEGEND = {
    " @ ": "@ is the matrix product",
    "⊙": "⊙ multiplies element by element",
    "⊗": "⊗ is the outer product of two vectors",
    "Σ_(ax": "Σ sums over the axes named, such as those that were broadcast",
    "scatter(": "scatter adds values into an array of zeros",
    "_vjp": "f_vjp(g, x) is what the closure of f returns",
    "σ(": "σ is the sigmoid",
}


def explain(tensor: Tensor, seed: Value = None) -> Derivation:
    """The forward steps that made `tensor`, then the chain rule back through each of them.

    The result prints as text, shows typeset in a notebook, and has `.latex()`. An array's
    gradient starts from `seed`, or from ones, which explains its sum. No `.grad` is changed.

    >>> x = tg.Tensor(2.0, requires_grad=True, name="x")
    >>> tg.explain(x * np.sin(x))
    Forward
    ...
      t₁ = sin(x) = sin(2) = 0.9093
      L = x · t₁ = 2 × 0.9093 = 1.819
    ...
      ∂L/∂x = ∂L/∂L · t₁ + ∂L/∂t₁ · ∂t₁/∂x
            = ∂L/∂L · t₁ + ∂L/∂t₁ · cos(x)
            = 1 × 0.9093 + 2 × (−0.4161)
            = 0.9093 + (−0.8323)
            = 0.077
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(
            f"explain needs a Tensor, such as a loss, not {type(tensor).__name__}. "
            "For a network, use nn.explain(net, x, y)."
        )
    if not tensor.requires_grad:
        raise ValueError(
            "This Tensor does not depend on any Tensor with requires_grad=True (or it was made "
            "under no_grad), so there is no gradient to explain."
        )
    tensor = as_computed(tensor)
    start = np.ones(tensor.shape) if seed is None else np.asarray(seed)
    if start.shape != tensor.shape:
        raise ValueError(f"The seed has shape {start.shape}, but the result has {tensor.shape}.")
    nodes = ancestors(tensor)
    if len(nodes) > MOST_NODES:
        raise ValueError(
            f"The graph has {len(nodes):,} nodes, and explain takes at most {MOST_NODES:,}. "
            "Explain one step of the loop, or write it with arrays: an array is one node."
        )
    graph = _Graph(nodes, start.astype(tensor.dtype))
    return Derivation([Section("Forward", graph.forward()), Section("Backward", graph.backward())])


@dataclass(frozen=True)
class _Share:
    """What one consumer adds to a node's gradient, from the most general form to the value."""

    chain: Math | None  # upstream gradient × local derivative, where both are numbers
    formula: Math
    in_numbers: Math
    value: Math


class _Graph:
    def __init__(self, nodes: list[Tensor], seed: Value) -> None:
        self.nodes, self.names = nodes, _names(nodes)
        self.gradients = backpropagate(nodes, seed)
        root = nodes[-1]
        self.result = self.names[id(root)] if root.ndim == 0 else t.name("L")

    def gradient_name(self, node: Tensor) -> Math:
        return t.derivative(self.result, self.names[id(node)])

    def _on_symbols(self, node: Tensor) -> tuple[list[Value], ArrayPrinter]:
        """The node's inputs as symbols, and a printer that knows those and the node's own."""
        names = {_UPSTREAM: self.gradient_name(node)}
        values = {_UPSTREAM: self.gradients[node], _OUTPUT: node.current}
        symbols: dict[int, Value] = {}
        for x in node.inputs:
            if id(x) in self.names and id(x) not in symbols:
                symbol = sympy.Symbol(f"input{len(symbols)}")
                names[symbol], values[symbol] = self.names[id(x)], unwrap(x)
                symbols[id(x)] = ArraySymbolic(symbol, unwrap(x))
        names[_OUTPUT] = self.names[id(node)]
        return [symbols.get(id(x), unwrap(x)) for x in node.inputs], ArrayPrinter(names, values)

    def forward(self) -> list[Item]:
        inputs = (x for node in self.nodes for x in (*node.inputs, node))
        given = {id(x): x for x in inputs if id(x) in self.names and not getattr(x, "inputs", ())}
        steps = [self._forward_step(node) for node in self.nodes if node.inputs]
        values = [
            Equation(self.names[key], array(unwrap(x)), remark=_remark(unwrap(x)))
            for key, x in given.items()
        ]
        return [*values, *steps]

    def _forward_step(self, node: Any) -> Equation:
        inputs, printer = self._on_symbols(node)
        output = ArraySymbolic(_OUTPUT, node.current)
        head = output.head(node.op, inputs, node.options or {}, node.current)
        call = head(*map(output.expr_of, inputs))
        sides = [printer(call)]
        if all(np.ndim(x) == 0 for x in inputs):
            sides.append(printer.with_numbers()(call))
        return Equation(
            self.names[id(node)], *sides, array(node.current), remark=_remark(node.current)
        )

    def backward(self) -> list[Item]:
        root = self.nodes[-1]
        shares: dict[int, list[_Share]] = defaultdict(list)
        seed = self.gradients[root]
        steps = [Equation(self.gradient_name(root), array(seed), remark=_remark(seed))]
        for node in reversed(self.nodes):
            if node is not root:
                steps.append(self._backward_step(node, shares.pop(id(node), [])))
            if node.inputs and self.gradients[node] is not None:
                for key, share in self._shares(node).items():
                    shares[key].append(share)
        return [self._introduction(steps), *steps]

    def _introduction(self, steps: list[Equation]) -> Sentence:
        root = self.nodes[-1]
        parts: list[str | Math] = [
            "Each gradient is the upstream gradient times the local derivative, summed over the "
            "steps that use the node."
        ]
        if root.ndim:
            weighted = "" if np.all(self.gradients[root] == 1) else ", weighted by the seed"
            parts += [" ", self.result, " is the sum of ", self.names[id(root)], f"{weighted}."]
        if any(node.ndim for node in self.nodes):
            parts.append(
                " For arrays that is a vector-Jacobian product, with the shape of its node, and "
                "powers and division go element by element."
            )
        if has_overflowed(self.nodes, self.gradients[root]):
            parts.append(
                " An overflow has reached the result, so a gradient that depends on the number "
                "that was lost is NaN, whatever its formula gives."
            )
        written = "".join(step.right[0].text for step in steps)
        if legend := [meaning for mark, meaning in _LEGEND.items() if mark in written]:
            parts.append(f" Here {'; '.join(legend)}.")
        return Sentence(*parts)

    def _backward_step(self, node: Tensor, shares: list[_Share]) -> Equation:
        name = self.gradient_name(node)
        if not shares:
            return Equation(name, t.number(0), remark=t.words("no gradient reaches it"))
        sides = [t.added([share.formula for share in shares])]
        if any(share.chain for share in shares):
            sides.insert(0, t.added([share.chain or share.formula for share in shares]))
        sides.append(t.added([share.in_numbers for share in shares]))
        if len(shares) > 1:
            sides.append(t.added([share.value for share in shares]))
        gradient = self.gradients[node]
        return Equation(name, *sides, array(gradient), remark=_remark(gradient))

    def _shares(self, node: Any) -> dict[int, _Share]:
        """What `node` hands to each of its inputs."""
        inputs, printer = self._on_symbols(node)
        closures = symbolic_closures(node.op, inputs, node.options or {})
        upstream = self.gradients[node]
        tracked = dict.fromkeys(
            x for x in node.inputs if isinstance(x, Tensor) and x in self.gradients
        )
        step = [*tracked, node]

        def hand_back(gradient: Value, closures: Any, output: Value, absorb: bool) -> Any:
            def pullback(visited: Tensor) -> tuple[Any, Value]:
                return closures if visited is node else (), output

            with np.errstate(all="ignore"):
                return sweep(step, gradient, pullback, absorb)

        output = ArraySymbolic(_OUTPUT, node.current)
        symbolic = hand_back(ArraySymbolic(_UPSTREAM, upstream), closures, output, absorb=False)
        numbers = {x: symbolic[x].value for x in tracked if symbolic[x] is not None}
        if any(np.isnan(value).any() for value in numbers.values()):
            numbers = hand_back(upstream, node.closures, node.current, absorb=True)

        shares = {}
        for x in tracked:
            if symbolic[x] is None:
                continue
            if node.ndim == x.ndim == 0:
                slope = hand_back(np.ones((), node.dtype), node.closures, node.current, False)[x]
                local = symbolic[x].expr.xreplace({_UPSTREAM: sympy.S.One})
                shares[id(x)] = self._scalar_share(node, x, printer(local), slope, numbers[x])
            else:
                shares[id(x)] = _array_share(symbolic[x].expr, printer, numbers[x])
        return shares

    def _scalar_share(
        self, node: Tensor, x: Tensor, local: Math, slope: Value, value: Value
    ) -> _Share:
        upstream, link = (
            self.gradient_name(node),
            t.derivative(self.names[id(node)], self.names[id(x)]),
        )
        return _Share(
            None if node is self.nodes[-1] else t.multiplied([upstream, link], "·"),
            t.multiplied([upstream, local.within(Binding.PRODUCT)], "·"),
            t.multiplied([array(self.gradients[node]), array(slope)], "×"),
            array(value),
        )


def _array_share(expr: Expr, printer: ArrayPrinter, value: Value) -> _Share:
    in_numbers = printer.with_numbers()(expr)
    fits = len(in_numbers.text) < WIDTH - 10  # or else the numbers are best read where they arose
    return _Share(None, printer(expr), in_numbers if fits else array(value), array(value))


def _remark(value: Value) -> Math | None:
    if np.ndim(value) <= 1 and is_shown_whole(value):
        return None
    return t.words("; ".join([f"shape {value.shape}", *hidden_counts(value)]))


def _names(nodes: list[Tensor]) -> dict[int, Math]:
    """A different name for each node and each constant, but for plain numbers."""
    named: dict[int, Any] = {}
    for node in nodes:
        for x in (*node.inputs, node):
            if np.ndim(x) or getattr(x, "requires_grad", False) or getattr(x, "name", None):
                named.setdefault(id(x), x)

    own = {key: str(x.name) for key, x in named.items() if getattr(x, "name", None)}
    root, taken = nodes[-1], set(own.values())
    if root.ndim:
        taken.add("L")  # it stands for the sum
    elif id(root) not in own and "L" not in taken:
        own[id(root)] = "L"
    uses = Counter([*own.values(), *["L"] * bool(root.ndim)])
    numbers: dict[str, Any] = defaultdict(lambda: itertools.count(1))

    def numbered(letter: str) -> Math:
        candidates = (t.indexed(t.name(letter), n) for n in numbers[letter])
        return next(name for name in candidates if name.text not in taken)

    def name(key: int, x: Value) -> Math:
        if key in own:
            return t.name(own[key]) if uses[own[key]] == 1 else numbered(own[key])
        is_leaf = getattr(x, "requires_grad", False)
        return numbered("t" if getattr(x, "inputs", ()) else "p" if is_leaf else "c")

    return {key: name(key, x) for key, x in named.items()}
