"""Telling our own operations from a user's, which may have any name."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from tinygraph.core.operand import REGISTRY


def known_name(op: Any) -> str | None:
    """The name of one of our ops, or of NumPy's or SciPy's. None for any other function."""
    name, home = getattr(op, "__name__", ""), getattr(op, "__module__", None) or ""
    if hasattr(op, "ufunc") and REGISTRY.get(op.ufunc) is op:
        return name
    if isinstance(op, np.ufunc):
        homes = ["numpy", "scipy.special"]
    else:
        homes = [home] if f"{home}.".startswith(("tinygraph.ops.", "numpy.")) else []
    # functools.wraps copies the name and the module, so the module must also hold this very op.
    held = (
        getattr(sys.modules.get(each), key, None) for each in homes for key in (name, f"_{name}")
    )
    return name if any(function is op for function in held) else None
