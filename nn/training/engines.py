"""Choosing between the eager and the compiled engine."""

from __future__ import annotations

from nn.training.eager import EagerEngine
from nn.training.problem import Problem

# Costs in eager steps. They are counts, not timings, so that a given call
# takes the same engine, and gives the same bits, every time.
_TO_COMPILE, _TO_COMPILE_EACH_PARAMETER = 500, 25
_TO_TRACE, _TO_TRACE_AND_WATCH = 20, 60  # a user's code is watched for effects
_ACTIVATIONS_IN_A_STEP = 3000  # for about this many, NumPy's work equals the step's overhead


def choose_engine(name: str, problem: Problem, epochs: int, has_callbacks: bool) -> EagerEngine:
    if name == "eager" or (name == "auto" and not _compiling_pays(problem, epochs, has_callbacks)):
        return EagerEngine(problem)
    from nn.training.compiled import CompiledEngine  # loads LLVM

    return CompiledEngine(problem, insist=name == "compiled")


def _compiling_pays(problem: Problem, epochs: int, has_callbacks: bool) -> bool:
    if problem.objective.loss.needs_whole_batch:  # it searches for a root, which can't be traced
        return False
    batches = problem.batches
    saved = batches.steps + batches.rows * problem.units / _ACTIVATIONS_IN_A_STEP
    programs = 1 + (batches.last_size != batches.size)
    cost = _TO_COMPILE + programs * _TO_COMPILE_EACH_PARAMETER * len(problem.parameters)
    to_trace = _TO_TRACE if problem.is_built_in else _TO_TRACE_AND_WATCH
    return epochs * (saved - has_callbacks * programs * to_trace) >= cost
