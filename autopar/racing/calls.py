"""Watches the parallel loops in one call of a jitted function, without the call's effects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from autopar import dispatch
from autopar.analysis import ir, pipeline
from autopar.analysis.aliasing import touches
from autopar.analysis.lowering.region import Lowered, Request, lower_region
from autopar.analysis.lowering.values import Unsupported
from autopar.analysis.regions import plan_regions
from autopar.analysis.source import is_user_code, source_of
from autopar.analysis.tangles import computed_from
from autopar.analysis.traversal import walk
from autopar.backends.cpu import abi
from autopar.racing.as_numba import AsNumba, Notes
from autopar.racing.detector import Detector, Run
from autopar.racing.forwarding import forwarder
from autopar.racing.numba_rules import ParallelLoop
from autopar.racing.witnesses import Access, Race

_MOST_VARIANTS = 32


@dataclass
class Outcome:
    races: list[Race] = field(default_factory=list)
    lengths: Mapping[ir.Span, int] = field(default_factory=dict)
    obstacle: str = ""  # why some of the call, or all of it, went unwatched


class CallWatcher:
    """Keeps a detector for each combination of types that the function is called with."""

    def __init__(self, jitted: Any, loops: Sequence[ParallelLoop]) -> None:
        self._loops, self._plain = loops, jitted.py_func
        self._driver = forwarder(self._plain, jitted, returns=False)
        source = source_of(self._driver)
        assert source
        starts = plan_regions(source, self._driver, self._driver).starts
        self._start = starts[source.node.body[0]]
        self._variants: list[Callable[..., Outcome | None]] = []

    def watch(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> Outcome:
        try:
            bound = inspect.signature(self._driver).bind(*arguments, **keywords)
        except TypeError as mismatch:
            return Outcome(obstacle=f"the call does not fit its parameters: {mismatch}")
        bound.apply_defaults()
        values = [_untyped(bound.arguments[name]) for name in self._start.inputs]
        for variant in self._variants:
            if outcome := variant(*values):
                return outcome
        if len(self._variants) >= _MOST_VARIANTS:
            return Outcome(obstacle=f"its arguments have changed in kind {_MOST_VARIANTS} times")
        with np.errstate(all="ignore"):
            self._variants.append(self._variant_for(values))
        return self._variants[-1](*values) or Outcome(obstacle="its arguments keep changing")

    def _objection(self, function: Any) -> str | None:
        is_jitted = function.__module__.partition(".")[0] not in ("numba", "numpy", "scipy")
        return None if is_jitted or is_user_code(function, self._plain) else "is not compiled"

    def _variant_for(self, values: Sequence[Any]) -> Callable[..., Outcome | None]:
        notes = Notes(self._loops)
        request = Request(self._start, self._driver, False, False, self._objection)
        lowered = lower_region(request, values, partial(AsNumba, notes=notes))
        inputs, steps = lowered.inputs, lowered.inputs.steps
        natives = ", ".join(inputs.native)
        run: Callable[..., Outcome | None]
        try:
            if not lowered.count:
                raise lowered.refusal or Unsupported("it cannot be compiled")
            run = _Variant(lowered, notes).run
        except Unsupported as refusal:
            obstacle = _at(refusal.span, str(refusal))
            run, natives = partial(Outcome, obstacle=obstacle), ""
            steps = [step for step in steps if not step.is_conversion]
        finally:
            inputs.release()
        namespace = {**inputs.constants, "run": run, "following": lambda *_: None}
        source = dispatch.guarded_source(len(values), steps, [f"return run({natives})"])
        dispatch.define(source, namespace)
        enter: Callable[..., Outcome | None] = namespace["enter"]
        return enter


def _untyped(argument: Any) -> Any:
    kind = type(argument)
    if kind.__module__ == "numba.typed.typedlist":
        return list(map(_untyped, argument))
    if kind.__module__ == "numba.typed.typeddict":
        return {key: _untyped(value) for key, value in argument.items()}
    return np.asarray(argument) if isinstance(argument, np.ndarray) else argument


def _at(span: ir.Span | None, reason: str) -> str:
    return f"on line {span.line}, {reason}" if span and span.caller else reason


class _Variant:
    def __init__(self, lowered: Lowered, notes: Notes) -> None:
        inputs, assumptions = lowered.inputs, lowered.inputs.assumptions
        program = ir.Program(tuple(inputs.native.values()), (), lowered.body, False)
        pipeline.assume_separate_memory(program, lowered)
        program = replace(program, assumptions=tuple(assumptions.conditions))
        nodes = {loop.node for loop in notes.loops if not loop.exit}
        spans = {span.number for span in lowered.spans if span.node in nodes}
        commuting = {*notes.reducing, *_own_to_each_thread(lowered, notes)}
        self._detector = Detector(program, spans, commuting)
        self._failures = [failure for failure, _ in lowered.failures]
        given = {g.array.owner for g in program.inputs if isinstance(g, ir.ArrayInput)}
        self._names: dict[ir.Expr | None, str] = {
            owner: name for owner, name in notes.names.items() if owner not in given
        }

    def run(self, *inputs: Any) -> Outcome | None:
        run = self._detector.run(inputs)
        if run is None:
            return None
        races = [
            replace(race, first=self._named(race.first), second=self._named(race.second))
            for race in run.races
        ]
        return Outcome(races, run.lengths, self._obstacle(run))

    def _named(self, access: Access) -> Access:
        return replace(access, name=self._names.get(access.owner, access.name))

    def _obstacle(self, run: Run) -> str:
        if run.is_spoilt or run.code == abi.OUT_OF_MEMORY:
            return "memory ran out"
        if run.code > abi.FIRST_FAILURE:
            return ""
        failure = self._failures[abi.FIRST_FAILURE - run.code]
        cause = failure.reason or f"`{failure.span.text}` raises an exception in Python"
        return f"the watched run stopped early: {_at(failure.span, cause)}"


def _own_to_each_thread(lowered: Lowered, notes: Notes) -> Iterator[ir.Stmt]:
    """Elements chosen by the thread's number, and `np.random` and `random` themselves."""
    numbers = computed_from(lowered.body, notes.thread_ids.__contains__, ())
    for touch in touches(lowered.body) if numbers else ():
        parts = (touch.owner, *touch.indices, *(touch.array.parts if touch.array else ()))
        if any(part.variables & numbers for part in parts):
            yield touch.statement
    inputs = lowered.inputs
    shared = {
        given.array.owner
        for path, (host, _) in inputs.lent.items()
        if isinstance(host.sample, np.random.Generator)
        and isinstance(given := inputs.native[path], ir.ArrayInput)
    }
    yield from (s for s in walk(lowered.body) if isinstance(s, ir.Draw) and s.owner not in shared)
