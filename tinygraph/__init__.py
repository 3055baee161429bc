"""A minimal reverse-mode autodiff engine: Tensor nodes and backward closures, on NumPy."""

from tinygraph import ops  # noqa: F401  (registers the operations with NumPy)
from tinygraph.core.lazy import export_lazily

export_lazily(
    globals(),
    {
        "tensor": "Tensor no_grad",
        "transforms.custom": "primitive",
        "ops.activations": "sigmoid relu softplus softmax log_softmax logsumexp",
        "transforms.derivatives": "grad value_and_grad jacobian hessian vjp jvp",
        "transforms.gradcheck": "gradcheck",
        "show.graph.draw": "draw",
        "show.math.derivation": "explain",
    },
)
