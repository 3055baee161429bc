"""The formulas of a network and its loss, found by running their own code on symbols."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import sympy

import tinygraph as tg
from nn.layers import Dense
from nn.losses import KIND_AFTER
from nn.objective import Loss
from nn.show.algebra import example as s
from nn.show.algebra.example import INPUTS, UNITS, Example, agree
from nn.show.layout import shown_units
from tinygraph.backward import chain_rule, topological_order
from tinygraph.core.context import TRACKING, setting
from tinygraph.core.operand import Function, Value
from tinygraph.core.storage import unwrap
from tinygraph.show.math.expressions import (
    Expr,
    NoFormula,
    function_of,
    has_axes,
    literal,
    rewritten,
)
from tinygraph.show.math.indices import summed, total
from tinygraph.show.math.simplify import folded, shortest, simplified, where
from tinygraph.show.math.value import ANSWERS, Symbolic, Undecided
from tinygraph.tensor import Tensor, wrap

_MOST_NESTED_IFS = 4
_MOST_TERMS = 6  # of a sum that is written out in numbers


class Affine(NamedTuple):
    """A layer's net input, and what its gradient gives to each input, weight and threshold."""

    net_input: Expr
    by_input: Expr
    by_weight: Expr
    by_threshold: Expr


class Nonlinearity(NamedTuple):
    """A unit's output, and the gradient of its net input given that of the outputs."""

    output: Expr
    by_net_input: Expr

    @property
    def slope(self) -> Expr:
        """The derivative of an activation that works unit by unit."""
        return simplified(self.by_net_input.xreplace({s.BY_OUTPUT: sympy.S.One}))


class Error(NamedTuple):
    """The loss, and its gradients by the outputs and by the last net inputs."""

    value: Expr | None  # None if the loss has no formula
    by_output: Expr
    directly: Expr  # by the net input, along any path that does not pass through the output
    by_net_input: Expr  # along all paths
    sums_to_one: bool = False  # whether `by_net_input` takes the targets to sum to 1


class Check(NamedTuple):
    """A formula's numbers beside autodiff's."""

    layer: int
    symbol: Expr
    derived: Value
    autodiff: Value

    @property
    def agrees(self) -> bool:
        return agree(self.derived, self.autodiff)


class Formulas:
    """Everything is derived on the first of `examples`, and simplified as all of them allow."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples, self.net, self.loss = examples, examples[0].net, examples[0].loss
        self.affine, self.last = _affine(), len(self.net.layers) - 1
        self.true_classes = true_classes(np.array([e.values(0, s.TARGET) for e in examples]))
        self.activations = [
            _activation(layer, examples[0].values(number, s.NET_INPUT))
            for number, layer in enumerate(self.net.layers)
        ]
        self.error = self._best_error()

    def shown(self, layer: int, most: int, numbers: Iterator[Value]) -> list[int | None]:
        """The units of a layer to write out, as `shown_units` has it. Layer −1 is the input."""
        keep = self.true_classes if layer == self.last else ()
        return shown_units(self.net.sizes[layer + 1], most, keep, numbers)

    def shown_terms(
        self, layer: int, term: Expr, source: int, unit: int, axis: int
    ) -> list[int | None]:
        """The terms to write out in a sum over a layer's inputs or its units."""
        shape = self.net.layers[layer].weight.shape
        grids = (np.broadcast_to(example.values(layer, term), shape) for example in self.examples)
        numbers = (grid[:, unit] if axis == INPUTS else grid[source] for grid in grids)
        return self.shown(layer - (axis == INPUTS), _MOST_TERMS, numbers)

    def checks(self, example: Example) -> Iterator[Check]:
        """Each formula, evaluated for every unit and weight."""
        affine, values = self.affine, example.values
        for layer, activation in enumerate(self.activations):
            claims = {
                s.NET_INPUT: values(layer, affine.net_input),
                s.OUTPUT: values(layer, activation.output),
                s.BY_WEIGHT: values(layer, affine.by_weight),
                s.BY_THRESHOLD: values(layer, affine.by_threshold),
            }
            if layer < self.last:
                claims[s.BY_OUTPUT] = values(layer + 1, affine.by_input)
                claims[s.BY_NET_INPUT] = values(layer, activation.by_net_input)
            else:
                claims[s.BY_NET_INPUT] = values(layer, self.error.by_net_input)
                if self.error.value is not None:
                    claims[s.ERROR] = values(layer, self.error.value)
            for symbol, derived in claims.items():
                yield Check(layer, symbol, derived, values(layer, symbol))

    def _best_error(self) -> Error:
        """The first form that gives autodiff's numbers, or else the first, for `checks` to fail."""
        forms = []
        for error in self._errors():
            claims = {s.BY_NET_INPUT: error.by_net_input}
            claims[s.ERROR] = s.ERROR if error.value is None else error.value
            if all(self._holds(claim, symbol) for symbol, claim in claims.items()):
                return error
            forms.append(error)
        return forms[0]

    def _holds(self, left: Expr, right: Expr) -> bool:
        """Whether two expressions in the last layer are equal on every example."""
        return all(agree(e.values(-1, left), e.values(-1, right)) for e in self.examples)

    def _errors(self) -> Iterator[Error]:
        """The loss as a book would have it, then as its code has it, and failing both by name."""
        has_formula = False
        for as_in_book in (True, False):
            try:
                parts = _loss(self.examples[0], as_in_book)
            except Exception:  # a user's loss may fail on symbols in any way
                continue
            has_formula = True
            yield self._error(parts)
        if not has_formula:
            zero = sympy.S.Zero
            yield Error(None, s.BY_OUTPUT, zero, self.activations[-1].by_net_input)
            yield Error(None, zero, s.BY_NET_INPUT, s.BY_NET_INPUT)

    def _error(self, parts: list[Expr]) -> Error:
        activation, outputs = self.activations[-1], self.net.sizes[-1]
        value, *gradients = parts
        by_output, directly = (_by_name(part, activation.output) for part in gradients)
        chained = activation.by_net_input.xreplace({s.BY_OUTPUT: by_output}) + directly
        chained = rewritten(chained, _total_tidied)
        spread = rewritten(chained, _total_spread)
        targets = summed(s.TARGET, UNITS, outputs)
        sums_to_one = spread.has(targets) and self._holds(targets, sympy.S.One)
        if sums_to_one:
            spread = spread.xreplace({targets: sympy.S.One})
        chosen = shortest(chained, spread) if spread != chained else chained
        sums_to_one = sums_to_one and not chosen.has(targets)
        return Error(
            value, simplified(by_output), simplified(directly), simplified(chosen), sums_to_one
        )


def true_classes(targets: Value) -> list[int]:
    """The classes of one-hot rows. Without them, a shortened sum might show only zeros."""
    is_one_hot = np.count_nonzero(targets, axis=1) == 1
    return [int(unit) for unit in np.abs(targets[is_one_hot]).argmax(axis=1)]


@functools.cache
def _affine() -> Affine:
    def run() -> list[Expr]:
        x = _holding(s.INPUT, np.ones((1, 2)), None, INPUTS)
        weight = _holding(s.WEIGHT, np.ones((2, 2)), INPUTS, UNITS)
        threshold = _holding(s.THRESHOLD, np.ones(2), UNITS)
        layer: Any = SimpleNamespace(inputs=2, weight=weight, threshold=threshold)
        return _pulled_back(Dense.net_input(layer, x), s.BY_NET_INPUT, x, weight, threshold)

    return Affine(*_in_cases(run))


def _activation(layer: Dense, net_input: Value) -> Nonlinearity:
    def run(function: Function) -> list[Expr]:
        z = _holding(s.NET_INPUT, net_input[None], None, UNITS)
        return _pulled_back(function(z), s.BY_OUTPUT, z, name=s.OUTPUT)

    try:
        found = _in_cases(functools.partial(run, layer.activate))
    except Exception:  # a user's activation may fail on symbols in any way
        found = _in_cases(functools.partial(run, _sealed(layer)))
    output, gradient = _with_letters(found, "κ")
    return Nonlinearity(output, simplified(_by_name(gradient, output)))


def _sealed(layer: Dense) -> Function:
    """The activation as one primitive that takes only numbers, so that it appears by name."""

    def rule(z: Value) -> Any:
        value, pull_back = tg.vjp(layer.activate, np.asarray(z))
        return unwrap(value), lambda g, y: unwrap(pull_back(g)[0])

    rule.__name__ = layer.activation_name if layer.activation_name.isidentifier() else "f"
    return tg.primitive(rule)


def _by_name(expr: Expr, output: Expr) -> Expr:
    """`expr`, with the unit's output named wherever it is worked out again."""
    return expr if output.is_Number else expr.xreplace({output: s.OUTPUT})


def _loss(example: Example, as_in_book: bool) -> list[Expr]:
    """The error, and its gradients by the output and by the net input as two separate variables.

    For accuracy, cross-entropy looks behind a sigmoid or softmax and works from the net input.
    A book writes it in terms of the output, as it does when it can't see what made that.
    """
    loss, values, last = example.loss, example.layers[-1], example.run.layers[-1]
    kind = KIND_AFTER.get(getattr(example.run.prediction, "op", None))
    if as_in_book and loss.is_ours and loss.net_input and kind:
        loss = Loss(functools.partial(loss.function, kind=loss.settings.get("kind") or kind))
    if len(values[s.TARGET]) not in (1, len(values[s.OUTPUT])):
        raise NoFormula("the targets are not one for each unit")

    def run() -> list[Expr]:
        output, z, target = (
            _holding(symbol, values[symbol][None], None, UNITS, tracked=symbol != s.TARGET)
            for symbol in (s.OUTPUT, s.NET_INPUT, s.TARGET)
        )
        prediction = example.net.layers[-1].activate(z) if kind and not as_in_book else output
        error = loss(prediction, target, output if last.output is last.net_input else z)
        return _pulled_back(np.sum(error), sympy.S.One, output, z)

    parts = _with_letters(_in_cases(run), "c")
    return [rewritten(part, _without_guard) for part in parts] if as_in_book else parts


def _without_guard(expr: Expr) -> Expr:
    """Leave out a case for one exact point, such as y = ŷ = 0, which only defines 0 ln 0."""
    is_point = [*map(function_of, (expr, *expr.args))] == [np.logical_and, np.equal, np.equal]
    return sympy.S.Zero if is_point and expr.has(s.OUTPUT) else folded(expr)


def _total_tidied(expr: Expr) -> Expr:
    return summed(expr.args[0], **expr.head.options) if function_of(expr) is total else expr


def _total_spread(expr: Expr) -> Expr:
    """Σ(a + b) as Σa + Σb."""
    if function_of(expr) is not total:
        return expr
    terms = sympy.Add.make_args(expr.args[0])
    return sympy.Add(*(summed(term, **expr.head.options) for term in terms))


def _holding(symbol: Expr, value: Value, *indices: int | None, tracked: bool = True) -> Tensor:
    """A leaf whose axes run over these indices. An axis of length 1 needs none."""
    needed = tuple(index if n > 1 else None for index, n in zip(indices, value.shape, strict=True))
    leaf = wrap(Symbolic(symbol, value, needed))
    leaf.requires_grad = tracked
    return leaf


def _pulled_back(result: Value, upstream: Expr, *leaves: Tensor, name: Expr = None) -> list[Expr]:
    """The expression of `result`, then each leaf's gradient by the engine's own chain rule.

    In the gradients, `result` goes by `name` if it is given one.
    """
    expr, value, indices = leaves[0].current.term(unwrap(result))

    def closures_of(node: Tensor) -> Any:
        is_named = node is result and name is not None
        return node.closures, Symbolic(name, value, indices) if is_named else node.output

    # A tracked Tensor that holds numbers is a constant here.
    nodes = topological_order(result) if isinstance(result, Tensor) else []
    nodes = [node for node in nodes if isinstance(node.current, Symbolic)]
    seed = Symbolic(upstream, np.ones(value.shape), indices)
    found = map((chain_rule(nodes, seed, closures_of) if nodes else {}).get, leaves)
    return [expr, *(sympy.S.Zero if g is None else g.expr for g in found)]


def _in_cases(run: Callable[[], list[Expr]], answers: Sequence[bool] = ()) -> list[Expr]:
    """The expressions from `run`. Where it meets an `if`, it goes both ways and gives cases."""
    try:
        with np.errstate(all="ignore"), setting(TRACKING, True), setting(ANSWERS, list(answers)):
            return run()
    except Undecided as undecided:
        if len(answers) >= _MOST_NESTED_IFS:
            raise NoFormula("it has too many branches") from None
        condition = undecided.args[0]
    branches = []
    for answer in (True, False):
        with contextlib.suppress(ValueError, AssertionError):  # the code's own check on its input
            branches.append(_in_cases(run, [*answers, answer]))
    if not branches:
        raise NoFormula("every branch fails")
    return [folded(where(condition, a, b)) for a, b in zip(branches[0], branches[-1])]


def constants(*exprs: Expr) -> list[Expr]:
    """The arrays in these formulas that have a number for each unit, innermost first."""
    parts = (part for expr in exprs for part in sympy.postorder_traversal(expr))
    return list(dict.fromkeys(x for x in parts if function_of(x) is literal and has_axes(x)))


def _with_letters(exprs: list[Expr], letter: str) -> list[Expr]:
    """The formulas, with their arrays called c, c′, c′′ and so on."""
    named = {
        x: replace(x.head, options={"letter": letter + "′" * i, **x.head.options})()
        for i, x in enumerate(constants(*exprs))
    }
    return [expr.xreplace(named) for expr in exprs]
