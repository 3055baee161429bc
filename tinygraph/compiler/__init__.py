"""From one step written in NumPy to a native loop over batches. It knows nothing of networks.

lower.py       trace the step, and turn each call into the nodes of graph.py
effects.py     watch a user's code for effects as it is traced, with snapshot.py and native.py
integers.py    check that every integer in it fits in a double
fuse.py        group the nodes into kernels
memory.py      lay the arrays out, and reuse their space
kernels.py     write each kernel as vector code (reduce.py, llvm.py, vecmath.py)
executable.py  put the kernels in a loop over batches
machine.py     turn that into machine code
loop.py        run it, epoch after epoch
"""

from tinygraph.compiler.loop import Loop
from tinygraph.trace.program import NotCompilable

__all__ = ["Loop", "NotCompilable"]
