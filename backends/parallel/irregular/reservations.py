"""Deterministic reservations, as in a breadth-first search: the lowest iteration wins each.

A reservation tests an element, and acts only if the test holds: `if distance[v] < 0: ...`. Once
such a test has failed it can never hold again, so threads may sift out a window's failing ones
against the memory as it was when the window began. The few that remain then run in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import work_of
from autopar.analysis.dataflow.facts import Facts
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dependence.indirect import is_load
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    cast,
    children,
    conjuncts,
    integer,
    is_op,
    map_children,
    minus,
    negate,
    op,
    plus,
    select,
    substitute,
    times,
)
from autopar.analysis.ir.parallel import LaunchOptions
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    expressions,
    in_order,
    map_expressions,
    open_exits,
    reads,
    rewrite,
    targets,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.simplify import AbstractState, Simplifier
from autopar.backends.parallel.irregular.strategy import Strategy
from autopar.backends.schedule.builder import IrBuilder, truncated
from autopar.backends.schedule.directives import NO_FAILURE, AdaptiveChoice
from autopar.backends.schedule.loop_kinds import THREADS
from autopar.backends.schedule.options import GRAIN

_WINDOW_WORK, _CHUNKS, _FORCED_CHUNKS = 128 * GRAIN, 32, 4
_FIRST_WINDOW = 16  # times shorter than a full one. Most early ones succeed, so it is not sifted.
_MOST_FIELDS = 8


@dataclass(frozen=True)
class _Reservation:
    load: Assign  # of the element
    test: Expr
    home: ir.For  # the innermost loop around it
    head: Body  # the part of that loop's body that needs nothing that reservations change
    tail: Body


class Reservations(Strategy):
    name = "claims"
    in_vain = "it was too short for threads to sift its reservations"

    def applies(self) -> bool:
        self._candidates = Var("claims", ScalarType.POINTER)
        self._tested = Var("tested", ScalarType.I64, "cell")
        self.context.dependences.aliasing.note_allocation(self._candidates)
        for reservation in _possible_reservations(self.loop, self.indirect.arrays):
            if sifting := self._sifting_for(reservation):
                self._reservation, self._sifting = reservation, sifting
                self._verdict = self.context.dependences.verdict(sifting)
                found = self._verdict
                return not (found.conflict or found.scans or found.private) and found.guard == TRUE
        return False

    def _simplified(self, body: Body) -> Body:
        dependences = self.context.dependences
        return Simplifier(dependences.aliasing).body(
            body, AbstractState(Facts(dependences.intervals, None))
        )

    def _sifting_for(self, reservation: _Reservation) -> ir.For | None:
        """The loop, with the tail cut down to noting where it would act. None if that is wrong."""
        loop, tail, old = self.loop, reservation.tail, reservation.load.target
        rest = _with_body(loop, reservation.home, reservation.head)
        cells = {variable for variable in assigned(tail) if variable.is_cell}
        self._fields = in_order(used(tail) & assigned([rest]))
        if (
            open_exits(tail)
            or any(isinstance(s, ir.Allocate) for s in walk(tail))
            or cells & (used([rest]) | assigned([rest]))
            or not 0 < len(self._fields) <= _MOST_FIELDS
            or any(field.is_cell or field.kind is ScalarType.POINTER for field in self._fields)
        ):
            return None
        lasting = cells & (exposed(tail) | set(self.context.dependences.carried(loop)))
        idle = self._simplified(rewrite(tail, lambda s: (_settled(s, reservation.test, FALSE),)))
        is_fixed = reservation.test.variables & assigned([loop]) == {old}
        if (
            lasting & assigned(idle)
            or _stores(idle, reservation)
            or not (is_fixed or self._only_wins(reservation))
        ):
            return None
        if any(t.writes for t in memory_accesses(idle) if not isinstance(t.statement, ir.Store)):
            return None
        if is_fixed and not self._keeps_to_its_element(reservation):
            return None
        return self._checked(
            _with_body(loop, reservation.home, self._noting(reservation)),
            reservation,
            cells,
            is_fixed,
        )

    def _active_stores(self, reservation: _Reservation) -> Iterator[tuple[bool, Expr]]:
        """For each store to the array where the test holds: if it is to the element, and what."""
        active = self._simplified(
            rewrite(reservation.tail, lambda s: (_settled(s, reservation.test, TRUE),))
        )
        loads = [expressions(s)[0] for s in walk(active) if reservation.load.target in targets(s)]
        assert isinstance(reservation.load.value, ir.Load)
        for s in walk(active):
            if isinstance(s, ir.Store) and s.array.owner == reservation.load.value.array.owner:
                yield [ir.Load(s.array, s.indices)] == loads, s.value

    def _keeps_to_its_element(self, reservation: _Reservation) -> bool:
        return all(is_same for is_same, _ in self._active_stores(reservation))

    def _only_wins(self, reservation: _Reservation) -> bool:
        """Whether the element only ever takes a value that has just beaten it."""
        old, test = reservation.load.target, reservation.test
        if not (isinstance(test, ir.Op) and test.name in ("lt", "le")):
            return False
        for held, offer in (test.operands, test.operands[::-1]):
            is_exact = held == old or (old.kind.is_float and held == cast(old, ScalarType.F64))
            if is_exact and old not in offer.variables:
                stored = (True, cast(offer, old.kind))
                return all(found == stored for found in self._active_stores(reservation))
        return False

    def _noting(self, reservation: _Reservation) -> Body:
        span, noted = reservation.load.span, ir.Label("noted")
        append = ir.Append(self._candidates, tuple(self._fields), span)
        note = ir.If(reservation.test, (append, ir.Exit(noted, span)), (), span)

        def noting(s: Stmt) -> Body:
            settled = _settled(s, reservation.test, FALSE)
            return (s,) if expressions(settled) == expressions(s) else (note, settled)

        idle = self._simplified((ir.Block(noted, rewrite(reservation.tail, noting), span),))
        tail = self._simplified(sliced(idle, self._is_needed_to_sift))
        count = Var("tested", ScalarType.I64)
        counting = (Assign(count, self._tested, span), Assign(self._tested, plus(count, 1), span))
        return (*reservation.head, *counting, *tail)

    def _is_needed_to_sift(self, s: Stmt) -> bool:
        return isinstance(s, ir.Check) or (isinstance(s, ir.Append) and s.owner == self._candidates)

    def _checked(
        self, sifting: ir.For, reservation: _Reservation, cells: set[Var], is_fixed: bool
    ) -> ir.For | None:
        """Makes sure that it sees nothing that reservations change, apart from the test itself."""
        aliasing, old = self.context.dependences.aliasing, reservation.load.target
        written = {access.owner for access in memory_accesses(reservation.tail) if access.writes}
        assert isinstance(reservation.load.value, ir.Load)
        if used([sifting]) & cells & exposed(reservation.tail):
            return None
        settled: set[Stmt] = set()
        for access in memory_accesses(sifting.body):
            s = access.statement
            if access.owner == self._candidates or old in targets(s):
                continue
            if access.writes:
                return None
            if any(aliasing.may_overlap(owner, access.owner) for owner in written):
                if not (is_fixed and access.array == reservation.load.value.array):
                    return None
                settled.add(s)
        if any(old in reads(_settled(s, reservation.test, FALSE)) for s in walk(sifting.body)):
            return None

        def unless_reservable(s: Stmt) -> Body:
            # As in `distance[u]`: an element that fails the test is never written.
            if s in settled and isinstance(s, Assign):
                fails = negate(substitute(reservation.test, {old: s.target}))
                return s, ir.Check(fails, ir.REGROUPING_FAILURE, (), True, s.span)
            return (s,)

        return replace(sifting, body=rewrite(sifting.body, unless_reservable))

    def write(self, w: IrBuilder, serial: ir.For) -> None:
        context, is_large = self.context, self.if_sizes_allow()
        if context.is_forced or not context.is_bit_stable:
            self._in_windows(w, serial, w.read(is_large))
        elif work_of([self.loop]).is_guess:
            # The levels of a search differ too much for one's pace to tell of another's.
            self._in_windows(w, serial, w.read(op("and", is_large, op("lt", 1, THREADS))))
        else:
            is_on, lost = Var("is_on", ScalarType.BOOL), w.cell("lost", FALSE)
            with w.directed(
                AdaptiveChoice(context.number, is_large, self.work, is_on, lost, False, False)
            ):
                self._in_windows(w, serial, is_on)

    def _in_windows(self, w: IrBuilder, serial: ir.For, is_on: Var) -> None:
        loop, context = self.loop, self.context
        position, rests = (
            w.cell("position", loop.start),
            w.cell("rests", integer(not context.force_parallel)),
        )
        with w.forever() as done:
            low = w.read(position)
            w.leave(done, op("le", loop.stop, low))
            high = w.read(select(is_on, self._end_of_window(low), loop.stop))
            w.set(position, high)
            with w.block() as applied:
                is_rested = op("le", w.add(rests, -1), -1)
                with w.when(op("and", is_on, is_rested)):
                    w.set(rests, 0)
                    self._window(w, low, high, rests, applied)
                w.emit(replace(serial, start=low, stop=high))

    def _end_of_window(self, low: Expr) -> Expr:
        if self.context.force_parallel:
            length = plus(op("shr", self.length, 1), 1)
        else:
            iterations = op(
                "div", op("mul", cast(self.length, ScalarType.F64), _WINDOW_WORK), self.work
            )
            full = truncated(iterations, 8 * _FIRST_WINDOW, 1 << 30)
            so_far = minus(low, self.loop.start)
            length = op("min", op("max", so_far, op("quotient", full, _FIRST_WINDOW)), full)
        return plus(low, op("min", length, minus(self.loop.stop, low)))

    def _window(self, w: IrBuilder, low: Expr, high: Expr, rests: Var, applied: ir.Label) -> None:
        """Falls through, with nothing changed, if a check fails: the loop then finds its error."""
        candidates, context = self._candidates, self.context
        w.emit(ir.Allocate(candidates, Var("unused", ScalarType.POINTER), ZERO, False, w.span))
        w.set(self._tested, 0)
        failure = w.cell("failure", NO_FAILURE)
        options = LaunchOptions(
            integer(_FORCED_CHUNKS if context.force_parallel else _CHUNKS),
            failure=failure,
            appends_rarely=True,
        )
        sifting = replace(self._sifting, start=low, stop=high)
        plan = self.chunks_of(w, sifting, self._verdict, [], options)
        w.launch(low, high, replace(plan, body=context.versioned(plan.body), is_nested=True))
        with w.when(op("eq", w.read(failure), NO_FAILURE)):
            count, data = (
                w.read(ir.ListField(candidates, kind))
                for kind in (ScalarType.I64, ScalarType.POINTER)
            )
            # Where most reservations succeed, sifting saves nothing.
            with w.when(op("lt", w.read(self._tested), times(count, 2))):
                w.set(rests, 0 if context.is_forced else 2)
            stride, offset = integer(sum(field.kind.size for field in self._fields)), ZERO
            with w.count(ZERO, count) as k:
                for field in self._fields:
                    start = op("offset", data, offset)
                    column = ir.Array("claims", field.kind, candidates, start, (count,), (stride,))
                    w.set(field, ir.Load(column, (k,)))
                    offset = integer(offset.value + field.kind.size)
                w.emit(*self._reservation.tail)
            w.leave(applied)


def _possible_reservations(loop: ir.For, arrays: tuple[ir.Array, ...]) -> Iterator[_Reservation]:
    for home in (s for s in walk([loop]) if isinstance(s, ir.For)):
        for position, statement in enumerate(home.body):
            for load in _outside_loops((statement,)):
                if (
                    isinstance(load, Assign)
                    and isinstance(load.value, ir.Load)
                    and load.value.array in arrays
                ):
                    head, tail = _split(home.body, position)
                    tests = _tests_of(load.target, tail)
                    if len(tests) == 1:
                        yield _Reservation(load, tests.pop(), home, head, tail)


def _outside_loops(body: Body) -> Iterator[Stmt]:
    for s in body:
        yield s
        for inner in () if isinstance(s, ir.For | ir.While) else bodies(s):
            yield from _outside_loops(inner)


def _split(body: Body, position: int) -> tuple[Body, Body]:
    """The readings of the cells that the tail assigns go with the tail."""
    cells = assigned(body[position:])
    moved = [s for s in body[:position] if isinstance(s, Assign) and s.value in cells]
    head = tuple(s for s in body[:position] if s not in moved)
    return head, (*moved, *body[position:])


def _tests_of(old: Var, tail: Body) -> set[Expr]:
    """The conditions on the element, each in the sense in which it leads to a store."""
    conditions = []
    for s in walk(tail):
        if isinstance(s, ir.If):
            for arm, condition in ((s.then, s.condition), (s.otherwise, negate(s.condition))):
                if any(isinstance(inner, ir.Store) for inner in walk(arm)):
                    conditions.append(condition)
                elif open_exits(arm):
                    conditions.append(negate(condition))
        elif isinstance(s, Assign | ir.Store) and is_op(s.value, "select"):
            condition, chosen, otherwise = children(s.value)
            if old in (chosen, otherwise):
                conditions.append(negate(condition) if chosen == old else condition)
    return {part for c in conditions for part in conjuncts(c) if old in part.variables}


def _settled(statement: Stmt, test: Expr, outcome: Expr) -> Stmt:
    opposite = negate(test)

    def settle(expr: Expr) -> Expr:
        if expr in (test, opposite):
            return outcome if expr == test else negate(outcome)
        return map_children(expr, settle)

    return map_expressions(statement, settle)


def _stores(body: Body, reservation: _Reservation) -> bool:
    """Whether the statements store anything but the element's own value back."""
    loads = {s.value: s.target for s in walk(body) if isinstance(s, Assign) and is_load(s)}
    return any(
        s.value != reservation.load.target or loads.get(ir.Load(s.array, s.indices)) != s.value
        for s in walk(body)
        if isinstance(s, ir.Store)
    )


def _with_body(loop: ir.For, home: ir.For, body: Body) -> ir.For:
    def changed(s: Stmt) -> Body:
        return (replace(s, body=body) if isinstance(s, ir.For) and s.index is home.index else s,)

    (result,) = rewrite((loop,), changed)
    assert isinstance(result, ir.For)
    return result
