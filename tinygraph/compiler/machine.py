"""From LLVM's text to machine code in this process, through llvmlite."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import llvmlite.binding as llvm

# Without these, LLVM splits 512-bit vectors in two on some processors that have them.
ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'


class Target(NamedTuple):
    """A kind of processor."""

    triple: str
    cpu: str
    features: str

    def _has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def vector_bytes(self) -> int:
        return 64 if self._has("avx512f") else 32 if self._has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.triple.startswith("x86") and not self._has("avx512f") else 32


@functools.cache
def host() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _machine(target: Target) -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    kind = llvm.Target.from_triple(target.triple)
    # A higher `opt` takes 5% longer, and the code that it makes from ours is no faster.
    return kind.create_target_machine(target.cpu, target.features, opt=1, jit=True)


@functools.cache  # llvmlite never frees one of these
def _passes() -> llvm.ModulePassManager:
    """The code is tiled and vectorised already, so a little tidying is all that it needs."""
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def translate(text: str, target: Target, *, readable: bool = False) -> Any:
    """An object file for the target, or its assembly."""
    machine = _machine(target)
    # A new context each time, since LLVM frees a module's memory only with its context.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.triple, module.data_layout = target.triple, str(machine.target_data)
        module.verify()
        builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())
        _passes().run(module, builder)
        return machine.emit_assembly(module) if readable else machine.emit_object(module)


class MachineCode(NamedTuple):
    address: int
    library: object  # the code is unloaded when this is freed


def load(text: str, target: Target) -> MachineCode:
    """Compile a module, and load its function called `run`."""
    builder = llvm.JITLibraryBuilder().add_object_img(translate(text, target))
    linker = llvm.create_lljit_compiler(_machine(target))  # a shared one would never free code
    library = builder.add_current_process().export_symbol("run").link(linker, "step")
    return MachineCode(library["run"], library)
