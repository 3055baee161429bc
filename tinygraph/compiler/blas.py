"""Large matrix products go to SciPy's BLAS, which blocks for the caches and uses every core."""

from __future__ import annotations

import ctypes
import functools

from tinygraph.compiler.fuse import Kernel
from tinygraph.compiler.graph import Node
from tinygraph.compiler.kernels import Emitter
from tinygraph.compiler.llvm import element_type


@functools.cache
def _address(name: str) -> int:
    """Where a BLAS routine is in memory. SciPy exports each to Cython in a capsule."""
    from scipy.linalg import cython_blas

    capsule = ctypes.py_object(cython_blas.__pyx_capi__[name])
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    label = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, label))


def write_gemm(emitter: Emitter, kernel: Kernel, product: Node) -> None:
    """C = A·B, or C −= scalar·A·B. BLAS is column-major, so C's contiguous axis is its rows."""
    writer, buffers, node = emitter.writer, emitter.buffers, kernel.root
    element, rows = element_type(buffers[node].dtype), buffers[node].axis
    a, b = sorted(product.operands, key=lambda use: rows not in use.axes)
    (inner,) = product.reduced

    def by_reference(type: str, value: object) -> str:
        slot = writer.stack_slot(type)
        writer.emit(f"store {type} {value}, ptr {slot}")
        return slot

    def matrix(x: Node) -> list[str]:
        return [emitter.start(x), by_reference("i32", max(buffers[x].strides))]

    updates = node is not product
    alpha = -emitter.read(kernel.uses()[1], {}) if updates else writer.constant(1, element, 1)
    is_untransposed = emitter.is_contiguous(a, rows), emitter.is_contiguous(b, 2)
    arguments = [by_reference("i8", ord("N" if plain else "T")) for plain in is_untransposed]
    arguments += [by_reference("i32", n) for n in (node.shape[rows], node.shape[1 - rows], inner)]
    arguments += [by_reference(alpha.type, alpha.name), *matrix(a.node), *matrix(b.node)]
    arguments += [by_reference(element, float(updates)), *matrix(node)]
    address = _address("sgemm" if element == "float" else "dgemm")
    gemm = writer.value(f"inttoptr i64 {address} to ptr")
    writer.emit(f"call void {gemm}({', '.join(f'ptr {argument}' for argument in arguments)})")
