"""Race repair: tests a schedule that asks for threads without a proof, and rewrites its genes.

No verdict here is what makes a kernel right. The planner grants such a request only through a proof
or a check at each call, so a witness just says which of those is worth a compile.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from autopar.analysis import ir
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.dependence.recurrences import IrregularRecurrence, classify
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import op, parts_of
from autopar.analysis.ir.traversal import rewrite
from autopar.backends.cpu.kernel import optimise
from autopar.backends.parallel.race_instrument import Mention
from autopar.backends.pipeline import plan
from autopar.backends.schedule.options import Schedule
from autopar.racing.detector import Detector
from autopar.racing.witnesses import Race, Remedy

# Each way to run a loop, as its genes.
_WAYS: dict[str, dict[str, Any]] = {
    "guard": {"unproved": True},
    "private copies": {},
    "atomics": {"scatter": "atomics"},
    "owners": {"unproved": True, "scatter": "owners"},
    "colors": {"unproved": True, "scatter": "colors"},
    "split": {"unproved": True, "split": True},
}
_WAYS_BY_REMEDY = {
    Remedy.REDUCE: ("private copies", "atomics", "split", "owners"),
    Remedy.PRIVATISE: ("private copies", "split"),
    Remedy.LAST_WINS: ("private copies", "split", "owners"),
    Remedy.GUARD: ("split",),
    Remedy.COLOR: ("colors", "split", "guard"),
    Remedy.SPLIT: ("split",),
    Remedy.SERIAL: ("split",),
}
_SERIAL = "serial"


@dataclass(frozen=True)
class LoopRepair:
    """What became of one loop that raced."""

    race: Race
    way: str  # "private copies", "atomics", "owners", "colors", "split", "guard" or "serial"


@dataclass(frozen=True)
class Examination:
    schedule: Schedule  # repaired, if there are any repairs
    repairs: tuple[LoopRepair, ...] = ()


def examine(program: ir.Program, schedule: Schedule, inputs: Sequence[Any]) -> Examination:
    """Runs the `unproved` loops of a specialised program over shadow memory, and repairs any race.

    The inputs are the kernel's, and are left as they were. This runs the user's code natively.
    """
    spans = {span for span, genes in schedule.loops.items() if genes.unproved}
    run = Detector(_with_carried_cells(program, spans), spans).run(inputs) if spans else None
    repairs = []
    for loop in dict.fromkeys(race.loop for race in run.races) if run else ():
        assert run
        races = [race for race in run.races if race.loop is loop]
        race = max(races, key=lambda race: list(Remedy).index(race.remedy))
        way, schedule = _repaired(program, schedule, race)
        repairs.append(LoopRepair(race, way))
    return Examination(schedule, tuple(repairs))


def _repaired(program: ir.Program, schedule: Schedule, race: Race) -> tuple[str, Schedule]:
    span = race.loop.number
    plain = schedule.with_genes(span, unproved=None, split=None, scatter=None)
    for way in _WAYS_BY_REMEDY[race.remedy]:
        repaired = plain.with_genes(span, **_WAYS[way])
        if _is_granted(program, repaired, span, way):
            return way, repaired
    return _SERIAL, plain


def _is_granted(program: ir.Program, schedule: Schedule, span: int, way: str) -> bool:
    optimised = optimise(program, schedule)
    planned = plan(optimised, schedule)
    notes = [note for note in planned.notes if span in (note.span, *note.fused)]
    shared = [note for note in notes if note.threaded_bit is not None]
    if way == "split":
        return bool(shared) and (span, "split") in optimised.decisions.offers
    if way == "private copies":
        return any(note.conflict is None for note in shared)
    return any(way == "guard" or way in note.patterns for note in shared)


def _with_carried_cells(program: ir.Program, spans: set[int]) -> ir.Program:
    """Instruments each carried scalar that is no reduction or scan, so that it can race."""
    dependences, numbers = Dependences(program), dict[Var, int]()

    def mentioning(loop: Stmt) -> Body:
        if not (isinstance(loop, ir.For) and loop.span.number in spans):
            return (loop,)
        try:
            classify(TaintFlow(loop.body), dependences.carried(loop), program.exact)
        except IrregularRecurrence as irregular:
            number = numbers.setdefault(irregular.cell, len(numbers))
            conflict = dependences.verdict(loop).conflict
            places = (conflict.first, conflict.second) if conflict else (loop.span, loop.span)
            return (replace(loop, body=tuple(_around(loop, irregular.cell, number, *places))),)
        return (loop,)

    return replace(program, body=rewrite(program.body, mentioning))


def _around(loop: ir.For, cell: Var, number: int, write: ir.Span, read: ir.Span) -> Iterator[Stmt]:
    def mention(span: ir.Span, *, writes: bool) -> Stmt:
        return ir.Block(ir.Label("mention"), (), span, Mention(number, cell.name, writes))

    before, after = Var(cell.name, cell.kind), Var(cell.name, cell.kind)
    yield Assign(before, cell, read)
    yield mention(read, writes=False)
    yield from loop.body
    yield Assign(after, cell, write)
    for old, new in zip(parts_of(before), parts_of(after), strict=True):
        yield ir.If(op("ne", old, new), (mention(write, writes=True),), (), write)
