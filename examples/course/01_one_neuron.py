# %% [markdown]
# # 1. One neuron, by hand
#
# To learn, a neuron needs to know how its error changes with each weight. That is a derivative,
# and the chain rule gives it as **a product of simple slopes, taken from the error backwards**.

# %%
import matplotlib.pyplot as plt
import numpy as np
from showing import show

import tinygraph as tg

# %% [markdown]
# ## Forward
#
# The neuron weighs its inputs x, subtracts a threshold θ (a bias with the other sign), and
# squashes the result into (0, 1). The error E compares that output ŷ with the target y.
#
#     z = w · x − θ        ŷ = σ(z) = 1 / (1 + e^−z)        E = ½ (ŷ − y)²

# %%
x, y = np.array([1.0, 0.5]), 1.0
w, theta = np.array([-0.4, 0.6]), 0.3


def forward(w, theta):
    y_hat = 1 / (1 + np.exp(-(w @ x - theta)))
    return y_hat, 0.5 * (y_hat - y) ** 2


y_hat, error = forward(w, theta)
print(f"y_hat = {y_hat:.4f}, E = {error:.4f}")

# %% [markdown]
# ## Backward
#
# A weight moves z, z moves ŷ, and ŷ moves E. Each link has a slope that you can find on paper:
#
#     ∂E/∂ŷ = ŷ − y        ∂ŷ/∂z = ŷ (1 − ŷ)        ∂z/∂w = x        ∂z/∂θ = −1
#
# Multiply them, starting at the error. That order pays: ∂E/∂z is found once, and serves every
# weight and the threshold.

# %%
by_y_hat = y_hat - y
by_z = by_y_hat * y_hat * (1 - y_hat)
by_w, by_theta = by_z * x, -by_z
print(f"By hand:    dE/dw = {by_w.round(6)}, dE/dtheta = {by_theta:.6f}")

# %% [markdown]
# A derivative can always be checked without calculus: nudge one weight, and see how far E moves.
# But that runs the neuron again for every weight, where going backwards found them all at once.

# %%
nudge = 1e-6
nudged = np.array([forward(w + nudge * unit, theta)[1] - error for unit in np.eye(2)]) / nudge
print(f"By nudging: dE/dw = {nudged.round(6)}")
assert np.allclose(nudged, by_w)

# %% [markdown]
# ## The engine does the same
#
# A `Tensor` is an array that remembers how it was computed. Write the forward pass alone, and
# `backward()` leaves the derivative of E in each `.grad`. The names are for the picture.

# %%
weights = tg.Tensor(w, requires_grad=True, name="w")
threshold = tg.Tensor(theta, requires_grad=True, name="θ")
z = weights @ tg.Tensor(x, name="x") - threshold
output = tg.sigmoid(z)
E = 0.5 * (output - y) ** 2
z.name, output.name, E.name = "z", "ŷ", "E"
E.backward()

print(f"By engine:  dE/dw = {weights.grad.round(6)}, dE/dtheta = {threshold.grad:.6f}")
assert np.allclose(weights.grad, by_w) and np.isclose(threshold.grad, by_theta)
assert np.isclose(output.grad, by_y_hat) and np.isclose(z.grad, by_z)
show(tg.draw(E), "01_graph.png")

# %% [markdown]
# Follow the arrows for the values, and go against them for the gradients. `tg.explain` writes out
# the same steps. Find `by_y_hat` and `by_z` in it.

# %%
show(tg.explain(E))

# %% [markdown]
# ## Learning is stepping downhill
#
# Move each parameter against its derivative, scaled by a learning rate η, and repeat. Here the
# threshold is held still, so that the error can be drawn as a map over the two weights.

# %%
eta, path = 4.0, [w]
for _ in range(15):
    y_hat, _ = forward(path[-1], theta)
    path.append(path[-1] - eta * (y_hat - y) * y_hat * (1 - y_hat) * x)

errors = [forward(point, theta)[1] for point in path]
print(f"In 15 steps, E falls from {errors[0]:.4f} to {errors[-1]:.4f}.")
assert np.all(np.diff(errors) < 0)

w1, w2 = np.meshgrid(np.linspace(-2, 3, 60), np.linspace(-1, 3, 60))
_, heights = forward(np.stack([w1, w2], axis=-1), theta)
figure, ax = plt.subplots(figsize=(5.5, 3.8), layout="constrained")
figure.colorbar(ax.contourf(w1, w2, heights, 12, cmap="Blues"), label="error E")
ax.plot(*np.transpose(path), "o-", color="#D55E00", markersize=4)
ax.annotate("start", w, xytext=(-12, -16), textcoords="offset points")
ax.set(xlabel="$w_1$", ylabel="$w_2$", aspect="equal")
show(figure, "01_descent.png")

# %% [markdown]
# The path crosses the contours at right angles, and the steps shrink as the ground levels out.
#
# ## Try
#
# 1. Set the second input to 0. What is ∂E/∂w₂, and which way does the path run?
# 2. Start from `w = np.array([-6.0, 0.6])`. The neuron is now badly wrong, yet it hardly moves.
#    Which of the slopes is to blame? Lesson 4 has the cure.
