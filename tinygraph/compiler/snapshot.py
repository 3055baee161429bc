"""A copy of the Python state that some code can reach, to compare with later or to put back.

Attributes and globals are followed only if the code names them, so a log file or a data set that
merely lies beside a loss costs nothing.
"""

from __future__ import annotations

import array
import functools
import gc
import operator
import random
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tinygraph.compiler.native import CONSTANTS, HOLDERS, SCALARS, effect_of, is_native
from tinygraph.core.frames import is_library
from tinygraph.core.primitive import Primitive
from tinygraph.tensor import Tensor
from tinygraph.trace.tracer import Tracer

Labelled: TypeAlias = tuple[str, Any]  # an object, after the name that it was reached by

_SEQUENCES = (list, deque, bytearray, array.array)
_GENERATORS = (np.random.BitGenerator, np.random.RandomState, random.Random)
_CACHE = type(functools.cache(abs))
_TENSOR_FIELDS = ("data", "grad", "requires_grad")
_UNSET = object()

# The types written in C that `Snapshot` has a rule for. Any other may hide state.
_KNOWN = (
    *(*CONSTANTS, *HOLDERS, *_SEQUENCES, *_GENERATORS, _CACHE, dict, set, np.ndarray),
    *(types.FunctionType, types.BuiltinFunctionType, types.CellType, types.SimpleNamespace),
    *(np.random.Generator, weakref.ref),
)


def _is_opaque(x: Any) -> bool:
    if any(cls.__module__.startswith("pandas") for cls in type(x).__mro__):
        return True  # its arrays are kept in types written in C
    if isinstance(x, _CACHE):  # the hook sees a miss only if it calls a Python function
        return not isinstance(x.__wrapped__, (types.FunctionType, types.MethodType))
    if isinstance(x, _KNOWN) or (callable(x) and is_library(getattr(x, "__module__", None))):
        return False
    return any(map(is_native, type(x).__mro__[:-1]))


def _same(a: Any, b: Any, depth: int = 8) -> bool:
    """Whether two values are equal, taking any two tracers of one shape to be so."""
    if a is b or type(a) is not type(b) or not depth:
        return a is b
    if isinstance(a, Tensor):
        return _same(a.data, b.data)
    if isinstance(a, Tracer):
        return bool(a.shape == b.shape)
    if isinstance(a, (np.ndarray, np.generic)):
        return bool((a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes()))
    if isinstance(a, dict):
        return _same([*a, *a.values()], [*b, *b.values()], depth)
    if isinstance(a, (list, tuple)):
        return len(a) == len(b) and all(_same(x, y, depth - 1) for x, y in zip(a, b))
    return type(a) in SCALARS and repr(a) == repr(b)  # which tells −0.0 from 0.0


def _identical(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))


@dataclass
class _Contents:
    """What a container, an array or a generator held, and how to read and write that."""

    description: str  # of a change
    read: Callable[[], Any]
    write: Callable[[Any], Any]
    is_intact: Callable[[Any, Any], bool] = _same

    def __post_init__(self) -> None:
        self.before = self.read()

    def changes(self) -> list[str]:
        now = self.read()
        is_same = self.is_intact(self.before, now) or _same(self.before, now)
        return [] if is_same else [self.description]

    def restore(self) -> None:
        if not self.is_intact(self.before, self.read()):
            self.write(self.before)


@dataclass
class _Variables:
    """The values of attributes or globals. Those not `watched` may be another thread's to set."""

    read: Callable[[], Mapping[str, Any]]
    assign: Callable[[str, Any], Any]
    delete: Callable[[str], Any]
    watched: Callable[[str], bool] = bool

    def __post_init__(self) -> None:
        self.before = dict(self.read())

    def _rebound(self) -> list[tuple[str, Any, Any]]:
        now = dict(self.read())
        return [
            (name, old, new)
            for name in filter(self.watched, self.before | now)
            if (old := self.before.get(name, _UNSET)) is not (new := now.get(name, _UNSET))
        ]

    def changes(self) -> list[str]:
        return [f"it changes `{name}`" for name, old, new in self._rebound() if not _same(old, new)]

    def restore(self) -> None:
        for name, old, _ in self._rebound():
            if old is _UNSET:
                self.delete(name)
            else:
                self.assign(name, old)


def _refill(container: Any, items: list[Any]) -> None:
    if isinstance(container, (dict, set)):
        container.clear()
    else:
        for _ in range(len(container)):
            container.pop()
    if isinstance(container, dict):  # its keys, then its values
        for key, value in zip(items, items[len(items) // 2 :]):
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(items)


class Snapshot:
    """`refuse(reason, advice)` is called for what can't be copied, or would go stale as a constant.

    The values of `parameters` change from step to step, and are the compiler's to follow.
    """

    def __init__(self, parameters: Sequence[Tensor], refuse: Callable[..., Any]) -> None:
        self.refuse = refuse
        self.saved: list[_Contents | _Variables] = []
        self.caches: list[_Contents] = []  # what they gain may stay, but must be looked at again
        self.cached_code: set[types.CodeType] = set()
        self.seen: dict[int, Any] = {id(p): p for p in parameters}
        self.names: set[str] = set()
        self.has_all_names = False
        self.waiting: list[tuple[dict[str, Any], Callable[[str], bool]]] = []
        self.live = [p.data for p in parameters]
        self.parameters = [_attributes_of(p, _TENSOR_FIELDS) for p in parameters]

    def changes(self, *, mid_step: bool = False) -> list[str]:
        """What is different now, in words. Mid-step, parameters and caches don't count."""
        chosen = self.saved if mid_step else [*self.parameters, *self.saved, *self.caches]
        return [change for saved in chosen for change in saved.changes()]

    def restore(self) -> None:
        for saved in reversed([*self.parameters, *self.saved]):
            saved.restore()

    def add(self, found: Iterable[Labelled]) -> None:
        """Take in these objects, and all that they lead to."""
        pending = list(found)
        for label, x in pending:  # the list grows as we walk it
            if type(x) not in SCALARS and id(x) not in self.seen:
                self.seen[id(x)] = x
                pending += self._visit(label, x)

    def add_names(self, names: Set[str], *, and_all_others: bool = False) -> None:
        """Follow the attributes of these names, on objects that are known now or met later."""
        if not names <= self.names or and_all_others > self.has_all_names:
            self.names |= names
            self.has_all_names |= and_all_others
            waiting = [w for w in self.waiting if self.has_all_names or w[0].keys() & names]
            self.add([x for space, wanted in waiting for x in _popped(space, wanted)])

    def add_globals(self, space: dict[str, Any], read: Set[str], written: Set[str]) -> None:
        if written:
            self._save_namespace(space, written.__contains__)
        self.add((name, space.get(name)) for name in sorted(read))

    def _is_named(self, name: str) -> bool:
        return name in self.names

    def _may_be_named(self, name: str) -> bool:
        return self.has_all_names or name in self.names

    def _follow(self, space: Mapping[str, Any], wanted: Callable[[str], bool]) -> list[Labelled]:
        """The entries to follow now. The others wait for code that names them."""
        left = {name: x for name, x in dict(space).items() if type(x) not in SCALARS}
        self.waiting.append((left, wanted))
        return _popped(left, wanted)

    def _visit(self, label: str, x: Any) -> Iterator[Labelled]:
        """Save what `x` itself holds, and yield the objects that it leads to."""
        if isinstance(x, Tensor):
            self.saved.append(_attributes_of(x, _TENSOR_FIELDS))
            if not x.inputs:
                yield label, x.data
        elif isinstance(x, Primitive):
            yield from [] if x.is_built_in else [(x.name, x.rule)]
        elif isinstance(x, types.ModuleType):
            if not is_library(x.__name__):
                self._save_namespace(vars(x), self._is_named)
            yield from self._follow(vars(x), self._is_named)
        elif isinstance(x, type):
            yield from self._class(x)
        elif _is_opaque(x):
            self.refuse(
                f"it uses `{label}`, of type {type(x).__name__}, which may change unseen",
                "give it plain numbers and arrays, and use iterators and files in a callback",
            )
        elif not isinstance(x, (*CONSTANTS, Tracer)):
            yield from self._contents(label, x)
            yield from self._attributes(x)

    def _class(self, cls: type) -> Iterator[Labelled]:
        yield from ((base.__name__, base) for base in cls.__bases__)
        if not (is_native(cls) or is_library(cls.__module__)):
            access = functools.partial(setattr, cls), functools.partial(delattr, cls)
            self.saved.append(_Variables(lambda: vars(cls), *access, self._may_be_named))
            yield from self._follow(vars(cls), self._may_be_named)
            # Python calls these without their being named.
            methods = ((k, x) for k, x in vars(cls).items() if isinstance(x, types.FunctionType))
            yield from ((name, method) for name, method in methods if name.startswith("__"))

    def _attributes(self, x: Any) -> Iterator[Labelled]:
        yield type(x).__name__, type(x)
        if isinstance(getattr(x, "__dict__", None), dict):
            self._save_namespace(vars(x), self._may_be_named)
            yield from self._follow(vars(x), self._may_be_named)
        slots = [
            name
            for cls in type(x).__mro__
            if "__slots__" in vars(cls)
            for name, slot in vars(cls).items()
            if isinstance(slot, types.MemberDescriptorType)
        ]
        if slots:
            self.saved.append(_attributes_of(x, slots))
            yield from self._follow(_present(x, slots), self._may_be_named)

    def _contents(self, label: str, x: Any) -> list[Labelled]:
        inside: Iterable[Any] = ()
        changed = f"it changes `{label}`"
        if isinstance(x, (dict, set, *_SEQUENCES)):
            saved = _Contents(changed, lambda: _items(x), lambda old: _refill(x, old), _identical)
            self.saved.append(saved)
            inside = [*saved.before, x.default_factory if isinstance(x, defaultdict) else None]
        elif isinstance(x, np.ndarray):
            self._save_array(label, np.asarray(x))
            inside = list(x.flat) if x.dtype.hasobject else ()
        elif isinstance(x, np.random.Generator):
            inside = [x.bit_generator]
        elif isinstance(x, _GENERATORS):
            return self._generator(label, x)
        elif isinstance(x, types.FunctionType):
            cells = zip(x.__code__.co_freevars, x.__closure__ or ())
            default = f"{x.__name__}'s default argument"
            return [*cells, (default, x.__defaults__), (default, x.__kwdefaults__)]
        elif isinstance(x, types.CellType):
            self.saved.append(
                _Contents(changed, lambda: _held(x), lambda old: _put(x, old), _identical)
            )
            inside = _held(x)
        elif isinstance(x, types.BuiltinFunctionType):
            inside = () if isinstance(x.__self__, types.ModuleType) else [x.__self__]
        elif isinstance(x, weakref.ref):
            inside = [x()]
        elif isinstance(x, _CACHE):
            self.cached_code.add(x.__wrapped__.__code__)
            self.caches.append(_Contents(changed, lambda: x.cache_info().misses, lambda old: None))
            inside = filter(_is_not_cache_table, gc.get_referents(x))
        elif isinstance(x, HOLDERS):
            inside = gc.get_referents(x)
            called = x.func if isinstance(x, functools.partial) else None  # unseen by any hook
            if isinstance(called, types.BuiltinFunctionType) and (effect := effect_of(called)):
                self.refuse(effect)
        return [(label, item) for item in inside if type(item) not in SCALARS]

    def _generator(self, label: str, x: Any) -> list[Labelled]:
        drawn = f"it draws random numbers from `{label}`"
        if isinstance(x, np.random.BitGenerator):
            self.saved.append(
                _Contents(drawn, lambda: x.state, lambda old: setattr(x, "state", old))
            )
            return self._follow({"spawn": x.seed_seq}, self._is_named)  # which can't be undone
        if isinstance(x, np.random.RandomState):
            self.saved.append(_Contents(drawn, lambda: x.get_state(legacy=False), x.set_state))
        elif not isinstance(x, random.SystemRandom):  # which has no state, only fresh entropy
            self.saved.append(_Contents(drawn, x.getstate, x.setstate, operator.eq))
        return []

    def _save_array(self, label: str, x: Any) -> None:
        if any(np.shares_memory(x, live) for live in self.live):
            self.refuse(
                f"`{label}` shares its memory with a parameter",
                "read p.data inside the step, or keep p.data.copy() for the values at the start",
            )
        if x.flags.writeable:
            self.saved.append(
                _Contents(f"it changes `{label}`", x.copy, lambda old: np.copyto(x, old))
            )

    def _save_namespace(self, space: dict[str, Any], watched: Callable[[str], bool]) -> None:
        self.saved.append(_Variables(lambda: space, space.__setitem__, space.pop, watched))


def _attributes_of(x: Any, names: Sequence[str]) -> _Variables:
    access = functools.partial(object.__setattr__, x), functools.partial(object.__delattr__, x)
    return _Variables(lambda: _present(x, names), *access)


def _popped(space: dict[str, Any], wanted: Callable[[str], bool]) -> list[Labelled]:
    return [(name, space.pop(name)) for name in list(filter(wanted, space))]


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _present(x: Any, names: Iterable[str]) -> dict[str, Any]:
    """Those of the attributes that are set."""
    return {name: value for name in names if (value := getattr(x, name, _UNSET)) is not _UNSET}


def _held(cell: types.CellType) -> list[Any]:
    return gc.get_referents(cell)  # its one value, or none


def _put(cell: types.CellType, held: list[Any]) -> None:
    if held:
        cell.cell_contents = held[0]
    else:
        del cell.cell_contents


def _is_not_cache_table(x: Any) -> bool:
    """A bounded cache's table is not ours to restore. What it holds is listed beside it."""
    return not (type(x) is dict and any(type(v).__name__ == "_lru_list_elem" for v in x.values()))
