"""Which Tensors are trained, and refusing a step that reads a tracked Tensor it shouldn't."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from nn.module import Module, contents
from nn.objective import Objective
from tinygraph.backward import topological_order
from tinygraph.core.frames import user_frame, user_line
from tinygraph.tensor import Tensor, next_serial
from tinygraph.trace.program import Trace
from tinygraph.trace.recording import recording


class UntrainedTensorError(ValueError):
    """A step reads a tracked Tensor that training would leave as it is."""

    unlisted: str | None = None  # if `parameters=` would mend it: the fault, without that advice


class Selection:
    """What `parameters=` lists: by default the net, and the loss if it is a Module."""

    def __init__(self, objective: Objective, parameters: Any) -> None:
        function = objective.custom or objective.loss.function
        self.owners = {"": objective.net}
        if isinstance(function, Module):
            self.owners["objective" if objective.custom else "loss"] = function
        self.is_explicit = parameters is not None
        self.listed: Any = self.owners
        if self.is_explicit:
            is_many = isinstance(parameters, Iterable) and not isinstance(
                parameters, (Tensor, dict)
            )
            self.listed = list(parameters) if is_many else [parameters]
            self._check_listed(self.listed)

    def _check_listed(self, items: Any) -> None:
        for item in items.values() if isinstance(items, dict) else items:
            if isinstance(item, (dict, list, tuple)):
                self._check_listed(item)
            elif not isinstance(item, (Module, Tensor)):
                raise TypeError(f"parameters must list Modules and Tensors, not {item!r:.40}.")
            elif isinstance(item, Tensor) and item.inputs:
                raise ValueError(
                    "parameters lists a Tensor that was computed from others. List those, or "
                    "make a new one: tg.Tensor(t.data, requires_grad=True)."
                )
            elif isinstance(item, Tensor) and not (item.requires_grad or item in self.paths()):
                raise ValueError(
                    f"parameters lists {item!r:.60}, which can't be trained: make it with "
                    "requires_grad=True."
                )

    def paths(self) -> dict[Tensor, str]:
        """Where each Tensor on the net or the loss is."""
        return {x: path for path, x in contents(self.owners) if isinstance(x, Tensor)}

    def leaves(self) -> list[Tensor]:
        """Every listed parameter once, frozen ones too."""
        return [x for _, x in contents(self.listed) if isinstance(x, Tensor) and not x.inputs]

    def check_apart(self, leaves: list[Tensor]) -> None:
        """Refuse two parameters in one piece of memory: an update would move or undo the other."""
        by_owner: dict[int, list[Tensor]] = {}
        for p in leaves:
            others = by_owner.setdefault(id(p.data if p.data.base is None else p.data.base), [])
            for q in others:
                if (p.requires_grad or q.requires_grad) and np.shares_memory(p.data, q.data):
                    raise ValueError(
                        f"The parameters {self.name(q)} and {self.name(p)} share their memory. "
                        "To tie them, use one Tensor in both places, or compute one from the "
                        "other in `forward`; to keep them apart, copy the array."
                    )
            others.append(p)

    def name(self, x: Tensor) -> str:
        return self.paths().get(x) or x.name or f"of shape {x.shape}"


class Reads:
    """The rule for a tracked Tensor that is older than the step that reads it."""

    def __init__(self, selection: Selection, trained: Collection[Tensor]) -> None:
        self.selection, self.trained = selection, set(trained)

    def graph(self, step: Callable[[], Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The result of `step`, and the nodes behind it: its own and the trained parameters."""
        began = next_serial()
        loss = step()
        nodes = topological_order(loss)
        for node in nodes:  # oldest first
            if node.serial > began:
                break
            if node not in self.trained:
                if faulty := self._faulty(nodes, began):
                    with self.recording() as trace:  # which can say what the Tensor is called
                        trace.outputs.append(trace.variable(step()))
                    raise self._error(faulty[0], self.selection.name(faulty[0]))
                return loss, [
                    x for x in nodes if x.serial > began or x in self.trained or x is loss
                ]
        return loss, nodes

    @contextmanager
    def recording(self) -> Iterator[Trace]:
        """Record a step. If the trace is given an output, refuse what that shouldn't have read."""
        began = next_serial()

        def name_of(x: Tensor) -> str | None:
            if not x.requires_grad or x.serial > began or x in self.trained:
                return None
            name = self.selection.paths().get(x) or _variable_holding(x) or x.name
            return name or f"of shape {x.shape} that is read at {user_line()}"

        with recording(name_of) as trace:
            yield trace
        # A comparison leaves no graph, but its result would be just as stale.
        compared = (x for call in trace.calls if not call.op.differentiable for x in call.inputs)
        old = [
            x.tensor
            for x in compared
            if x.tensor is not None and x.tensor.serial < began and x.is_tracked
        ]
        stale = [x for x in old if x not in self.trained and self._source(x) is not None]
        for result in (y.tensor for y in trace.outputs if y.tensor is not None):
            for x in self._faulty(topological_order(result), began) + stale:
                raise self._error(x, trace.variable(x).name or self.selection.name(x))

    def _faulty(self, nodes: list[Tensor], began: int) -> list[Tensor]:
        read = [x for node in nodes if node.serial > began for x in node.inputs]
        tracked = dict.fromkeys(x for x in [*read, nodes[-1]] if getattr(x, "requires_grad", False))
        old = [x for x in tracked if x.serial < began and x not in self.trained]
        if self.selection.is_explicit:
            return [x for x in old if self._source(x) is not None]
        return [x for x in old if any(not leaf.inputs for leaf in topological_order(x))]

    def _source(self, x: Tensor) -> Tensor | None:
        """A trained parameter that `x` was computed from."""
        return next((leaf for leaf in topological_order(x) if leaf in self.trained), None)

    def _error(self, x: Tensor, name: str) -> ValueError:
        if (source := self._source(x)) is not None:
            return UntrainedTensorError(
                f"The Tensor {name} is stale: it was computed from the parameter "
                f"{self.selection.name(source)} before the step began, and does not follow it as "
                "it trains. Compute it in `forward` (or in the loss), or .detach() it for a "
                "constant."
            )
        what = "was computed from a tracked Tensor that is" if x.inputs else "is tracked, but is"
        fault = (
            f"The objective depends on the Tensor {name}, which {what} not one of the net's "
            "parameters, so would never be trained."
        )
        error = UntrainedTensorError(
            f"{fault} To train it, pass parameters=[net, it] to nn.fit, or keep it on a loss that "
            "is an nn.Module. To leave it out, as for a teacher network, pass parameters=[net], or "
            ".detach() it."
        )
        error.unlisted = fault
        return error


def _variable_holding(x: Tensor) -> str | None:
    """What the user's code, which is running just now, calls `x`."""
    frame, _ = user_frame()
    variables = {
        name: frame.f_globals[name] for name in frame.f_code.co_names if name in frame.f_globals
    }
    variables |= frame.f_locals
    if hasattr(owner := variables.get("self"), "__dict__"):
        variables["self"] = vars(owner)
    return next((path for path, found in contents(variables) if found is x), None)
