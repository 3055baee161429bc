"""Every derivative that the engine knows. Importing a family registers it with NumPy.

These families are all that a network needs. The others, listed in `rest_of_numpy`, load when
NumPy is first asked for something more.
"""

from tinygraph.ops import (  # noqa: F401
    activations,
    arithmetic,
    casting,
    indexing,
    logic,
    matmul,
    reductions,
    shapes,
)
