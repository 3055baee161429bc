# What type checkers and editors see of the names that __init__.py loads on first use.
from tinygraph.ops.activations import (
    log_softmax as log_softmax,
    logsumexp as logsumexp,
    relu as relu,
    sigmoid as sigmoid,
    softmax as softmax,
    softplus as softplus,
)
from tinygraph.show.graph.draw import draw as draw
from tinygraph.show.math.derivation import explain as explain
from tinygraph.tensor import Tensor as Tensor, no_grad as no_grad
from tinygraph.transforms.custom import primitive as primitive
from tinygraph.transforms.derivatives import (
    grad as grad,
    hessian as hessian,
    jacobian as jacobian,
    jvp as jvp,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from tinygraph.transforms.gradcheck import gradcheck as gradcheck
