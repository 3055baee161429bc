# What type checkers and editors see of the names that __init__.py loads on first use.
from nn import activations as activations, losses as losses, textbook as textbook
from nn.backprop import Signals as Signals, signals as signals
from nn.estimators import MLPClassifier as MLPClassifier, MLPRegressor as MLPRegressor
from nn.history import History as History
from nn.layers import MLP as MLP, Dense as Dense, hidden_sizes as hidden_sizes
from nn.losses import (
    absolute_error as absolute_error,
    cross_entropy as cross_entropy,
    focal as focal,
    huber as huber,
    lmls as lmls,
    log_cosh as log_cosh,
    pinball as pinball,
    poisson as poisson,
    squared_error as squared_error,
    tao as tao,
)
from nn.module import Module as Module
from nn.optimizers import (
    SGD as SGD,
    Adam as Adam,
    AdaptiveRate as AdaptiveRate,
    Momentum as Momentum,
    Optimizer as Optimizer,
    Rprop as Rprop,
)
from nn.penalties import L2 as L2, Tradeoff as Tradeoff
from nn.saving import load as load, save as save
from nn.show.derivation import explain as explain
from nn.show.lesson.page import lesson as lesson
from nn.show.network import draw as draw
from nn.show.plots import (
    plot_boundary as plot_boundary,
    plot_gradients as plot_gradients,
    plot_history as plot_history,
    plot_predictions as plot_predictions,
)
from nn.training.fit import fit as fit
from nn.training.gradcheck import gradcheck as gradcheck
from nn.training.non_finite import NonFiniteError as NonFiniteError
from nn.training.second_order import LBFGS as LBFGS, LevenbergMarquardt as LevenbergMarquardt
