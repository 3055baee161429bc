"""A thin layer for writing LLVM's text form: vectors with operators, and loops."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tinygraph.compiler.graph import DType

_SUFFIXES = {"float": "f32", "double": "f64"}


def element_type(dtype: DType) -> str:
    return "float" if dtype.itemsize == 4 else "double"


class Position(NamedTuple):
    """A position along an axis: a loop's counter (if there is a loop) plus a known offset."""

    counter: str | None
    offset: int

    def plus(self, more: int) -> Position:
        return Position(self.counter, self.offset + more)


class Writer:
    """The body of one function, line by line."""

    def __init__(self) -> None:
        self.entry: list[str] = []
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self._names = itertools.count()
        self._results: dict[str, str] = {}  # by instruction

    def emit(self, instruction: str) -> None:
        self.lines.append(instruction)

    def fresh(self, instruction: str) -> str:
        """The result of an instruction that is written even if an equal one came before."""
        name = f"%v{next(self._names)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str) -> str:
        """The result of an instruction. That of an equal, earlier one is reused."""
        if instruction not in self._results:
            self._results[instruction] = self.fresh(instruction)
        return self._results[instruction]

    def end_reuse(self) -> None:
        """Call this where earlier results go stale: after a store, or on entering a new block."""
        self._results.clear()

    def stack_slot(self, type: str) -> str:
        name = f"%v{next(self._names)}"
        self.entry.append(f"{name} = alloca {type}, align 64")
        return name

    def call(self, result: str, name: str, *arguments: tuple[str, str]) -> str:
        self.declarations[f"declare {result} @{name}({', '.join(t for t, _ in arguments)})"] = None
        call = f"call {result} @{name}({', '.join(map(' '.join, arguments))})"
        if result == "void":
            self.emit(call)
            return ""
        return self.value(call)

    def offset(self, pointer: str, type: str, count: str | int) -> str:
        if count == 0:
            return pointer
        return self.value(f"getelementptr inbounds {type}, ptr {pointer}, i64 {count}")

    @contextmanager
    def loop(self, stop: str | int, step: int = 1) -> Iterator[Position]:
        """for i in range(0, stop, step), where `stop` is a positive multiple of `step`."""
        label = f"loop{next(self._names)}"
        self.end_reuse()
        self.lines += [f"br label %{label}.in", f"{label}.in:", f"br label %{label}", f"{label}:"]
        counter = self.fresh(f"phi i64 [0, %{label}.in], [%{label}.next, %{label}.end]")
        yield Position(counter, 0)
        self.lines += [f"br label %{label}.end", f"{label}.end:"]
        self.emit(f"%{label}.next = add nuw nsw i64 {counter}, {step}")
        again = self.fresh(f"icmp ne i64 %{label}.next, {stop}")
        self.lines += [f"br i1 {again}, label %{label}, label %{label}.out", f"{label}.out:"]
        self.end_reuse()

    def tiles(
        self, lengths: dict[int, int], tile: dict[int, int], steps: dict[int, int]
    ) -> Iterator[dict[int, list[Position]]]:
        """Loops over some axes, outermost first, with `tile[axis]` positions unrolled in each.

        Yields the positions on each axis once for each loop body that needs writing. Positions
        are `steps[axis]` apart. What does not fill a whole tile comes after the loop.
        """
        if not lengths:
            yield {}
            return
        (axis, length), *rest = lengths.items()
        step = steps.get(axis, 1)
        span = step * tile.get(axis, 1)
        looped = length // span * span if length >= 2 * span else 0

        def bodies(first: Position, count: int) -> Iterator[dict[int, list[Position]]]:
            for inner in self.tiles(dict(rest), tile, steps):
                yield {axis: [first.plus(i) for i in range(0, count, step)], **inner}

        if looped:
            with self.loop(looped, span) as first:
                yield from bodies(first, span)
        for start in range(looped, length, span):
            yield from bodies(Position(None, start), min(span, length - start))

    def constant(self, value: float, element: str, lanes: int) -> Vector:
        if element in _SUFFIXES:  # LLVM wants the bits of a double, even for a float
            value = struct.unpack("f", struct.pack("f", value))[0] if element == "float" else value
            text = "0x" + struct.pack(">d", value).hex()
        else:
            text = str(int(value))
        return Vector(self, f"splat ({element} {text})", element, lanes)

    def load(self, pointer: str, element: str, lanes: int) -> Vector:
        text = self.value(f"load <{lanes} x {element}>, ptr {pointer}, align 4")
        return Vector(self, text, element, lanes)

    def module(self, signature: str, attributes: str) -> str:
        body = "\n".join(self.entry + self.lines)
        return f"define {signature} {attributes} {{\n{body}\n}}\n" + "\n".join(self.declarations)


def _arithmetic(
    for_floats: str, for_integers: str, swapped: bool = False
) -> Callable[[Vector, Vector | float], Vector]:
    def operator(a: Vector, other: Vector | float) -> Vector:
        b = a.like(other)
        a, b = (b, a) if swapped else (a, b)
        # `contract` allows fused multiply-add, but nothing else that changes the rounding.
        opcode = f"{for_floats} contract" if a.element in _SUFFIXES else for_integers
        return a.result(f"{opcode} {a.typed}, {b.name}")

    return operator


class Vector:
    """A value in a register: `lanes` numbers of one type."""

    def __init__(self, writer: Writer, name: str, element: str, lanes: int) -> None:
        self.writer, self.name, self.element, self.lanes = writer, name, element, lanes
        self.type = f"<{lanes} x {element}>"
        self.typed = f"{self.type} {name}"

    def like(self, x: Vector | float) -> Vector:
        return x if isinstance(x, Vector) else self.writer.constant(x, self.element, self.lanes)

    def result(self, instruction: str, element: str = "", lanes: int = 0) -> Vector:
        name = self.writer.value(instruction)
        return Vector(self.writer, name, element or self.element, lanes or self.lanes)

    __add__, __radd__ = _arithmetic("fadd", "add"), _arithmetic("fadd", "add", True)
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", True)
    __mul__, __rmul__ = _arithmetic("fmul", "mul"), _arithmetic("fmul", "mul", True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")

    def __neg__(self) -> Vector:
        return self.result(f"fneg contract {self.typed}")

    def compare(self, how: str, other: Vector | float) -> Vector:
        opcode = "fcmp" if self.element in _SUFFIXES else "icmp"
        return self.result(f"{opcode} {how} {self.typed}, {self.like(other).name}", "i1")

    def select(self, yes: Vector, no: Vector) -> Vector:
        return yes.result(f"select {self.typed}, {yes.typed}, {no.typed}")

    def cast(self, opcode: str, element: str) -> Vector:
        return self.result(f"{opcode} {self.typed} to <{self.lanes} x {element}>", element)

    def to(self, element: str) -> Vector:
        """The same numbers as floats or doubles."""
        if self.element == "i1":
            one, zero = (self.writer.constant(x, element, self.lanes) for x in (1, 0))
            return self.select(one, zero)
        if self.element == element:
            return self
        return self.cast("fpext" if element == "double" else "fptrunc", element)

    def intrinsic(self, name: str, *others: Vector) -> Vector:
        function = f"llvm.{name}.v{self.lanes}{_SUFFIXES[self.element]}"
        text = self.writer.call(self.type, function, *((x.type, x.name) for x in (self, *others)))
        return Vector(self.writer, text, self.element, self.lanes)

    def shuffle(self, picks: Sequence[int], other: Vector | None = None) -> Vector:
        """Lanes picked from this vector, followed by `other` (or by zeros)."""
        second, listed = other or self.like(0), ", ".join(f"i32 {i}" for i in picks)
        text = f"shufflevector {self.typed}, {second.typed}, <{len(picks)} x i32> <{listed}>"
        return self.result(text, lanes=len(picks))

    def resized(self, lanes: int) -> Vector:
        """The first `lanes` lanes, with zeros after them if there are too few."""
        return self.shuffle([min(lane, self.lanes) for lane in range(lanes)])

    def store(self, pointer: str) -> None:
        self.writer.emit(f"store {self.typed}, ptr {pointer}, align 4")
