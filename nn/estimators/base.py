"""What the classifier and the regressor share: from a user's table to scaled examples."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from nn import checks
from nn.activations import Activation
from nn.data import Array, Examples, column_labels
from nn.estimators.settings import continued, is_auto, our_activation, without_state
from nn.estimators.tables import Scaling, as_weights, check_order, dense, naming_columns
from nn.estimators.training import Training, spread_out
from nn.history import History
from nn.layers import MLP
from nn.module import Module
from nn.optimizers import Optimizer

_X_FORM = {"dtype": np.float64, "accept_sparse": "csr"}


class NetworkEstimator(Training):
    loss: Any
    _given_loss: Any  # the `loss` of the last fit,
    _loss: Any  # and what was trained in its place
    _asked: Optimizer  # as the settings of the last fit gave it
    _split_seed: int | None

    # What a subclass supplies.

    def _checked_targets(self, y: Array, is_first: bool) -> Array:
        raise NotImplementedError

    def _learn_targets(self, examples: Examples, is_first: bool, is_new_loss: bool) -> None:
        """Prepare `_encode_targets`, `_usual_output`, `loss_function_` and `_steepness`."""
        raise NotImplementedError

    def _encode_targets(self, y: Array) -> Array:
        raise NotImplementedError

    def _usual_output(self) -> Activation:
        raise NotImplementedError

    def _reweighted(self, examples: Examples) -> Examples:
        """The rows given to `fit`, with any class weights, before any are dropped or held out."""
        return examples

    # The public methods.

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, validation: Any = None) -> Self:
        """Train a new network, or with `warm_start` the present one.

        `validation=(X, y)` or `(X, y, sample_weight)` turns on early stopping against those rows.
        """
        is_first = not (self.warm_start and hasattr(self, "network_"))
        with self._fitting():
            if is_first:
                self._start_afresh()
            examples = self._training_rows(X, y, sample_weight, is_first)
            examples, held_out = self._split(examples, validation)
            examples = self._set_up(examples, is_first)
            self.history_ = History()
            epochs = self._epochs(len(examples))
            if held_out is None:
                self._train_in_stages(examples, epochs, is_first)
            else:
                self._train_until_overfitting(examples, self._encoded(held_out), epochs)
            self._warn_if_no_better_than_constant(examples)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any) -> Self:
        is_first = not hasattr(self, "network_")
        if self.early_stopping:
            raise ValueError("partial_fit trains for one epoch: set early_stopping=False.")
        if is_first:
            self._start_afresh()
            self.history_ = History()
        examples = self._training_rows(X, y, sample_weight, is_first)
        before = self._last_table
        examples = self._set_up(examples, is_first)
        self._train_one_epoch(examples, is_repeat=self._last_table == before)
        return self

    def encode(self, X: Any, y: Any = None) -> tuple[Array, Array | None]:
        """The scaled inputs, and targets if `y` is given, as `network_` sees them."""
        check_is_fitted(self)
        if y is None:
            with self._checking_inputs(X):
                x = validate_data(self, X, reset=False, **_X_FORM)
            return self._input_scaling.apply(dense(x)), None
        examples = self._encoded(self._validated(X, y, None, is_first=False))
        return examples.x, examples.y

    @property
    def coefs_(self) -> list[Array]:
        return [weight for weight, _ in self._unscaled_layers()]

    @property
    def intercepts_(self) -> list[Array]:
        return [bias for _, bias in self._unscaled_layers()]

    def _unscaled_layers(self) -> list[tuple[Array, Array]]:
        """Weights and biases with the scaling folded in, so that they apply to the raw data."""
        layers = [
            (layer.weight.data.copy(), -layer.threshold.data) for layer in self.network_.layers
        ]
        (weight, bias), scaling = layers[0], self._input_scaling
        divisor = np.where(scaling.spread > 0, scaling.spread, np.inf)
        layers[0] = weight / divisor[:, None], bias - scaling.offset @ weight
        return layers

    @property
    def loss_curve_(self) -> list[float]:
        return self.history_.loss

    @property
    def loss_(self) -> float:
        return self.history_.loss[-1]

    @property
    def n_iter_(self) -> int:
        return len(self.history_.loss)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "network_" in state and "_labels" not in state:
            self._upgrade_from_0_1(self.loss_function_)

    def _upgrade_from_0_1(self, loss: Any) -> None:
        """Supply what version 0.1.0 didn't keep, for an estimator that it fitted with `loss`."""
        self._labels: dict[str, list[str] | None] = {"X": None, "y": None}
        self._last_table, self._split_seed = b"", None
        self._asked = without_state(self.optimizer_)
        with suppress(ValueError):  # set_params may have changed the solver since, to anything
            if type(asked := self._new_optimizer()) is type(self.optimizer_):
                self._asked = asked  # as it began, before it adapted its rate or its damping
        self._given_loss, self._loss = loss, own_copy(loss)

    # From a table to scaled examples.

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Undo a fit that fails: it must not leave, say, the new scaling beside the old network."""
        before = dict(vars(self))
        changed_in_place = ["network_", "optimizer_", "_rng"] if "network_" in before else []
        if isinstance(before.get("_loss"), Module):
            changed_in_place += ["_loss", "loss_function_"]
        copies = copy.deepcopy({key: before[key] for key in changed_in_place})
        try:
            with np.errstate(all="ignore"):  # losses are tried where they may be undefined
                yield
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before | copies)
            raise

    def _start_afresh(self) -> None:
        self._rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        self._rows_seen, self._last_table, self._split_seed = 0.0, b"", None

    @contextmanager
    def _checking_inputs(self, X: Any) -> Iterator[None]:
        """Add to scikit-learn's checks. If X has other labels, its error names them already."""
        is_relabelled = self._labels["X"] and column_labels(X) not in (None, self._labels["X"])
        with nullcontext() if is_relabelled else naming_columns("X", X):
            yield
        check_order("X", X, self._labels["X"])

    def _validated(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Examples:
        if is_first:
            self._labels = {"X": column_labels(X), "y": column_labels(y)}
        with self._checking_inputs(X), naming_columns("y", y, text_is_fine=is_classifier(self)):
            x, targets = validate_data(self, X, y, reset=is_first, multi_output=True, **_X_FORM)
            targets = self._checked_targets(dense(targets), is_first)
        self._check_target_order(y)
        return Examples(dense(x), targets, as_weights(sample_weight, len(targets)))

    def _check_target_order(self, y: Any) -> None:
        check_is_fitted(self, "_labels")
        check_order("y", y, self._labels["y"])

    def _training_rows(self, X: Any, y: Any, sample_weight: Any, is_first: bool) -> Examples:
        self._check_settings()
        examples = self._reweighted(self._validated(X, y, sample_weight, is_first))
        counted = examples.arrays[2] > 0
        if not counted.any():
            raise ValueError("Every row has weight zero: there is nothing to train on.")
        return examples if counted.all() else examples.take(counted)

    def _split(self, examples: Examples, validation: Any) -> tuple[Examples, Examples | None]:
        if validation is not None:
            if not isinstance(validation, (tuple, list)) or len(validation) not in (2, 3):
                raise ValueError("validation must be (X, y) or (X, y, sample_weight).")
            X, y, weights = (*validation, None)[:3]
            return examples, self._reweighted(self._validated(X, y, weights, is_first=False))
        if not self.early_stopping:
            return examples, None
        if self._split_seed is None:  # a warm start must not train on the rows held out before
            self._split_seed = int(self._rng.integers(2**31))
        has_classes = is_classifier(self) and examples.y.ndim == 1
        parts = train_test_split(
            *examples.arrays,
            test_size=checks.fraction("validation_fraction", self.validation_fraction),
            stratify=examples.y if has_classes else None,
            random_state=self._split_seed,
        )
        return Examples(*parts[::2]), Examples(*parts[1::2])

    def _set_up(self, examples: Examples, is_first: bool) -> Examples:
        """Learn the scaling from the training rows, scale them, and get ready to train."""
        x, y, weights = examples.arrays
        numbers = (np.ascontiguousarray(a) for a in (x, y, weights) if a.dtype.kind in "fiub")
        self._last_table = b"".join(hashlib.sha256(array.data).digest() for array in numbers)
        asked = self._new_optimizer()
        self.optimizer_ = asked if is_first else continued(self.optimizer_, self._asked, asked)
        self._asked = self._new_optimizer()
        self._input_scaling = Scaling.of(x, weights, None if is_first else self._input_scaling)
        is_new_loss = is_first or self.loss != self._given_loss
        if is_new_loss:
            self._given_loss, self._loss = self.loss, own_copy(self.loss)
        self._learn_targets(examples, is_first, is_new_loss)
        examples = self._encoded(examples)
        if is_first:
            self.network_ = self._new_network(examples, self._rng)
            return examples
        wanted = self._new_network(examples, np.random.default_rng(0))
        if wanted.sizes != self.network_.sizes:
            raise ValueError(
                f"Can't go on training a network of sizes {self.network_.sizes} as {wanted.sizes}."
            )
        for layer, new in zip(self.network_.layers, wanted.layers):
            layer.activation = new.activation
        return examples

    def _new_network(self, examples: Examples, rng: np.random.Generator) -> MLP:
        sizes = [examples.x.shape[1], *self._hidden_sizes(), examples.y.shape[1]]
        network = MLP(sizes, our_activation(self.activation), self._output_activation(), seed=rng)
        if len(sizes) > 2:
            spread_out(network.layers[0], rng)
        return network

    def _encoded(self, examples: Examples) -> Examples:
        x, y = self._input_scaling.apply(examples.x), self._encode_targets(examples.y)
        return Examples(x, y, examples.weights)

    def _output_activation(self) -> Any:
        given = self.output_activation
        return self._usual_output() if is_auto(given) else our_activation(given)

    def _outputs(self, X: Any) -> Array:
        x, _ = self.encode(X)
        return self.network_.predict(x)


def own_copy(loss: Any) -> Any:
    """A Module is trained with the network, and a fit must not change a parameter."""
    return copy.deepcopy(loss) if isinstance(loss, Module) else loss
