"""`MLPRegressor`: targets to about unit size, and outputs back to the user's units."""

from __future__ import annotations

import copy
import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils import check_array

import tinygraph as tg
from nn import losses
from nn.activations import built_in_name, find_activation, linear
from nn.data import Array, Examples
from nn.estimators.base import NetworkEstimator, own_copy
from nn.estimators.probe import Probe, check_width, overall, root_mean_square
from nn.estimators.tables import Scaling, clipped
from nn.estimators.training import row_ranks
from nn.estimators.units import InTargetUnits, units_of_prediction
from nn.history import History
from nn.objective import Loss, Objective
from nn.optimizers import Adam, AdaptiveRate, Rprop
from nn.training.second_order import WholeSetOptimizer

# These fit the mean on the scale of any table, so there is nothing to find out about them.
_PLAIN_LOSSES = (losses.squared_error, losses.cross_entropy, losses.focal)
_TRIAL_STEPS, _FEWEST_TRIAL_ROWS = 800, 20
_ONE_FOR_EACH_COLUMN = (
    "It has one for each column of y. For several quantiles, repeat y's column once for each of "
    "them: fit(X, np.column_stack([y, y, y]))."
)


@dataclass(eq=False, repr=False, kw_only=True)
class MLPRegressor(MultiOutputMixin, RegressorMixin, NetworkEstimator):  # type: ignore[misc]
    """A scikit-learn regressor that scales its own inputs and targets. See docs/estimators.md.

    A loss given by name works on the scaled targets. A function gets them in your own units.

    >>> X = np.linspace(0, 100, 50)[:, None]
    >>> model = nn.MLPRegressor(random_state=0).fit(X, X[:, 0] ** 2)
    >>> model.score(X, X[:, 0] ** 2) > 0.99
    True
    """

    loss: Any = "squared_error"

    _USUAL_STEPS = 3000
    _STAGE_RATES = (1.0, 1.0, 0.5, 0.2, 0.03)
    _PENALTY_STRENGTH = 0.6

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows."""
        with self._fitting():
            return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """A value for each row, or a column for each target if there are several."""
        outputs = self._outputs(X)
        predictions: Array = self._target_scaling.undo(outputs)
        return predictions[:, 0] if predictions.shape[1] == 1 else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The R² of `predict` on these rows."""
        self._check_target_order(y)
        return float(super().score(X, y, sample_weight))

    def _upgrade_from_0_1(self, loss: Any) -> None:
        super()._upgrade_from_0_1(loss.function if isinstance(loss, InTargetUnits) else loss)
        # Further training must keep the output and the kind of scale that the weights are for.
        last = self.network_.layers[-1]
        output, width = built_in_name(last.activation), last.outputs
        self._is_positive = output == "softplus"
        self._own_units: tuple[Array, Array] | None = None
        is_clipped = output == "linear" and Loss(self._loss).formula is not losses.squared_error
        self._always_clips = is_clipped
        self._best_levels: Array | None = np.full(width, 0 if is_clipped else np.inf)

    def _checked_targets(self, y: Array, is_first: bool) -> Array:
        y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        return y.reshape(len(y), -1)

    def _learn_targets(self, examples: Examples, is_first: bool, is_new_loss: bool) -> None:
        _, y, weights = examples.arrays
        if not is_first:
            self._check_columns(y)
        if is_new_loss:
            probe = self._probe(own_copy(self._loss), y, weights)  # a Module may keep what it sees
            if not self._is_loss_by_name():
                check_width(probe, _ONE_FOR_EACH_COLUMN, may_combine=True)
            self._best_levels = None
            self._always_clips = False
            self._is_positive = _needs_positive_predictions(probe)
            self._own_units = None if probe.loss.is_ours else units_of_prediction(probe)
        earlier = None if is_first else self._target_scaling
        is_calibrated = not is_new_loss and isinstance(self.loss_function_, InTargetUnits)
        calibrated = self.loss_function_ if is_calibrated else None
        is_robust = self._discounts_outliers(y, weights) | self._always_clips
        if self._best_levels is None:
            self._best_levels = self._levels_by_trial(examples, is_robust)
        levels = np.where(is_robust, 0 if self._best_levels is None else self._best_levels, np.inf)
        self._scale(y, weights, levels, earlier, calibrated)

    def _scale(
        self,
        y: Array,
        weights: Array,
        levels: Array,
        earlier: Scaling | None = None,
        calibrated: InTargetUnits | None = None,
    ) -> None:
        """Scale the targets as if `clipped` at these levels, and fit the loss to that scale."""
        self._levels = levels
        self._target_scaling: Scaling = self._scaling_for(y, weights, levels, earlier)
        self.loss_function_, self._steepness = self._loss_for(self._target_scaling), 1.0
        if isinstance(self.loss_function_, InTargetUnits):
            compares = isinstance(self.optimizer_, (WholeSetOptimizer, AdaptiveRate))
            probe = self._probe(self._loss, y, weights, in_batches=True)
            scaling = self._target_scaling
            centre, likely = scaling.moments.mean_, y
            if self._has_own_units():
                centre = scaling.undo(0)
                likely = scaling.undo(self._typical(scaling.apply(y), weights))
            steepness = probe.steepness(centre, likely)
            self.loss_function_.calibrate(probe, steepness, calibrated, compares)
        elif Loss(self._loss).function not in _PLAIN_LOSSES:
            mean = self._target_scaling.apply(self._target_scaling.moments.mean_)
            probe = self._probe(self._loss, self._encode_targets(y), weights)
            self._steepness = overall(probe.steepness(mean, probe.y))

    def _is_loss_by_name(self) -> bool:
        return Loss(self._loss).function in losses.LOSSES.values()

    def _has_own_units(self) -> bool:
        """Whether the predictions are scaled for the loss, and not like the targets."""
        return self._own_units is not None and find_activation(self._output_activation()) is linear

    def _loss_for(self, scaling: Scaling) -> Any:
        return self._loss if self._is_loss_by_name() else InTargetUnits(self._loss, scaling)

    def _scaling_for(
        self, y: Array, weights: Array, levels: Any, earlier: Scaling | None = None
    ) -> Scaling:
        output, width = find_activation(self._output_activation()), y.shape[1]
        standard = Scaling.of(clipped(y, weights, levels), weights, earlier)
        moments = standard.moments
        if output is linear and self._own_units is not None:
            centre, spread = self._own_units
            return Scaling(moments, spread, centre / spread)
        if output is linear:
            return standard
        if output in (tg.softplus, tg.relu):  # a shift would cost these their sign
            size = np.hypot(moments.mean_, standard.spread)
            if not self._is_loss_by_name():  # which may take the logarithm of the prediction
                size[size == 0] = 1
            return Scaling(moments, size, np.zeros(width))
        return Scaling(moments, np.ones(width), np.zeros(width))  # its range is the user's choice

    def _discounts_outliers(self, y: Array, weights: Array) -> Array:
        """For each column, whether the slope grows less than in proportion to the error."""
        if Loss(self._loss).function in _PLAIN_LOSSES or self._has_own_units():
            return np.zeros(y.shape[1], bool)
        scaling = self._scaling_for(y, weights, 0)
        loss, far = self._loss_for(scaling), scaling.apply(y)
        near = clipped(far, weights, 0, deviations=0.7)
        centre = np.average(near, axis=0, weights=weights)
        errors = [root_mean_square(targets - centre, weights) for targets in (far, near)]
        slopes = [self._probe(loss, each, weights).steepness(centre, each) for each in (far, near)]
        return np.asarray(slopes[0] / slopes[1] < (errors[0] / errors[1]) ** 0.9)

    def _levels_by_trial(self, examples: Examples, is_robust: Array) -> Array | None:
        """How much of each column's tail should set its scale, or None if there is no choice.

        Far values may be outliers, whose scale would hide the rest, or the very thing to predict,
        which a small scale would put out of reach. Only a fit can tell which.
        """
        _, y, weights = examples.arrays
        if not is_robust.any() or len(y) < _FEWEST_TRIAL_ROWS:
            return None
        choices = [np.where(is_robust, 0, np.inf)]
        narrowest = self._scaling_for(y, weights, choices[0])
        spread, widest = narrowest.spread, self._scaling_for(y, weights, np.inf).spread
        level = 0
        while np.any(widest > 2 * spread) and (level := level + 1) <= math.log2(len(y)):
            wider = self._scaling_for(y, weights, choices[0] + level).spread
            if np.any(grown := wider > 2 * spread):
                choices.append(np.where(grown, level, choices[-1]))
                spread = np.where(grown, wider, spread)
        if len(choices) == 1:
            return None
        judge = self._probe(self._loss_for(narrowest), narrowest.apply(y), weights)
        errors = []
        for levels in choices:
            predictions = narrowest.apply(self._cross_predictions(examples, levels))
            columns = np.eye(y.shape[1], dtype=bool)
            errors.append([judge.mean(np.where(only, predictions, judge.y)) for only in columns])
        best = np.nan_to_num(errors, nan=np.inf, posinf=np.inf).argmin(axis=0)
        chosen = np.array(choices)[best, np.arange(y.shape[1])]
        return np.where(is_robust, chosen, 0)

    def _cross_predictions(self, examples: Examples, levels: Array) -> Array:
        """Each half of the rows, as predicted after a short fit to the other half."""
        trial = copy.copy(self)
        trial.solver, trial.alpha, trial.batch_size, trial.verbose = "adam", "auto", "auto", False
        trial.learning_rate, trial.learning_rate_init, trial.shuffle = "decaying", 0.01, True
        trial._rng, trial.optimizer_ = np.random.default_rng(0), Adam()
        trial._loss = own_copy(self.loss)
        trial._scale(examples.y, examples.arrays[2], levels)
        is_odd = row_ranks(np.hstack([examples.x, examples.y])) % 2 == 1
        examples, outputs = trial._encoded(examples), np.empty(examples.y.shape)
        for rows in is_odd, ~is_odd:
            outputs[~rows] = trial._after_short_fit(examples.take(rows), examples.x[~rows])
        return np.asarray(trial._target_scaling.undo(outputs))

    def _after_short_fit(self, examples: Examples, x: Array) -> Array | float:
        """The outputs for `x`, or NaN if training fails. The real fit reports a faulty loss."""
        self.network_ = self._new_network(examples, self._rng)
        self.optimizer_, self.history_ = self._new_optimizer(), History()
        # A stage is too short for "auto" to compile, but all the stages share the code. Only our
        # own is sure to compile, and a failed attempt would use up a loss's random numbers.
        if self.engine == "auto" and Objective(self.network_, self.loss_function_).goes_row_by_row:
            self.engine = "compiled"
        epochs = _TRIAL_STEPS * self._batch_rows(len(examples)) // len(examples)
        try:
            self._train_in_stages(examples, max(len(self._STAGE_RATES), epochs), is_first=True)
        except ValueError:
            return np.nan
        return self.network_.predict(x)

    def _adjust_thresholds(self, examples: Examples, held_out: Examples) -> None:
        """Move the output thresholds to where the loss is lowest.

        The slope of a loss with a corner doesn't fade near the best fit, so the steps leave the
        outputs jittering. Where many targets are nearly equal, that decides what a quantile covers.
        """
        if not np.isfinite(self._levels).any():
            return
        probe, z = self._probe_at_output(examples)
        rule, shift = Rprop(min_step=1e-12, max_step=0.01), np.zeros(z.shape[1])
        state = rule.start(shift)
        for _ in range(40):
            slopes = probe.slopes(z + shift)
            slope, size = probe.weights @ slopes, probe.weights @ np.abs(slopes)
            slope[np.abs(slope) < 1e-9 * size] = 0  # flat, but for rounding
            shift, state = rule.update(shift, slope, state, 0.001)
        probe, z = self._probe_at_output(held_out)
        if probe.mean(z + shift) < probe.mean(z):
            threshold = self.network_.layers[-1].threshold
            threshold.data = threshold.data - shift

    def _unscaled_layers(self) -> list[tuple[Array, Array]]:
        *layers, (weight, bias) = super()._unscaled_layers()
        output = built_in_name(self.network_.layers[-1].activation)
        if output in ("linear", "relu"):  # f(cz) = cf(z)
            weight, bias = weight * self._target_scaling.spread, self._target_scaling.undo(bias)
        return [*layers, (weight, bias)]

    def _check_columns(self, y: Array) -> None:
        if y.shape[1] != (width := len(self._target_scaling.spread)):
            raise ValueError(f"y has {y.shape[1]} column(s), but it had {width} in training.")

    def _encode_targets(self, y: Array) -> Array:
        self._check_columns(y)
        return self._target_scaling.apply(y)

    def _usual_output(self) -> str:
        return "softplus" if self._is_positive else "linear"

    def _errors(self, prediction: Array, y: Array, weights: Array) -> Array:
        """Residual × slope: r² for squared error, |r| for absolute error, r²/ŷ for Poisson's."""
        if Loss(self._loss).function in _PLAIN_LOSSES:
            return super()._errors(prediction, y, weights)
        probe = self._probe(self.loss_function_, y, weights, in_batches=True)
        typical, is_constant = self._typical(y, weights), prediction.ndim == 1
        slopes = probe.slopes_near(prediction, typical) if is_constant else probe.slopes(prediction)
        return np.asarray(np.abs((prediction - typical) * slopes).sum(axis=1))

    def _typical(self, values: Array, weights: Array) -> Array:
        if self._has_own_units():  # the outputs are of about unit size, but these are not
            scaling = self._target_scaling
            return np.asarray(scaling.moments.transform(scaling.undo(values)))
        return clipped(values, weights, self._levels)


def _needs_positive_predictions(probe: Probe) -> bool:
    """Whether the loss is undefined below zero, or falls without limit there, as Poisson's does."""
    if probe.loss.is_ours or probe.y.min() < 0:
        return probe.loss.formula is losses.poisson
    # Such targets keep the predictions well above zero, and would train badly without a shift.
    deviation = probe.y.std(axis=0)
    if np.any((deviation > 0) & (probe.y.min(axis=0) > 5 * deviation)):
        return False
    far = 1e12 * (1 + probe.y.max())
    return math.isfinite(probe.mean(far)) and not probe.mean(-far) > -math.sqrt(far)
