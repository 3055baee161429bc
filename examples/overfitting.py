"""A large network learns the noise in 40 points. Early stopping cures that, and so does L2."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV, KFold

import nn


def truth(x):
    return np.sin(1.5 * x)


def network(**options):
    """No penalty unless one is asked for, and long enough to overfit."""
    options = {"alpha": 0, "max_iter": 10_000, "learning_rate": "constant", **options}
    return nn.MLPRegressor(40, "tanh", random_state=0, **options)


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (40, 1))
    y = truth(x[:, 0]) + rng.normal(0, 0.3, len(x))

    stopped = network(early_stopping=True, validation_fraction=0.25, n_iter_no_change=2000)
    lambdas = {"alpha": [0.0001, 0.001, 0.01, 0.1, 1, 10]}
    search = GridSearchCV(
        network(max_iter=3000), lambdas, cv=KFold(4), scoring="neg_mean_squared_error"
    )
    models = {
        "no cure": network().fit(x, y),
        "early stopping": stopped.fit(x, y),
        "cross-validated λ": search.fit(x, y).best_estimator_,
    }

    grid = np.linspace(x.min(), x.max(), 300)[:, None]
    figure, (fits, (curves, stopping, choice)) = plt.subplots(
        2, 3, figsize=(11, 6.5), layout="constrained"
    )
    errors = {}
    print(f"{'Mean squared error':20}{'on the data':>12}{'from the true curve':>21}")
    for (name, model), ax in zip(models.items(), fits):
        curve = model.predict(grid)
        seen, true = np.mean((model.predict(x) - y) ** 2), np.mean((curve - truth(grid[:, 0])) ** 2)
        errors[name] = seen, true
        in_ascii = name.replace("λ", "L2")  # not every stdout can print Greek
        print(f"  {in_ascii:18}{seen:12.3f}{true:21.3f}")
        ax.scatter(x, y, s=12, color="gray")
        ax.plot(grid, truth(grid), "k--", linewidth=1, label="true curve")
        ax.plot(grid, curve, label="network")
        ax.set(title=name, xlabel="$x$", ylim=(-2.2, 2.2))
    fits[0].legend()
    print(f"Early stopping kept epoch {stopped.history_.best_epoch + 1}.")
    print(f"Cross-validation chose alpha = {search.best_params_['alpha']}.")

    models["no cure"].history_.plot(curves).set(xscale="log")
    stopped.history_.plot(stopping).set(xscale="log")
    stopping.legend(loc="upper right", fontsize="x-small")
    choice.loglog(lambdas["alpha"], -search.cv_results_["mean_test_score"], "o-")
    choice.set(xlabel="λ", ylabel="cross-validated error")
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/overfitting.png", dpi=130)
    print("Saved output/overfitting.png")
    return errors


if __name__ == "__main__":
    main()
