"""What happens between epochs: the history, validation, callbacks and the decision to stop."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nn.data import Array, Examples
from nn.history import History
from nn.training.eager import EagerEngine
from nn.training.non_finite import validation_error
from nn.training.progress import Progress
from tinygraph.core.operand import Function
from tinygraph.tensor import Tensor


@dataclass
class Monitor:
    engine: EagerEngine
    epochs: int
    tol: float | None
    validation: Examples | None
    patience: int | None
    callbacks: Sequence[Function]
    progress: Progress
    history: History = field(default_factory=History)
    best_error: float = math.inf
    best_weights: dict[Tensor, Array] = field(default_factory=dict)

    @property
    def remaining(self) -> int:
        return 0 if self.history.stop_reason else self.epochs - len(self.history.loss)

    @property
    def watches_every_epoch(self) -> bool:
        return self.validation is not None or bool(self.callbacks)

    def end_epochs(self, losses: list[float], lr: Any) -> None:
        """Record some epochs (just one, if it watches every epoch), and perhaps call a stop."""
        history = self.history
        history.loss += losses
        history.learning_rate += [copy.copy(lr)] * len(losses)
        history.engine = self.engine.name
        improved = self._validate()
        reached_tol = self._reached_tol(improved)
        answers = [callback(self.engine.problem.net, history) for callback in self.callbacks]
        waited = len(history.loss) - 1 - (-1 if history.best_epoch is None else history.best_epoch)

        if reached_tol:
            history.stop_reason = "tol"
        elif any(answer is True or answer is np.True_ for answer in answers):
            history.stop_reason = "callback"
        elif self.patience is not None and waited >= self.patience:
            history.stop_reason = "validation"
        elif not self.remaining:
            history.stop_reason = "epochs"
        elif self.callbacks:
            self.engine.refresh()
        self.progress.show(len(history.loss), history.loss)

    def _validate(self) -> bool:
        if self.validation is None:
            return False
        error = self.engine.evaluate(self.validation, penalised=False)
        self.history.validation_loss.append(error)
        if not math.isfinite(error):
            raise validation_error(self.engine.problem, self.validation, len(self.history.loss))
        if not error < self.best_error:
            return False
        self.best_error, self.history.best_epoch = error, len(self.history.loss) - 1
        if self.patience is not None:
            problem = self.engine.problem
            every = problem.selection.leaves() if self.callbacks else problem.parameters
            self.best_weights = {p: p.data.copy() for p in every}
        return True

    def _reached_tol(self, improved: bool) -> bool:
        """The epoch's mean only suggests it: the weights that `fit` would return must confirm."""
        if self.tol is None or not self.history.loss[-1] < self.tol:
            return False
        if self.patience is not None and not improved:
            return False
        return self.engine.evaluate(self.engine.problem.examples, penalised=True) < self.tol

    def close(self) -> None:
        """However training ended, early stopping leaves the best weights."""
        for parameter, value in self.best_weights.items():
            parameter.data[...] = value
        self.engine.close()
        self.progress.show(len(self.history.loss), self.history.loss, last=True)
