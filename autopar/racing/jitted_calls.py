"""Guarded specialisation of a Numba function's calls, for an analysis of each."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any, Generic, TypeVar

import numpy as np

from autopar.analysis import ir, pipeline
from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.lowering.core.refusals import NumbaRules, Unsupported
from autopar.analysis.lowering.python.region import Lowered, LoweringRequest, lower_region
from autopar.analysis.source.functions import source_of
from autopar.analysis.source.regions import plan_regions
from autopar.compiler import guard_codegen, host_code
from autopar.racing.forwarding import forwarder
from autopar.racing.numba_lowering import Notes, race_check_visitor
from autopar.racing.numba_rules import ParallelLoop

_Result = TypeVar("_Result")

_MOST_SPECIALISATIONS = 32
# What Numba does for a function of theirs is not what the function's source says.
_LIBRARIES = ("numba", "numpy", "scipy")


class CallAnalysis(ABC, Generic[_Result]):
    """Lowers a jitted function once for each combination of types, and analyses its calls."""

    def __init__(self, jitted: Any, loops: Sequence[ParallelLoop]) -> None:
        self._loops = loops
        self._driver = forwarder(jitted.py_func, jitted, returns=False)
        self._signature = inspect.signature(self._driver)
        source = source_of(self._driver)
        assert source
        self._start = plan_regions(source, self._driver, self._driver).starts[source.node.body[0]]
        self._specialisations: list[Callable[..., _Result | None]] = []

    @abstractmethod
    def prepare(
        self, program: ir.Program, lowered: Lowered, notes: Notes
    ) -> Callable[..., _Result | None]:
        """A function that analyses the program's inputs, and gives None if its guards fail."""

    @abstractmethod
    def refused(self, reason: str) -> _Result: ...

    def analyse(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> _Result:
        try:
            bound = self._signature.bind(*arguments, **keywords)
        except TypeError as mismatch:
            return self.refused(f"the call does not fit its parameters: {mismatch}")
        bound.apply_defaults()
        values = [bound.arguments[name] for name in self._start.inputs]
        for specialisation in self._specialisations:
            if (result := specialisation(*values)) is not None:
                return result
        if len(self._specialisations) >= _MOST_SPECIALISATIONS:
            return self.refused(f"its arguments have changed in kind {_MOST_SPECIALISATIONS} times")
        with compiler_lock, np.errstate(all="ignore"):
            self._specialisations.append(specialisation := self._specialisation_for(values))
        result = specialisation(*values)
        return self.refused("its arguments keep changing") if result is None else result

    def _specialisation_for(self, values: Sequence[Any]) -> Callable[..., _Result | None]:
        notes = Notes(self._loops)
        request = LoweringRequest(self._start, self._driver, False, _objection)
        lowered = lower_region(request, values, partial(race_check_visitor, notes))
        inputs, natives = lowered.inputs, ", ".join(lowered.inputs.native)
        steps = inputs.steps
        try:
            if not lowered.count:
                raise lowered.refusal or NumbaRules("it cannot be compiled")
            program = ir.Program(tuple(inputs.native.values()), (), lowered.body, False)
            pipeline.assume_separate_memory(program, lowered)
            run = self.prepare(program, lowered, notes)
        except Unsupported as refusal:
            run, natives = partial(self.refused, located(refusal.span, str(refusal))), ""
            steps = [step for step in steps if not step.is_conversion]
        finally:
            inputs.release()
        namespace = {**inputs.constants, "run": run, "following": lambda *_: None}
        source = guard_codegen.guarded_source(len(values), steps, [f"return run({natives})"])
        host_code.define(source, namespace)
        enter: Callable[..., _Result | None] = namespace["enter"]
        return enter


def _objection(function: FunctionType) -> str | None:
    is_librarys = str(function.__module__).partition(".")[0] in _LIBRARIES
    return "is not compiled" if is_librarys else None


def located(span: ir.Span | None, reason: str) -> str:
    return f"on line {span.line}, {reason}" if span and span.caller else reason
