"""Public names whose modules, and the packages behind them, load on first use."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def export_lazily(namespace: dict[str, Any], modules: dict[str, str]) -> None:
    """Give a package these names. `modules` maps a module to its names, split by spaces."""
    package = namespace["__name__"]
    homes = {name: module for module, names in modules.items() for name in names.split()}

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module = import_module(f"{package}.{homes[name]}")
        namespace[name] = module if name == homes[name] else getattr(module, name)
        return namespace[name]

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: sorted({*namespace, *homes})
    namespace["__all__"] = sorted(homes)
