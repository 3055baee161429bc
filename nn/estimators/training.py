"""How the estimators train: the starting weights, the calls of `nn.fit`, and alpha="auto"."""

from __future__ import annotations

import copy
import math
import warnings
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from nn import checks
from nn.activations import built_in_name, linear
from nn.data import Array, Examples
from nn.estimators.probe import Probe
from nn.estimators.settings import Settings, is_auto
from nn.estimators.tables import Scaling
from nn.history import History
from nn.layers import MLP, Dense
from nn.losses import TAO_MIN_ROWS, cross_entropy, squared_error
from nn.objective import Loss
from nn.optimizers import Optimizer
from nn.penalties import L2
from nn.training.fit import fit
from nn.training.parameters import UntrainedTensorError
from tinygraph.core.batches import Batches
from tinygraph.core.frames import user_frame
from tinygraph.core.operand import Function

_FEWEST_EPOCHS, _FULL_BATCH_EPOCHS = 30, 300
_ROWS_IN_A_PROBE = 2048  # few calls, yet a loss on all pairs of rows fits in memory
_HOW_TO_TRAIN_A_TENSOR = (
    "To train it, keep it on a loss that is an nn.Module. To leave it out, .detach() it; for a "
    "teacher network, set requires_grad = False on its parameters."
)


class Training(Settings):
    """The part of an estimator that sees scaled examples only. They always have weights."""

    network_: MLP
    optimizer_: Optimizer
    history_: History
    loss_function_: Any
    _input_scaling: Scaling
    _rng: np.random.Generator
    _rows_seen: float
    _steepness: float  # of the loss, relative to the default one, for which alpha="auto" was tuned
    _USUAL_STEPS: ClassVar[int]  # what max_iter="auto" takes, unless the table is large
    _PENALTY_STRENGTH: ClassVar[float]
    _STAGE_RATES: ClassVar[tuple[float, ...]]  # each stage's fraction of learning_rate_init

    def _batch_rows(self, rows: int) -> int:
        if not is_auto(self.batch_size):
            size = rows if self.batch_size is None else self.batch_size
            return min(rows, checks.positive_integer("batch_size", size))
        if self.optimizer_.default_batch_size is None:
            return rows
        most = 64 if rows < 10_000 else 128
        return math.ceil(rows / math.ceil(rows / most))  # evened out, to avoid a tiny last batch

    def _epochs(self, rows: int) -> int:
        if not is_auto(self.max_iter):
            return checks.positive_integer("max_iter", self.max_iter)
        if self.optimizer_.default_batch_size is None:
            return _FULL_BATCH_EPOCHS
        steps_an_epoch = math.ceil(rows / self._batch_rows(rows))
        return max(_FEWEST_EPOCHS, math.ceil(self._USUAL_STEPS / steps_an_epoch))

    def _rate_decays(self) -> bool:
        return self.learning_rate == "decaying" and self.solver in ("adam", "sgd")

    def _train_in_stages(self, examples: Examples, epochs: int, is_first: bool) -> None:
        """Between the stages the rate falls, and alpha="auto" follows the error that is left.

        The error on the training rows understates the noise. So the first stage leaves some rows
        out, and part of the gap between their error and the others' is added to later estimates.
        """
        decays, adapts = self._rate_decays(), is_auto(self.alpha)
        rates = self._STAGE_RATES if decays or adapts else (1.0,)
        stages = np.array_split(range(epochs), min(epochs, len(rates)))
        batch_rows = self._batch_rows(len(examples))
        gap = 0.0
        for number, stage in enumerate(stages):
            if decays:
                self.optimizer_.lr = np.multiply(self.learning_rate_init, rates[number]).tolist()
            seen, aside, noise = examples, None, 0.0  # a strong penalty at first stops learning
            if adapts and (number > 0 or not is_first):
                (unexplained,) = self._unexplained(examples, [slice(None)])
                noise = min(1.0, unexplained + gap / 5)
            elif adapts and len(stages) > 1 and (aside := _set_aside(examples.x)) is not None:
                seen = examples.take(~aside)
            # After a stage that ran eagerly so will the rest, without saying why again.
            engine = self.history_.engine if number else self.engine
            self._train(seen, len(stage), batch_rows, self._alpha(seen, noise), engine=engine)
            if aside is not None:
                on_unseen, on_seen = self._unexplained(examples, [aside, ~aside])
                gap = max(0.0, on_unseen - on_seen)
        if decays:
            self.optimizer_.lr = self.history_.learning_rate[0]  # for partial_fit to go on with
        if decays and len(stages) == len(rates):
            self._adjust_thresholds(examples, examples)

    def _train_until_overfitting(self, examples: Examples, held_out: Examples, epochs: int) -> None:
        patience = max(10, epochs // 10)  # on a small table, ten epochs are only ten steps
        if not is_auto(self.n_iter_no_change):
            patience = checks.positive_integer("n_iter_no_change", self.n_iter_no_change)
        batch_rows, alpha = self._batch_rows(len(examples)), self._alpha(examples, noise=0)
        validation = _without_equal_weights(held_out).arrays
        self._train(examples, epochs, batch_rows, alpha, validation=validation, patience=patience)
        if self._rate_decays():
            self._adjust_thresholds(examples, held_out)

    def _train_one_epoch(self, examples: Examples, is_repeat: bool) -> None:
        is_chosen = is_auto(self.alpha) and hasattr(self, "alpha_")
        alpha = self.alpha_ if is_chosen else self._alpha(examples, noise=0)
        # Another epoch on the same table adds no rows, so it must not thin out the penalty.
        earlier_rows = max(0, self._rows_seen - is_repeat * _row_count(examples))
        self._train(examples, 1, self._batch_rows(len(examples)), alpha, earlier_rows)

    def _train(
        self,
        examples: Examples,
        epochs: int,
        batch_rows: int,
        alpha: float,
        earlier_rows: float = 0,
        **options: Any,
    ) -> None:
        self.alpha_: float = alpha
        self._rows_seen = earlier_rows + _row_count(examples)
        loss = Loss(self.loss_function_)
        if is_auto(self.batch_size) and loss.is_ours and not loss.needs_whole_batch:
            examples = _padded(examples, batch_rows)
        try:
            later = fit(
                self.network_,
                examples.x,
                examples.y,
                sample_weight=_without_equal_weights(examples).weights,
                loss=self.loss_function_,
                penalty=L2(alpha * len(examples) / self._rows_seen) if alpha else None,
                optimizer=self.optimizer_,
                batch_size=batch_rows,
                epochs=epochs,
                shuffle=self.shuffle,
                seed=self._rng,
                progress=bool(self.verbose),
                engine=options.pop("engine", self.engine),
                **options,
            )
        except UntrainedTensorError as error:
            if error.unlisted:  # the usual advice is `parameters=`, which an estimator lacks
                error.args = (f"{error.unlisted} {_HOW_TO_TRAIN_A_TENSOR}",)
            raise
        history = self.history_
        history.loss += later.loss
        history.learning_rate += later.learning_rate
        history.stop_reason, history.engine = later.stop_reason, later.engine
        if later.validation_loss:  # only a run of one stage has these
            history.validation_loss, history.best_epoch = later.validation_loss, later.best_epoch

    def _warn_if_no_better_than_constant(self, examples: Examples) -> None:
        """The rate and the penalty were tuned for the default losses. Another may defeat them."""
        is_default = Loss(self.loss_function_).function in (squared_error, cross_entropy)
        if is_default or not np.ptp(examples.y, axis=0).any():
            return
        probe, z = self._probe_at_output(examples)
        constant = probe.best_constant(np.median(z, axis=0), step=0.1, tries=20)
        lowest = probe.mean(constant)
        # About an R² of 0.0001: a network that has shrunk to a constant may still gain that much.
        margin = min(probe.mean(constant + side / 100) for side in (-1, 1)) - lowest
        if probe.mean(z) >= lowest - max(0, margin):
            warnings.warn(
                "By its own loss on the training rows, the fit is no better than predicting a "
                "constant. Unless X says nothing about y, try a lower alpha, another "
                "learning_rate_init or a higher max_iter.",
                ConvergenceWarning,
                stacklevel=user_frame()[1],
            )

    def _probe_at_output(self, examples: Examples) -> tuple[Probe, Array]:
        """The loss as a function of the output layer's net inputs, and their present values."""
        x, y, weights = examples.arrays
        *hidden, last = self.network_.layers
        bare = copy.copy(self.network_)  # the same weights, without the last activation
        bare.layers = [*hidden, copy.copy(last)]
        bare.layers[-1].activation = linear
        return self._probe(self.loss_function_, y, weights, last.activate), bare.predict(x)

    def _alpha(self, examples: Examples, noise: float) -> float:
        """Unless given: stronger for noisier targets, and for more inputs to fit the noise with."""
        if not is_auto(self.alpha):
            return checks.positive_number("alpha", self.alpha, or_zero=True)
        inputs = max(1, int(np.count_nonzero(self._input_scaling.spread)))
        room_to_overfit = min(inputs**1.5, _row_count(examples) / 3)
        alpha = self._PENALTY_STRENGTH * (noise + 0.025) * room_to_overfit * self._steepness
        return float(alpha / _weight_size(self.network_.layers[0]) ** 2)

    def _unexplained(self, examples: Examples, groups: list[Any]) -> list[float]:
        """The error on each group of rows, as a share of that of predicting the mean for all."""
        x, y, weights = examples.arrays
        mean = np.average(self._typical(y, weights), axis=0, weights=weights)
        at_mean = np.average(self._errors(mean, y, weights), weights=weights)
        errors = self._errors(self.network_.predict(x), y, weights)
        means = [np.average(errors[rows], weights=weights[rows]) for rows in groups]
        return [float(error / at_mean) if error < at_mean else 1.0 for error in means]

    def _errors(self, prediction: Array, y: Array, weights: Array) -> Array:
        """How far out each row is."""
        return np.asarray(np.sum((prediction - y) ** 2, axis=1))

    def _probe(
        self,
        loss: Any,
        y: Array,
        weights: Array,
        activation: Function = linear,
        in_batches: bool = False,
    ) -> Probe:
        """Ask for `in_batches` where the size of the result matters: a loss may sum its batch."""
        rows = max(self._batch_rows(len(y)), 0 if in_batches else _ROWS_IN_A_PROBE)
        batches = Batches.of(len(y), rows, min(rows, TAO_MIN_ROWS))
        order = np.random.default_rng(0).permutation(len(y)) if self.shuffle else np.arange(len(y))
        parts = [np.sort(order[batches.span(step)]) for step in range(batches.steps)]
        return Probe(Loss(loss), y, weights, parts, activation)

    def _typical(self, values: Array, weights: Array) -> Array:
        """The values that should set a scale: all of them as they are, unless a subclass knows."""
        return values

    def _adjust_thresholds(self, examples: Examples, held_out: Examples) -> None:
        """Fit the output thresholds to `examples`, if that lowers the loss on `held_out`."""


def spread_out(layer: Dense, rng: np.random.Generator) -> None:
    """Start a first hidden layer's units bending at different places among the scaled inputs.

    Glorot's start bends them all at the mean, and too gently when there are only a few inputs.
    """
    weight = layer.weight.data
    weight *= max(1, _weight_size(layer) / np.linalg.norm(weight, axis=0).mean())
    places = rng.uniform(-1.5, 1.5, layer.outputs)
    layer.threshold.data[...] = places * np.linalg.norm(weight, axis=0)


def _weight_size(layer: Dense) -> float:
    """A sigmoid is a tanh at half the scale, in and out, so its weights must be twice as large."""
    return 2.0 if built_in_name(layer.activation) == "sigmoid" else 1.0


def _row_count(examples: Examples) -> float:
    """A weight of 3 counts as three rows, but small weights don't make a table any smaller."""
    return max(float(examples.arrays[2].sum()), len(examples))


def row_ranks(table: Array) -> Array:
    """0, 1, 2… for the distinct rows, in an order that doesn't depend on where they stand."""
    keys = np.einsum("ij,j->i", table, np.sin(1 + np.arange(table.shape[1])))
    return np.unique(keys, return_inverse=True)[1]


def _set_aside(x: Array) -> Array | None:
    """A mask of a fifth of the rows, if there are enough. Equal rows stay together."""
    rank = row_ranks(x)
    distinct = int(rank.max()) + 1
    lowest, highest = x.min(axis=0), x.max(axis=0)
    has_every_case = distinct == 2 ** int(np.sum(lowest < highest))
    is_truth_table = has_every_case and np.all((x == lowest) | (x == highest))
    if distinct < 10 or is_truth_table:  # a truth table has no noise, and every row is needed
        return None
    return np.asarray(rank % 5 == 2)


def _padded(examples: Examples, batch_rows: int) -> Examples:
    """Fill the last batch with rows of weight 0, so that one compiled step serves every fold."""
    extra = -len(examples) % batch_rows
    rows = np.arange(len(examples) + extra)
    x, y, weights = examples.take(rows % len(examples)).arrays
    return Examples(x, y, weights * (rows < len(examples)))


def _without_equal_weights(examples: Examples) -> Examples:
    """Equal weights change nothing, and a loss that returns a scalar couldn't take them."""
    x, y, weights = examples.arrays
    return Examples(x, y) if weights.min() == weights.max() > 0 else examples
