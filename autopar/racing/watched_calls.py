"""Race detection in one call of a Numba function, without the call's effects."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dependence.indirect import computed_from
from autopar.analysis.ir.traversal import walk
from autopar.analysis.lowering.python.region import Lowered
from autopar.analysis.source.scopes import assigned_names
from autopar.backends.cpu.runtime import abi
from autopar.backends.parallel.race_instrument import LocationKind
from autopar.racing.detector import Detector, DetectorRun
from autopar.racing.jitted_calls import CallAnalysis, located
from autopar.racing.numba_lowering import Notes
from autopar.racing.witnesses import Race, RacingAccess


@dataclass
class WatchOutcome:
    races: list[Race] = field(default_factory=list)
    lengths: Mapping[ir.Span, int] = field(default_factory=dict)
    obstacle: str = ""  # why some of the call, or all of it, went unwatched


class CallWatcher(CallAnalysis[WatchOutcome]):
    def watch(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> WatchOutcome:
        return self.analyse(
            list(map(_untyped, arguments)), {name: _untyped(v) for name, v in keywords.items()}
        )

    def refused(self, reason: str) -> WatchOutcome:
        return WatchOutcome(obstacle=reason)

    def prepare(
        self, program: ir.Program, lowered: Lowered, notes: Notes
    ) -> Callable[..., WatchOutcome | None]:
        program = replace(program, assumptions=tuple(lowered.inputs.assumptions.conditions))
        return _WatchedKernel(program, lowered, notes).run


def _untyped(argument: Any) -> Any:
    kind = type(argument)
    if kind.__module__ == "numba.typed.typedlist":
        return list(map(_untyped, argument))
    if kind.__module__ == "numba.typed.typeddict":
        return {key: _untyped(value) for key, value in argument.items()}
    return np.asarray(argument) if isinstance(argument, np.ndarray) else argument


class _WatchedKernel:
    def __init__(self, program: ir.Program, lowered: Lowered, notes: Notes) -> None:
        nodes = notes.nodes
        spans = {span.number for span in lowered.spans if span.node in nodes}
        commuting = {*notes.reducing, *_own_to_each_thread(lowered, notes)}
        self._detector = Detector(program, spans, commuting)
        self._failures = [failure for failure, _ in lowered.failures]
        arrays = (given.array for given in program.inputs if isinstance(given, ir.ArrayInput))
        self._names: dict[ir.Expr | None, str] = {
            owner: name
            for owner, name in (*notes.names.items(), *((a.owner, a.name) for a in arrays))
        }

    def run(self, *inputs: Any) -> WatchOutcome | None:
        run = self._detector.run(inputs)
        if run is None:
            return None
        races, obstacle = [], self._obstacle(run)
        for race in run.races:
            first, second = (self._name_of(race, access) for access in (race.first, race.second))
            if first and second:
                first_access = replace(race.first, name=first)
                races.append(
                    replace(race, first=first_access, second=replace(race.second, name=second))
                )
            else:
                # Such lists share one buffer here, though each has its own under Numba.
                obstacle = located(race.first.span, "it changes a list inside another container")
        return WatchOutcome(races, run.lengths, obstacle)

    def _name_of(self, race: Race, access: RacingAccess) -> str | None:
        if race.location_kind in (LocationKind.VARIABLE, LocationKind.GENERATOR):
            return access.name
        if access.owner in self._names:
            return self._names[access.owner]
        match access.span.node:
            case ast.Subscript(ast.Name(name)) | ast.Call(ast.Attribute(ast.Name(name))):
                is_shared = name not in assigned_names([race.loop.node])
                if is_shared and access.span.caller is race.loop.caller:
                    return name
        return None if race.location_kind is LocationKind.LENGTH else access.name

    def _obstacle(self, run: DetectorRun) -> str:
        if run.is_incomplete or run.code == abi.OUT_OF_MEMORY:
            return "memory ran out"
        if run.code > abi.FIRST_FAILURE:
            return ""
        failure = self._failures[abi.FIRST_FAILURE - run.code]
        cause = failure.reason or f"`{failure.span.text}` raises an exception in Python"
        return f"the watched run stopped early: {located(failure.span, cause)}"


def _own_to_each_thread(lowered: Lowered, notes: Notes) -> Iterator[ir.Stmt]:
    """The statements on thread-local state: elements chosen by thread id, and the global RNGs."""
    numbers = computed_from(lowered.body, notes.thread_ids.__contains__, ())
    for access in memory_accesses(lowered.body) if numbers else ():
        parts = (access.owner, *access.indices, *(access.array.parts if access.array else ()))
        if any(part.variables & numbers for part in parts):
            yield access.statement
    inputs = lowered.inputs
    shared = {
        given.array.owner
        for path, (host, _) in inputs.rng_records.items()
        if isinstance(host.sample, np.random.Generator)
        and isinstance(given := inputs.native[path], ir.ArrayInput)
    }
    yield from (s for s in walk(lowered.body) if isinstance(s, ir.RngOp) and s.owner not in shared)
