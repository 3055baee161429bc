"""`MLPClassifier`: labels to one-hot targets, and outputs back to labels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils import column_or_1d
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight
from sklearn.utils.multiclass import check_classification_targets, unique_labels

import tinygraph as tg
from nn.activations import find_activation
from nn.data import Array, Examples
from nn.estimators.base import NetworkEstimator, own_copy
from nn.estimators.probe import Probe, check_width, overall, root_mean_square
from nn.losses import cross_entropy
from nn.objective import Loss


@dataclass(eq=False, repr=False, kw_only=True)
class MLPClassifier(ClassifierMixin, NetworkEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that scales its own inputs. See docs/estimators.md.

    Two classes use one sigmoid output, which stands for `classes_[1]`; more use a softmax. A
    matrix of 0s and 1s gets a sigmoid for each of its labels.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "differ", "differ", "same"]
    >>> nn.MLPClassifier(random_state=0).fit(X, y).predict(X).tolist()
    ['same', 'differ', 'differ', 'same']
    """

    loss: Any = "cross_entropy"
    class_weight: Any = None

    _USUAL_STEPS = 1500
    _STAGE_RATES = (1.0, 1.0, 0.1)
    _PENALTY_STRENGTH = 0.25

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Train for one epoch on these rows. The first call must list all the `classes`."""
        if isinstance(self.class_weight, str):
            raise ValueError("partial_fit sees part of the data: give class_weight as a dict.")
        with self._fitting():
            if not hasattr(self, "network_"):
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit.")
                self._declared_classes = unique_labels(classes)
            elif classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
                raise ValueError(f"classes must stay as they were at first, {self.classes_}.")
            return self._partial_fit(X, y, sample_weight)

    def predict(self, X: Any) -> Array:
        """The likeliest class of each row, or its 0s and 1s if there are several labels."""
        probabilities = self.predict_proba(X)
        if self._label_dtype is not None:
            return (probabilities > 0.5).astype(self._label_dtype)
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`."""
        outputs: Array = np.clip(self._outputs(X), 0, None)
        if self._label_dtype is not None:
            return np.minimum(outputs, 1)
        if outputs.shape[1] == 1:
            return np.hstack([1 - outputs, outputs]).clip(0, 1)
        outputs[~outputs.any(axis=1)] = 1  # outputs other than a softmax needn't sum to 1
        return np.asarray(outputs / outputs.sum(axis=1, keepdims=True))

    def predict_log_proba(self, X: Any) -> Array:
        """The logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on these rows."""
        self._check_target_order(y)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _checked_targets(self, y: Array, is_first: bool) -> Array:
        if y.ndim == 2 and y.shape[1] == 1:
            y = column_or_1d(y, warn=True)
        check_classification_targets(y)
        if y.ndim == 2 and not np.isin(y, (0, 1)).all():
            raise ValueError(
                "A y with several columns must hold 0s and 1s, a column for each label. For "
                "several multiclass targets, use sklearn.multioutput.MultiOutputClassifier."
            )
        if is_first:
            self._learn_classes(y)
        columns = () if self._label_dtype is None else self.classes_.shape
        if y.shape[1:] != columns:
            raise ValueError(f"y has shape {y.shape}, but it had {('rows', *columns)} at first.")
        if y.ndim == 1 and (unknown := set(y.tolist()) - set(self.classes_.tolist())):
            raise ValueError(f"y has {unknown}, which classes_ lacks: {self.classes_}.")
        return y

    def _reweighted(self, examples: Examples) -> Examples:
        if self.class_weight is None:
            return examples
        x, y, weights = examples.arrays
        if y.ndim == 2:
            return Examples(x, y, weights * compute_sample_weight(self.class_weight, y))
        counted = weights > 0
        classes = np.unique(y[counted]) if isinstance(self.class_weight, str) else self.classes_
        of_class = compute_class_weight(
            self.class_weight, classes=classes, y=y[counted], sample_weight=weights[counted]
        )
        return Examples(x, y, weights * ((y[:, None] == classes) @ of_class))

    def _learn_classes(self, y: Array) -> None:
        declared = self.__dict__.pop("_declared_classes", None)
        self._label_dtype = y.dtype if y.ndim == 2 else None  # set if there are several labels
        if y.ndim == 2:
            self.classes_ = np.arange(y.shape[1])
        else:
            self.classes_ = np.unique(y) if declared is None else declared
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_}: it needs at least two.")

    def _learn_targets(self, examples: Examples, is_first: bool, is_new_loss: bool) -> None:
        self.loss_function_ = "cross_entropy" if self._loss == "log_loss" else self._loss
        self._steepness = 1.0
        if Loss(self.loss_function_).function is cross_entropy:
            return
        y, weights = self._encode_targets(examples.y), examples.arrays[2]
        output = find_activation(self._output_activation())
        probe = self._probe(self._loss, y, weights, output, in_batches=True)
        if is_new_loss and y.shape[1] == 1:
            advice = "Two classes share one output: the probability of classes_[1]."
            check_width(replace(probe, loss=Loss(own_copy(self._loss))), advice, may_combine=False)
        if output is tg.sigmoid:
            _check_scores_zeros(probe)
        steepness = probe.steepness(np.zeros(y.shape[1]), likely=4 * y - 2)
        usual = find_activation(self._usual_output())(np.zeros(y.shape[1]))
        self._steepness = overall(steepness) / overall(root_mean_square(usual - y, weights))

    def _encode_targets(self, y: Array) -> Array:
        if y.ndim == 2:
            return y.astype(float)
        shown = self.classes_[1:] if len(self.classes_) == 2 else self.classes_
        return np.asarray(y[:, None] == shown, float)

    def _usual_output(self) -> str:
        return "softmax" if len(self.classes_) > 2 and self._label_dtype is None else "sigmoid"


def _check_scores_zeros(probe: Probe) -> None:
    """Refuse −y ln ŷ after a sigmoid: without a softmax, it drives every output to 1."""
    mixed = replace(probe, y=np.indices(probe.y.shape).sum(axis=0) % 2.0)
    if not any(mixed.slopes(z)[mixed.y == 0].any() for z in (0.1, -3.0, 3.0, -30.0, 30.0)):
        raise ValueError(
            "The loss ignores targets of 0, so it would predict 1 for every row. Two classes, or "
            "each of several labels, have one sigmoid output p: score 1 - p too, as in "
            "-t * np.log(p) - (1 - t) * np.log(1 - p)."
        )
