"""The textbook threshold network, its losses and its training methods, on top of tinygraph."""

from tinygraph.core.lazy import export_lazily

export_lazily(
    globals(),
    {
        "module": "Module",
        "layers": "Dense MLP hidden_sizes",
        "backprop": "signals Signals",
        "textbook": "textbook",
        "activations": "activations",
        "losses": "losses squared_error lmls cross_entropy absolute_error huber log_cosh "
        "pinball focal poisson tao",
        "penalties": "L2 Tradeoff",
        "optimizers": "Optimizer SGD Momentum AdaptiveRate Adam Rprop",
        "training.second_order": "LBFGS LevenbergMarquardt",
        "training.fit": "fit",
        "training.non_finite": "NonFiniteError",
        "training.gradcheck": "gradcheck",
        "history": "History",
        "estimators": "MLPClassifier MLPRegressor",
        "saving": "save load",
        "show.network": "draw",
        "show.plots": "plot_history plot_boundary plot_predictions plot_gradients",
        "show.derivation": "explain",
        "show.lesson.page": "lesson",
    },
)
