"""`tg.explain`: the chain rule for any graph, from its own closures run on symbols."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from tinygraph.backward import backpropagate, topological_order, unbroadcast
from tinygraph.core.absorbing import absorbing
from tinygraph.core.guards import seed_for
from tinygraph.core.operand import Closure, Value
from tinygraph.core.outputs import Bundle
from tinygraph.core.overflow import has_overflowed
from tinygraph.core.primitive import Kind
from tinygraph.show.math import typeset as t
from tinygraph.show.math.arrays import of_constant
from tinygraph.show.math.document import WIDTH, Derivation, Equation, Item, Section, Sentence
from tinygraph.show.math.printer import Mark, Printer, WholeArrays
from tinygraph.show.math.render import width
from tinygraph.show.math.typeset import Binding, Math
from tinygraph.show.math.value import Symbolic, head_of
from tinygraph.tensor import Tensor
from tinygraph.trace.names import Name, names_of, write_out_index
from tinygraph.trace.program import Call, Trace, Variable

MOST_NODES = 20_000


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
    trace = Trace.of(tensor)
    start = np.ones(trace.outputs[0].shape) if seed is None else seed
    steps = _ChainRule(trace, seed_for(tensor, start))
    forward, backward = list(steps.forward()), steps.backward()
    return Derivation([Section("Forward", forward), Section("Backward", backward)])


class _Share(NamedTuple):
    """What one use adds to a variable's gradient, from the most general form to the value."""

    chain: Math  # upstream gradient × local derivative, where both are numbers
    formula: Math
    in_numbers: Math
    value: Math


class _ChainRule:
    def __init__(self, trace: Trace, seed: Value) -> None:
        self.calls, self.root, self.seed = trace.calls, trace.outputs[0], seed
        assert self.root.tensor is not None
        nodes: list[Any] = topological_order(self.root.tensor)
        if len(nodes) > MOST_NODES:
            raise ValueError(
                f"The graph has {len(nodes):,} nodes, and explain takes at most {MOST_NODES:,}. "
                "Explain one step of the loop, or write it with arrays: an array is one node."
            )
        for call in self.calls:
            write_out_index(call)
        found, variables = backpropagate(nodes, self.seed), trace.variables
        self.gradients = {variables[node]: found[node] for node in nodes if node in variables}
        self.has_overflowed = has_overflowed(nodes, self.seed)
        used = [x for call in self.calls for x in (*call.inputs, *call.outputs)] or [self.root]
        shown = [
            x for x in dict.fromkeys(used) if x.is_tracked or (not x.call and (x.ndim or x.name))
        ]
        named = names_of(shown, self.root)
        listed = (x for y in self.gradients for x in (*(y.call.inputs if y.call else ()), y))
        self.names = {x: _written(named[x]) for x in listed if x in named}
        self.result = t.name("L") if self.root.ndim else self.names[self.root]

    def _gradient_name(self, x: Variable) -> Math:
        return t.derivative(self.result, self.names[x])

    def _on_symbols(self, call: Call) -> tuple[list[Value], Any, Any, Printer[WholeArrays]]:
        """The call's inputs, upstream gradient and output as symbols, and a printer for them."""
        notation = WholeArrays({}, {})

        def symbol(label: str, name: Math, value: Value) -> Symbolic:
            x = Symbolic(sympy.Symbol(label), value)
            notation.names[x.expr], notation.values[x.expr] = name, value
            return x

        g = [
            symbol(f"upstream{i}", self._gradient_name(y), self.gradients[y])
            if self.gradients.get(y) is not None
            else None
            for i, y in enumerate(call.outputs)
        ]
        named = dict.fromkeys(x for x in call.inputs if x in self.names)
        symbols = {x: symbol(f"input{i}", self.names[x], x.value) for i, x in enumerate(named)}
        y = [
            symbol(f"output{i}", self.names[y], y.value) if y in self.names else y.value
            for i, y in enumerate(call.outputs)
        ]
        inputs = [symbols.get(x, x.value) for x in call.inputs]
        return inputs, _bundled(g), _bundled(y), Printer(notation)

    def forward(self) -> Iterator[Equation]:
        for x, name in self.names.items():
            if x.call is None:
                yield _equation(name, value=x.value)
        for call in self.calls:
            inputs, _, _, write = self._on_symbols(call)
            head = head_of(call.op, inputs, call.options, call.outputs[0].shape)
            expr = head(*((x if isinstance(x, Symbolic) else of_constant(x)).expr for x in inputs))
            sides = [write(expr)]
            if not any(map(np.ndim, inputs)):
                sides.append(write.with_numbers()(expr))
            for i, y in enumerate(call.outputs):
                if y in self.names:
                    own = [t.row(*sides, t.words(f"[{i}]"))] if len(call.outputs) > 1 else sides
                    yield _equation(self.names[y], *own, value=y.value)

    def backward(self) -> list[Item]:
        shares: dict[Variable, list[_Share]] = defaultdict(list)
        for call in reversed(self.calls):
            if any(self.gradients.get(y) is not None for y in call.outputs):
                for x, share in self._shares(call):
                    shares[x].append(share)
        steps = [self._backward_step(x, shares[x]) for x in reversed(self.gradients)]
        return [self._introduction(steps), *steps]

    def _introduction(self, steps: list[Equation]) -> Sentence:
        parts: list[str | Math] = [
            "Each gradient is the upstream gradient times the local derivative, summed over the "
            "steps that use the node."
        ]
        if self.root.ndim:
            weighted = "" if np.all(self.seed == 1) else ", weighted by the seed"
            parts += [" ", self.result, " is the sum of ", self.names[self.root], f"{weighted}."]
        if any(x.ndim for x in self.gradients):
            parts.append(
                " For arrays that is a vector-Jacobian product, with the shape of its node, and "
                "powers and division go element by element."
            )
        if self.has_overflowed:
            parts.append(
                " An overflow has reached the result, so a gradient that depends on the number "
                "that was lost is NaN, whatever its formula gives."
            )
        used = {part.meaning for step in steps for part in step.right[0].walk()}
        if legend := [mark for mark in Mark if mark in used]:
            parts.append(f" Here {'; '.join(legend)}.")
        return Sentence(*parts)

    def _backward_step(self, x: Variable, shares: list[_Share]) -> Equation:
        if self.gradients[x] is None:
            why = t.words("no gradient reaches it")
            return Equation(self._gradient_name(x), t.number(0), remark=why)
        sides = [t.added(terms) for terms in zip(*shares)]
        sides = sides if len(shares) > 1 else sides[:-1]
        return _equation(self._gradient_name(x), *sides, value=self.gradients[x])

    def _shares(self, call: Call) -> Iterator[tuple[Variable, _Share]]:
        """What `call` hands to each of its inputs."""
        inputs, g, y, write = self._on_symbols(call)
        symbol = next(x for x in inputs if isinstance(x, Symbolic))
        formulas = _handed_back(call, symbol.closures_for(call.op, inputs, call.options), g, y)
        values = {x: share.value for x, share in formulas.items()}
        if any(np.isnan(x).any() for x in values.values()) and call.kind is Kind.ELEMENTWISE:
            masked = [closure and absorbing(closure) for closure in call.closures]
            values = _handed_back(call, masked, g.value, y.value)

        (output, *others) = call.outputs
        for x, share in formulas.items():
            value = t.array(values[x])
            if x.ndim or output.ndim or others:
                formula, in_numbers = write(share.expr), write.with_numbers()(share.expr)
                fits = width(in_numbers) < WIDTH - 10  # or else they are best read where they arose
                yield x, _Share(formula, formula, in_numbers if fits else value, value)
                continue
            upstream, link = write(g.expr), t.derivative(self.names[output], self.names[x])
            local = write(share.expr.xreplace({g.expr: sympy.S.One})).within(Binding.PRODUCT)
            slope = _handed_back(call, call.closures, np.ones((), output.dtype), output.value)[x]
            formula = t.multiplied([upstream, local], t.DOT)
            chain = formula if output is self.root else t.multiplied([upstream, link], t.DOT)
            in_numbers = t.multiplied([t.array(g.value), t.array(slope)], t.CROSS)
            yield x, _Share(chain, formula, in_numbers, value)


def _written(name: Name) -> Math:
    stem = t.name(name.stem)
    return stem if name.number is None else t.indexed(stem, name.number)


def _bundled(parts: Sequence[Value]) -> Value:
    """A call's outputs, or their gradients, as its closures take them."""
    return Bundle(parts) if len(parts) > 1 else parts[0]


def _handed_back(
    call: Call, closures: Sequence[Closure | None], g: Value, y: Value
) -> dict[Variable, Value]:
    """One step of the chain rule: each tracked input's share of the gradient."""
    shares: dict[Variable, Value] = {}
    with np.errstate(all="ignore"):
        for x, closure in zip(call.inputs, closures):
            if closure and x.is_tracked:
                share = unbroadcast(closure(g, y), x, call)  # type: ignore[arg-type]
                shares[x] = shares[x] + share if x in shares else share
    return shares


def _equation(*sides: Math, value: Value) -> Equation:
    return Equation(*sides, t.array(value), remark=t.remark(value))
