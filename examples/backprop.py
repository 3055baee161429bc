"""Backpropagation three ways: by the book, by autodiff, and compiled on real data."""

import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import nn
from nn import textbook

OUTPUT = Path("output")


def compare_signals():
    """For one sample, the engine's g_j and e_h beside the closed forms."""
    net = nn.MLP([2, 3, 2], init="uniform", seed=0)
    x, y = np.array([0.5, -1.0]), np.array([1.0, 0.0])
    automatic = nn.signals(net, x, y)

    v, gamma, w, theta = (p.data for p in net.parameters())
    b, y_hat = textbook.forward(x, v, gamma, w, theta)
    g = textbook.output_signal(y_hat, y)
    e = textbook.hidden_signal(b, w, g)

    print("One sample through a 2-3-2 sigmoid network")
    print(f"  {'':5}{'autodiff':>18}{'closed form':>18}")
    for letter, ours, by_hand in [("g", automatic.g, g), ("e", automatic.e[0], e)]:
        for unit, pair in enumerate(zip(ours, by_hand), 1):
            print(f"  {letter}_{unit:<3}" + "".join(f"{value:18.12f}" for value in pair))
    return net, x, y


def regression_data(seed=0):
    """x₁² + x₂² on 2,000 points, of which the last 100 are held out."""
    X = np.random.default_rng(seed).integers(1, 2001, (2000, 2))
    X = (X - X[:1900].mean(axis=0)) / X[:1900].std(axis=0)
    Y = np.sum(X**2, axis=1, keepdims=True)
    return X[:1900], Y[:1900], X[1900:], Y[1900:]


def worked_regression():
    """Some starts stall in a local minimum, so train ten and keep the best on the training set."""
    X, Y, X_test, Y_test = regression_data()
    began, nets = time.perf_counter(), []
    for seed in range(10):
        net = nn.MLP([2, 5, 1], hidden="tansig", output="linear", init="uniform", seed=seed)
        momentum = nn.Momentum(0.01, momentum=0.4, dampen=False)
        history = nn.fit(net, X, Y, optimizer=momentum, epochs=2000, seed=seed)
        nets.append(net)
    seconds = time.perf_counter() - began

    errors = [np.mean((net.predict(X) - Y) ** 2) for net in nets]
    best = nets[np.argmin(errors)]
    print("\nx1^2 + x2^2 with a 2-5-1 network, from ten starts of 3.8 million steps each")
    stalled = [error for error in errors if error > 0.002]
    print(f"  {len(stalled)} of 10 starts stalled, at a training MSE of", np.round(stalled, 3))
    print(f"  test MSE of the best: {np.mean((best.predict(X_test) - Y_test) ** 2):.6f}")
    print(f"  {seconds:.1f} s in all, {history.engine}")

    figure, ax = plt.subplots(figsize=(6, 4), layout="constrained")
    ax.scatter(X_test[:, 0], Y_test, s=60, facecolors="none", edgecolors="gray", label="target")
    ax.scatter(X_test[:, 0], best.predict(X_test), s=12, label="prediction")
    ax.set(xlabel="$x_1$", ylabel="$x_1^2 + x_2^2$", title="The 100 held-out points")
    ax.legend()
    figure.savefig(OUTPUT / "regression.png", dpi=130)


def digits():
    X, labels = load_digits(return_X_y=True)
    X, X_test, labels, labels_test = train_test_split(
        X / 16, labels, stratify=labels, random_state=0
    )
    net, began = nn.MLP([64, 32, 10], seed=0), time.perf_counter()
    history = nn.fit(net, X, np.eye(10)[labels], optimizer=nn.SGD(0.5), epochs=100, seed=0)
    seconds = time.perf_counter() - began

    print("\nHandwritten digits with a 64-32-10 sigmoid network, one example a step")
    print(f"  held-out accuracy: {np.mean(net.predict(X_test).argmax(axis=1) == labels_test):.1%}")
    print(f"  {seconds:.2f} s, {history.engine}")


def draw_and_explain(net, x, y):
    drawing = nn.draw(net, x, y)
    try:
        picture = drawing.save(OUTPUT / "network.svg")
    except ImportError as error:  # it names the system libraries that are missing
        print(f"\n{error}")
        picture = drawing.save(OUTPUT / "network.dot")
    X, Y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0]
    xor = nn.MLP([2, 3, 1], init="uniform", seed=0)
    nn.lesson(xor, X, Y).save(OUTPUT / "lesson.html")
    print("\nOpen these:")
    for name in (picture.name, "lesson.html", "regression.png"):
        print(" ", (OUTPUT / name).resolve())


if __name__ == "__main__":
    OUTPUT.mkdir(exist_ok=True)
    sample = compare_signals()
    worked_regression()
    digits()
    draw_and_explain(*sample)
