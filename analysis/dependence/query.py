"""The dependence query: whether a loop's iterations may run at once, and under what guard."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import field, replace
from functools import cached_property

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.dataflow.alias import (
    Aliasing,
    MemoryAccess,
    memory_accesses,
)
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.dataflow.liveness import exposed, live_after
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.affine import AffineQuery, LoopAccess, TooHard
from autopar.analysis.dependence.recurrences import IrregularRecurrence, Recurrence, classify
from autopar.analysis.ir import Body, Expr, Span, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    all_of,
    conjuncts,
    disjoint,
    integer,
    linear_terms,
    minus,
    negate,
    substitute,
)
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    falls_through,
    in_order,
    map_bodies,
    open_exits,
    walk,
)
from autopar.analysis.ir.types import ScalarType

NEEDS_STATE = Code.SHARED_GENERATOR("each draw needs the state that the one before it left")

_REPEATABLE = (
    ir.Assign,
    ir.Store,
    ir.Check,
    ir.If,
    ir.For,
    ir.While,
    ir.Block,
    ir.Exit,
    ir.ExternalCall,
)


@dataclass(frozen=True)
class Conflict:
    """Why a loop is serial: one iteration does `first`, and another needs it in `second`."""

    reason: Reason
    first: Span
    second: Span


class _Serial(Exception):
    def __init__(self, reason: Reason, first: Span, second: Span) -> None:
        self.conflict = Conflict(reason, first, second)


@dataclass
class Verdict:
    conflict: Conflict | None = None
    guard: Expr = TRUE  # must hold at the loop's entry
    recurrences: list[Recurrence] = field(default_factory=list)
    private: list[ir.Array] = field(
        default_factory=list
    )  # scratch, of which each thread needs a copy
    appended: list[Expr] = field(default_factory=list)  # lists that only grow, in order
    is_search: bool = False  # it may end early, and changes no memory unless it does

    @property
    def scans(self) -> list[Recurrence]:
        return [recurrence for recurrence in self.recurrences if recurrence.is_scan]

    @property
    def is_free(self) -> bool:
        """Whether the iterations may run in any order, with nothing to arrange."""
        return not (
            self.conflict or self.recurrences or self.private or self.appended or self.is_search
        )

    @property
    def is_doall(self) -> bool:
        """Whether they are independent with no guard either, so that a transform may rely on it."""
        return self.is_free and self.guard == TRUE


def without_exit_paths(loop: ir.For, exit_to: ir.Label) -> Body:
    """The body, with every path that is sure to leave the loop cut short by a jump to `exit_to`."""
    leaving = open_exits(loop.body)

    def cut(body: Body) -> Body:
        if not falls_through(body) and open_exits(body) and open_exits(body) <= leaving:
            return (ir.Exit(exit_to, body[-1].span),)
        return tuple(
            ir.Exit(exit_to, s.span)
            if isinstance(s, ir.Exit) and s.label in leaving
            else map_bodies(s, cut)
            for s in body
        )

    return cut(loop.body)


def accesses_in(
    body: Body,
    loops: tuple[ir.For, ...] = (),
    conditions: tuple[Expr, ...] = (),
    is_certain: bool = True,
) -> Iterator[LoopAccess]:
    for s in body:
        if not s.signature.bodies:
            for access in memory_accesses((s,)):
                yield LoopAccess(access, loops, conditions, is_certain)
        elif isinstance(s, ir.If):
            yield from accesses_in(s.then, loops, (*conditions, s.condition), is_certain)
            yield from accesses_in(
                s.otherwise, loops, (*conditions, negate(s.condition)), is_certain
            )
        elif isinstance(s, ir.For):
            yield from accesses_in(s.body, (*loops, s), conditions, is_certain)
        elif isinstance(s, ir.While | ir.Block):
            yield from accesses_in(s.body, loops, conditions, False)


class _Rivals(dict[Expr, list[tuple[int, LoopAccess]]]):
    """By owner, those of a loop's accesses that may overlap it, in their order."""

    def __init__(self, accesses: list[tuple[int, LoopAccess]], aliasing: Aliasing) -> None:
        self._accesses, self._aliasing = accesses, aliasing
        self._places: dict[Expr, list[int]] = {}
        for place, (_, access) in enumerate(accesses):
            self._places.setdefault(access.reference.owner, []).append(place)

    def __missing__(self, owner: Expr) -> list[tuple[int, LoopAccess]]:
        overlap, places = self._aliasing.may_overlap, self._places
        found = sorted(k for other in places if overlap(owner, other) for k in places[other])
        return self.setdefault(owner, [self._accesses[k] for k in found])


class Dependences:
    """The analyses of one program. Each is computed when it is first needed, and then kept."""

    def __init__(self, program: ir.Program) -> None:
        self.program = program
        self._verdicts: dict[ir.For, Verdict] = {}

    @cached_property
    def aliasing(self) -> Aliasing:
        return Aliasing(self.program)

    @cached_property
    def intervals(self) -> Intervals:
        return Intervals(self.program.body)

    @cached_property
    def live_after(self) -> dict[Var, frozenset[Var]]:
        return live_after(self.program.body)

    def carried(self, loop: ir.For, body: Body | None = None) -> list[Var]:
        body = loop.body if body is None else body
        return in_order(assigned(body) & (exposed(body) | self.live_after[loop.index]))

    def is_repeatable(self, loop: ir.For) -> bool:
        """Whether a second run, from the same cells, would see what the first saw."""
        every = memory_accesses(loop.body)
        written, read = ({t.owner for t in every if t.writes is how} for how in (True, False))
        return (
            all(type(s) in _REPEATABLE for s in walk(loop.body))
            and not any(v.is_cell and v.kind is ScalarType.POINTER for v in assigned(loop.body))
            and not any(self.aliasing.may_overlap(one, other) for one in written for other in read)
        )

    def recurrences(self, loop: ir.For, body: Body) -> list[Recurrence]:
        """Those of another version of the loop's body, or none if any is irregular."""
        try:
            return classify(TaintFlow(body), self.carried(loop, body), self.program.exact)
        except IrregularRecurrence:
            return []

    def verdict(self, loop: ir.For) -> Verdict:
        if loop not in self._verdicts:
            self._verdicts[loop] = self._analysed(loop)
        return self._verdicts[loop]

    def _analysed(self, loop: ir.For) -> Verdict:
        verdict = Verdict(is_search=bool(open_exits(loop.body)))
        body = without_exit_paths(loop, ir.Label("hit")) if verdict.is_search else loop.body
        try:
            flow = TaintFlow(body)
            self._scalars(loop, body, flow, verdict)
            self._memory(loop, body, flow, verdict)
            self._check_first_pass(body, flow, verdict)
        except _Serial as serial:
            return Verdict(serial.conflict)
        return verdict

    def _scalars(self, loop: ir.For, body: Body, flow: TaintFlow, verdict: Verdict) -> None:
        use = None
        try:
            may_warn = any(isinstance(s, ir.Check) and s.resumable for s in flow.control)
            verdict.recurrences = classify(
                flow,
                self.carried(loop, body),
                self.program.exact,
                can_warn_later=may_warn and not verdict.is_search and self.is_repeatable(loop),
            )
            cell = verdict.scans[0].cells[0] if verdict.is_search and verdict.scans else None
        except IrregularRecurrence as irregular:
            cell, use = irregular.cell, irregular.use
        if cell:
            holders = flow.cycle([cell])
            steps = [s for s in flow.control if isinstance(s, ir.Assign) and s.target in holders]
            updates = [s.span for s in steps if not isinstance(s.value, Var)] or [steps[-1].span]
            reason = Code.CARRIED_VARIABLE(
                f"each iteration needs the `{cell.name}` that the one before it left"
            )
            if use:
                reason = Code.CARRIED_VARIABLE(
                    f"it {use} the running `{cell.name}`, which must keep its last bit"
                )
            elif self.program.exact and self._could_regroup(loop, body, flow):
                reason = Code.EXACT_ORDER(
                    f"regrouping the steps of `{cell.name}` would change its bits"
                )
            raise _Serial(reason, updates[-1], updates[0])

    def _could_regroup(self, loop: ir.For, body: Body, flow: TaintFlow) -> bool:
        try:
            classify(flow, self.carried(loop, body), False)
        except IrregularRecurrence:
            return False
        return not open_exits(loop.body)

    def _memory(self, loop: ir.For, body: Body, flow: TaintFlow, verdict: Verdict) -> None:
        varying = assigned(body) | {loop.index}
        shared = [
            (stage, access)
            for stage, statement in enumerate(body)
            for access in accesses_in((statement,))
            if not self.aliasing.origins(access.reference.owner) <= varying
        ]
        writes = [access for _, access in shared if access.reference.writes]
        if verdict.is_search and writes:
            leaves = next(
                s
                for s in walk(loop.body)
                if isinstance(s, ir.Exit) and s.label in open_exits(loop.body)
            )
            reason = Code.EARLY_EXIT("it may end early, so a later iteration must not write ahead")
            raise _Serial(reason, leaves.span, writes[0].reference.statement.span)
        query, guards, settled = AffineQuery(loop, varying, self.intervals), [], set()
        rivals_of = _Rivals(shared, self.aliasing)
        for write in writes:
            rivals = rivals_of[write.reference.owner]
            array = write.reference.array
            if array is None:
                self._append(
                    write.reference, [a.reference for _, a in rivals], loop.index, varying, verdict
                )
                continue
            for _, other in rivals:
                pair = frozenset(
                    (a.reference.array, a.reference.indices, a.loops, a.conditions)
                    for a in (write, other)
                )
                if pair in settled or (
                    other.reference.array is None and not other.reference.writes
                ):
                    continue
                settled.add(pair)
                if array in verdict.private and other.reference.array == array:
                    continue
                guard = self._independence(query, loop, varying, write, _located(other, array))
                if guard == FALSE and other.reference.array == array:
                    same = [(at, a) for at, a in rivals if a.reference.array == array]
                    if len(same) == 1 and _has_own_place(write, body, flow, verdict):
                        continue
                    if self._is_scratch(query, varying, array, same):
                        verdict.private.append(array)
                        continue
                if guard == FALSE:
                    raise _clash(write.reference, other.reference)
                guards.append(guard)
        # Threads of the library's own, under each of the loop's, would oversubscribe the cores.
        for call in (s for s in walk(body) if isinstance(s, ir.ExternalCall)):
            if call.is_alone == FALSE:
                reason = Code.LIBRARY("the library that it calls uses threads of its own")
                raise _Serial(reason, call.span, call.span)
            # A size that changes from one iteration to the next is usually greatest at an end.
            ends = (
                substitute(call.is_alone, {loop.index: k})
                for k in (loop.start, minus(loop.stop, 1))
            )
            guards += [p for end in ends for p in conjuncts(end) if not p.variables & varying]
        verdict.guard = all_of(guards)

    def _append(
        self,
        access: MemoryAccess,
        rivals: Sequence[MemoryAccess],
        counter: Var,
        varying: set[Var],
        verdict: Verdict,
    ) -> None:
        if isinstance(access.statement, ir.RngOp):
            if _has_own_generator(access.statement, rivals, counter, varying):
                return
            raise _Serial(NEEDS_STATE, access.statement.span, access.statement.span)
        if isinstance(access.statement, ir.ExternalCall):
            raise _clash(access, access)
        for other in rivals:
            is_append = isinstance(other.statement, ir.Append) and other.owner == access.owner
            if not is_append or access.owner.variables & varying:
                raise _Serial(
                    Code.CHANGING_LIST("it uses a list that other iterations lengthen or shorten"),
                    access.statement.span,
                    other.statement.span,
                )
        if access.owner not in verdict.appended:
            verdict.appended.append(access.owner)

    def _independence(
        self,
        query: AffineQuery,
        loop: ir.For,
        varying: set[Var],
        first: LoopAccess,
        second: LoopAccess,
    ) -> Expr:
        one, other = first.reference.array, second.reference.array
        if (
            one is None
            or other is None
            or not (varying.isdisjoint(one.variables) and varying.isdisjoint(other.variables))
        ):
            return FALSE
        if one != other:
            if are_interleaved(one, other):
                return TRUE
            return FALSE if one.data == other.data else disjoint(one, other)
        pairs = list(zip(first.reference.indices, second.reference.indices, strict=True))
        if any(_never_meet(x, y, loop.index, varying) for x, y in pairs):
            return TRUE
        try:
            return query.independence(first, second)
        except TooHard:
            return FALSE

    def _is_scratch(
        self,
        query: AffineQuery,
        varying: set[Var],
        array: ir.Array,
        same: Sequence[tuple[int, LoopAccess]],
    ) -> bool:
        if any(part.variables & varying for part in array.parts) or all(
            a.reference.writes for _, a in same
        ):
            return False
        try:
            return query.is_overwritten([a for _, a in same], [stage for stage, _ in same])
        except TooHard:
            return False

    def _check_first_pass(self, body: Body, flow: TaintFlow, verdict: Verdict) -> None:
        """A scan's first pass writes nothing, so it must need nothing that the body writes."""
        if not verdict.scans:
            return
        cells = [cell for scan in verdict.scans for cell in scan.cells]
        needed = [s for s in walk(sliced(body, lambda _: False, cells)) if isinstance(s, ir.Assign)]
        written: list[MemoryAccess] = []
        for statement in body:
            inside = memory_accesses([statement])
            written += [access for access in inside if access.writes]
            for read in (t for t in inside if t.statement in needed):
                for write in written:
                    if self.aliasing.may_overlap(write.owner, read.owner):
                        reason = Code.RUNNING_VALUE(
                            f"the running `{cells[0].name}` needs what the same iteration writes"
                        )
                        raise _Serial(reason, write.statement.span, read.statement.span)
        leaving = [s for s in flow.control if isinstance(s, ir.Exit | ir.While)]
        influenced = flow.influenced(cells)
        for statement in leaving:
            if flow.depends(statement, influenced) or written:
                raise _Serial(
                    Code.RUNNING_VALUE(
                        f"an inner loop ends on the running `{cells[0].name}`, or on a write"
                    ),
                    statement.span,
                    statement.span,
                )


def _located(access: LoopAccess, array: ir.Array) -> LoopAccess:
    """What a library call reads of an array, in that array's own indices where they are known."""
    call, read = access.reference.statement, access.reference.array
    if isinstance(call, ir.ExternalCall) and read:
        views = (each for each in call.inputs if isinstance(each, ir.Array))
        sections = {
            section
            for view, section in zip(views, call.sections, strict=True)
            if (view.data, view.shape, view.strides)
            == (read.data, read.shape[:-1], read.strides[:-1])
        }
        base, place = sections.pop()
        if base == array and not sections:
            indices = tuple(call.cursor if index == integer(-1) else index for index in place)
            return replace(access, reference=replace(access.reference, array=base, indices=indices))
    return access


def _clash(write: MemoryAccess, other: MemoryAccess) -> _Serial:
    verb = "writes" if other.writes else "reads"
    reason = Code.SHARED_ELEMENT(f"one iteration may write an element that another {verb}")
    return _Serial(reason, write.statement.span, other.statement.span)


def are_interleaved(one: ir.Array, other: ir.Array) -> bool:
    """Whether they are different fields of the same records."""
    (base, start), (other_base, other_start) = _field_of(one.data), _field_of(other.data)
    # A field may be a small array, in which case only the first axis counts records.
    for outer in {max(len(one.shape), len(other.shape)), 1}:
        sizes = [_bytes_inside(array, outer) for array in (one, other)]
        forms = [linear_terms(stride) for stride in (*one.strides[:outer], *other.strides[:outer])]
        period = math.gcd(*(n for terms, offset in forms for n in (offset, *(f for _, f in terms))))
        is_comparable = base == other_base and period
        if is_comparable and sizes[0] <= (other_start - start) % period <= period - sizes[1]:
            return True
    return False


def _bytes_inside(array: ir.Array, outer: int) -> float:
    """How far the axes after the first few reach."""
    size: float = array.kind.size
    for length, stride in zip(array.shape[outer:], array.strides[outer:], strict=True):
        if not (
            isinstance(length, ir.Const) and isinstance(stride, ir.Const) and stride.value >= 0
        ):
            return math.inf
        size += max(length.value - 1, 0) * stride.value
    return size


def _field_of(data: Expr) -> tuple[Expr, int]:
    match data:
        case ir.Op("offset", _, (base, ir.Const(_, int(start)))):
            return base, start
    return data, 0


def _moves_with(index: Expr, counter: Var, varying: set[Var]) -> bool:
    """Whether the index is different in every iteration."""
    return [atom for atom, _ in linear_terms(index)[0] if atom.variables & varying] == [counter]


def _never_meet(first: Expr, second: Expr, counter: Var, varying: set[Var]) -> bool:
    """The ZIV and strong SIV tests, which settle most pairs of indices without ISL."""
    gap = minus(first, second) if first != second else ZERO
    if not isinstance(gap, ir.Const):
        return False
    if varying.isdisjoint(first.variables):
        return bool(gap.value)
    if not _moves_with(first, counter, varying):
        return False
    return not gap.value or bool(gap.value % dict(linear_terms(first)[0])[counter])


def _has_own_generator(
    draw: ir.RngOp, rivals: Sequence[MemoryAccess], counter: Var, varying: set[Var]
) -> bool:
    """Whether each iteration draws from its own row of a table of generators."""
    match draw.state:
        case ir.Op("offset", _, (table, place)) if not table.variables & varying:
            states = {getattr(access.statement, "state", None) for access in rivals}
            return states == {draw.state} and _moves_with(place, counter, varying)
    return False


def _has_own_place(write: LoopAccess, body: Body, flow: TaintFlow, verdict: Verdict) -> bool:
    """Whether it stores at a counter that never falls, and that rises whenever it stores."""
    for scan in verdict.scans:
        cell = scan.cells[0]
        steps = [s.value for holder in scan.holders for s in flow.assignments[holder]]
        if (
            scan.operation != "add"
            or scan.form != "associative"
            or write.loops
            or not all(map(_never_falls, steps))
        ):
            continue
        known: dict[Var, Expr] = {}
        start = _follow(body, write, cell, known)
        for index in write.reference.indices:
            ahead = minus(substitute(index, known), start) if start else None
            risen = minus(_resolved(known[cell], write.conditions), start) if start else None
            if isinstance(ahead, ir.Const) and isinstance(risen, ir.Const) and risen.value > 0:
                return True
    return False


def _never_falls(step: Expr) -> bool:
    if isinstance(step, ir.Op) and step.name == "select":
        return all(map(_never_falls, step.operands[1:]))
    if isinstance(step, ir.Affine):
        return len(step.terms) == 1 and step.constant >= 0 and _never_falls(step.terms[0][0])
    return isinstance(step, Var)


def _follow(body: Body, write: LoopAccess, cell: Var, known: dict[Var, Expr]) -> Var | None:
    """Fills `known` along the path through the store. Gives the cell's first reading."""
    start = None
    for s in body:
        if isinstance(s, ir.Assign) and s.value is cell and cell not in known:
            start = known[cell] = s.target
        elif (
            isinstance(s, ir.Assign)
            and s.target.kind is cell.kind
            and (s.target.is_cell or s.value in known)
        ):
            known[s.target] = substitute(s.value, known)
        elif isinstance(s, ir.If) and {s.condition, negate(s.condition)} & set(write.conditions):
            _follow(s.then if s.condition in write.conditions else s.otherwise, write, cell, known)
        else:
            known.update({v: Var("unknown", v.kind) for v in assigned([s]) if v.is_cell})
    return start


def _resolved(expr: Expr, conditions: Sequence[Expr]) -> Expr:
    if isinstance(expr, ir.Op) and expr.name == "select":
        if expr.operands[0] in (*conditions, all_of(conditions)):
            return _resolved(expr.operands[1], conditions)
        if negate(expr.operands[0]) in conditions:
            return _resolved(expr.operands[2], conditions)
    return expr
