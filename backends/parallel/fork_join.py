"""Fork-join parallelism: whether a recursive function's calls may run at once, and how.

Just before a run of the function makes its first call, a *spawn slice* runs: a copy of the code up
to the last call, less everything that depends on their results. It only notes each call's
arguments, for other threads to take up. The real code then gets its results from them, in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from enum import Enum, auto

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import NO_REASON, Code
from autopar.analysis.dataflow.alias import (
    Aliasing,
    MemoryAccess,
    memory_accesses,
    memory_accesses_of,
)
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, minus, subexpressions
from autopar.analysis.ir.calls import most_calls, open_calls
from autopar.analysis.ir.operations import COMPARISONS
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    falls_through,
    map_bodies,
    open_exits,
    reads,
    rewrite,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext
from autopar.backends.parallel.scan import StaysSerial
from autopar.backends.schedule.options import LoopNote

_UNDERSTOOD = (
    *(ir.Assign, ir.Store, ir.Allocate, ir.Append, ir.Resize, ir.Check, ir.Call),
    *(ir.If, ir.For, ir.While, ir.Block, ir.Exit, ir.RecursiveFunction, ir.Return),
)
_SAME_MEMORY = Code.SHARED_ELEMENT("one call may write an element that another uses")


class Separation(Enum):
    """What keeps calls that run at once from meeting in memory."""

    NOTHING = auto()  # each writes only to what it made itself
    ARGUMENTS = auto()  # and to its arguments, whose addresses are compared before they start
    WINDOWS = auto()  # each gets a range of indices, against which every access is checked


@dataclass(frozen=True)
class Forks(ir.Annotation):
    """The plan of a recursive function whose calls may run at once."""

    threaded_bit: int
    sharing: Separation
    windowed: frozenset[Expr] = frozenset()  # the owners whose first axis is divided
    start: Var | None = None  # the parameter at which a call's window begins


@dataclass(frozen=True, eq=False, kw_only=True)
class Fork(ir.Block):
    """An empty block, where the spawn slice runs. Any jump out of the slice ends it."""

    spawn_slice: Body


@dataclass(frozen=True, eq=False)
class FreeDead(ir.Allocate):
    """Allocates nothing, but frees the memory that earlier calls returned and that has died."""


def free_dead_results(program: ir.Program, context: PassContext) -> ir.Program:
    """Before each recursive call that returns memory, frees what earlier ones returned."""

    def collected(s: Stmt) -> Body:
        if isinstance(s, ir.Call | ir.RecursiveFunction) and any(
            c.kind is ScalarType.POINTER for c in s.results
        ):
            unused = [Var("unused", ScalarType.POINTER) for _ in range(2)]
            return FreeDead(unused[0], unused[1], ZERO, False, s.span), s
        return (s,)

    if not any(isinstance(s, ir.RecursiveFunction) for s in walk(program.body)):
        return program
    return replace(program, body=rewrite(program.body, collected))


def planned_recursion(
    function: ir.RecursiveFunction, note: LoopNote, threaded_bit: int | None, aliasing: Aliasing
) -> tuple[ir.RecursiveFunction, LoopNote]:
    """With no `threaded_bit`, something around the function has the threads."""
    if most_calls(function.body, function.name) < 2:
        reason = Code.DEPENDENT_CALLS("each call makes at most one more")
        return function, replace(note, patterns=("recursion",), reason=reason)
    note = replace(note, patterns=("tree recursion",))
    try:
        if threaded_bit is None:
            raise StaysSerial(
                Code.OTHER_LOOP("a loop or a recursion around it is the one to parallelise")
            )
        forker = _Forker(function, aliasing)
        plan, body = forker.plan(threaded_bit), forker.with_forks(function.body)
    except StaysSerial as serial:
        return function, replace(note, reason=serial.reason)
    return replace(function, body=body, plan=plan), replace(
        note, threaded_bit=threaded_bit, reason=NO_REASON
    )


class _Forker:
    def __init__(self, function: ir.RecursiveFunction, aliasing: Aliasing) -> None:
        self._function, self._aliasing = function, aliasing
        self._local = assigned(function.body)
        self._accesses = _memory_uses(function.body)
        self._outer = used(function.body) - self._local - set(function.parameters)
        foreign = self._pointers_from(self._outer | set(function.parameters))
        self._written = {
            t.owner for t in self._accesses if t.writes and t.owner.variables & foreign
        }

    def _pointers_from(self, sources: set[Var]) -> set[Var]:
        """The pointers that may come from some variables, or from memory."""
        found, size = {variable for variable in sources if variable.kind is ScalarType.POINTER}, -1
        moves = _pointer_moves(self._function.body)
        while size != (size := len(found)):
            found.update(
                s.target for s in moves if isinstance(s.value, ir.Load) or s.value.variables & found
            )
        return found

    def _is_shared(self, access: MemoryAccess) -> bool:
        """By origins alone, as what one run has just made may be another's argument."""
        own, written = self._origins(access), map(self._aliasing.origins, self._written)
        return any(own & origins or not (own and origins) for origins in written)

    def plan(self, threaded_bit: int) -> Forks:
        function = self._function
        statements = list(walk(function.body))
        if open_calls([function]) or any(
            open_calls([s]) for s in statements if _is_recursive_function(s)
        ):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("its calls pass through another recursive function")
            )
        if any(type(s) not in _UNDERSTOOD for s in statements):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("its calls have effects that must keep their order")
            )
        if not self._written:
            return Forks(threaded_bit, Separation.NOTHING)
        shared = [access for access in self._accesses if self._is_shared(access)]
        outer = self._pointers_from(self._outer)
        if self._can_be_undone():
            if not any((t.array.data if t.array else t.owner).variables & outer for t in shared):
                return Forks(threaded_bit, Separation.ARGUMENTS)
            start = self._start_of_range(shared)
            if start and all(map(self._is_outer, shared)) and self._have_one_indexing(shared):
                return Forks(
                    threaded_bit, Separation.WINDOWS, frozenset(t.owner for t in shared), start
                )
        raise StaysSerial(_SAME_MEMORY)

    def _can_be_undone(self) -> bool:
        """An input that is never read is not saved, so it must get no value from a stale read."""
        sources = {origin for owner in self._written for origin in self._aliasing.sources(owner)}
        is_unsaved = any(g.array.owner in sources and not g.is_read for g in self._aliasing.inputs)
        return not is_unsaved or all(t.writes for t in self._accesses if self._is_shared(t))

    def _have_one_indexing(self, shared: list[MemoryAccess]) -> bool:
        """Whether different first indices are sure to mean different memory."""
        inner = set(
            walk(filter(_is_recursive_function, walk(self._function.body)))
        )  # which check no window
        if any(t.statement in inner or (t.writes and t.array is None) for t in shared):
            return False
        lists = {access.owner for access in shared if access.array and access.array.name == "list"}
        forms = {
            (t.owner, t.array.strides if t.owner in lists else t.array) for t in shared if t.array
        }
        is_fixed = all(
            t.array.name == "list" if t.owner in lists else _is_fixed(t.array, self._local)
            for t in shared
            if t.array
        )
        owners = [owner for owner, _ in forms]
        return is_fixed and not any(
            self._aliasing.may_overlap(one, other)
            for k, one in enumerate(owners)
            for other in owners[:k]
        )

    def _start_of_range(self, shared: list[MemoryAccess]) -> Var | None:
        """A guess: the first parameter that one call passes on, and the others set further on."""
        moves = [s for s in walk(self._function.body) if isinstance(s, ir.Assign | ir.Call)]
        ends = []
        for cell in self._function.integers:
            readings = (s for s in moves if isinstance(s, ir.Assign) and s.value is cell)
            own: Expr | None = next((s.target for s in readings), None)
            steps, value = list[Expr](), own
            for s in moves if own else ():
                if isinstance(s, ir.Assign) and s.target is cell:
                    value = s.value
                elif isinstance(s, ir.Call) and s.name == self._function.name:
                    assert value and own
                    steps.append(minus(value, own))
            if [step for step in steps if isinstance(step, ir.Const)] == [ZERO]:
                ends.append(cell)
        derived, size = set(ends), 0
        while size != (size := len(derived)):
            derived.update(
                s.target
                for s in moves
                if isinstance(s, ir.Assign) and s.target not in self._function.parameters
                if not isinstance(s.value, ir.Load) and s.value.variables & derived
            )
        indices = (access.indices[0] for access in shared if access.writes and access.indices)
        return ends[0] if ends and all(index.variables & derived for index in indices) else None

    def with_forks(self, body: Body) -> Body:
        """The statements, with a spawn slice before each stretch that may make several calls."""
        name = self._function.name
        for position, s in enumerate(body):
            if not open_calls([s]):
                continue
            rest = body[position + 1 :]
            arms = [arm for arm in bodies(s) if open_calls(arm)]
            leaves = isinstance(s, ir.If) and not any(map(falls_through, arms))
            if isinstance(s, ir.If | ir.Block) and (leaves or not open_calls(rest)):
                return (*body[:position], map_bodies(s, self.with_forks), *self.with_forks(rest))
            if most_calls((s, *rest), name) < 2:
                return body
            spawn_slice = self._spawn_slice(_up_to_last_call((s, *rest)), (s, *rest))
            return (
                *body[:position],
                Fork(ir.Label("fork"), (), s.span, spawn_slice=spawn_slice),
                s,
                *rest,
            )
        return body

    def _spawn_slice(self, stretch: Body, rest: Body) -> Body:
        if any(map(self._is_shared, _memory_uses(stretch))):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("between its calls, it uses memory that they write")
            )
        flow = TaintFlow(stretch)
        unknown, clobbered = self._unknown(stretch, flow)
        leaving = open_exits(stretch)
        calls = open_calls(stretch)
        jumps = [s for s in flow.control if isinstance(s, ir.Exit) and s.label in leaving]
        steps: list[Stmt] = [*calls, *jumps]
        if any(unknown & flow.control[s] for s in steps):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("one call's result decides whether another is made")
            )
        if any(unknown & reads(call) for call in calls):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("one call needs what another returns or assigns")
            )
        given = [
            *self._function.parameters,
            *(t.owner for t in self._accesses if self._is_outer(t)),
        ]
        if any(self._aliasing.reached_by(pointer) & clobbered for pointer in given):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("between its calls, it changes memory that they use")
            )

        def known(body: Body) -> Iterator[Stmt]:
            for s in body:
                ends_unknown = any(
                    isinstance(e, ir.Exit)
                    and e.label in open_exits([s])
                    and flow.depends(e, unknown)
                    for e in (walk([s]) if isinstance(s, ir.While) else ())
                )
                writes = {o for t in memory_accesses_of(s) if t.writes for o in self._origins(t)}
                is_unknown = isinstance(s, ir.Assign) and s.target in unknown
                if not (
                    flow.depends(s, unknown) or is_unknown or ends_unknown or writes & clobbered
                ):
                    yield map_bodies(s, lambda inner: tuple(known(inner)))
                elif _may_vouch_for_others(s, unknown):
                    yield ir.Exit(ir.Label("lost"), s.span)

        needed = (ir.Check, ir.Store, ir.Append, ir.Resize)
        spawn_slice = sliced(tuple(known(stretch)), lambda s: isinstance(s, needed))
        if most_calls(spawn_slice, self._function.name) < 2:
            raise StaysSerial(
                Code.DEPENDENT_CALLS("one call's result decides whether another is made")
            )
        loops = (
            s for s in walk(spawn_slice) if isinstance(s, ir.For | ir.While) and not open_calls([s])
        )
        if any(isinstance(s, ir.Allocate) for s in walk(loops)):
            raise StaysSerial(
                Code.DEPENDENT_CALLS("between its calls, a loop makes arrays or lists")
            )
        self._check_copies(rest, {s.owner for s in walk(spawn_slice) if isinstance(s, ir.Allocate)})
        return spawn_slice

    def _origins(self, access: MemoryAccess) -> frozenset[Expr]:
        return self._aliasing.origins(access.owner)

    def _is_outer(self, access: MemoryAccess) -> bool:
        return not access.owner.variables & self._local

    def _unknown(self, stretch: Body, flow: TaintFlow) -> tuple[set[Var], set[Expr]]:
        """The variables, and the origins of the memory, that the spawn slice cannot know."""
        made = {s.owner for s in walk(stretch) if isinstance(s, ir.Allocate)}
        unknown, clobbered, size = set(self._function.results), set[Expr](), -1
        every = _memory_uses(stretch)
        while size != (size := len(unknown) + len(clobbered)):
            unknown = flow.influenced(unknown)
            for access in every:
                if access.writes and (
                    access.owner not in made or flow.depends(access.statement, unknown)
                ):
                    clobbered |= self._origins(access)
                elif isinstance(access.statement, ir.Assign) and self._origins(access) & clobbered:
                    unknown.add(access.statement.target)
        return unknown, clobbered

    def _check_copies(self, body: Body, owners: set[Var]) -> None:
        """A call gets the slice's copy of a new argument, so nothing may use that afterwards."""
        passed = {o for cell in self._function.parameters for o in self._aliasing.reached_by(cell)}
        for position, s in enumerate(body):
            for inner in bodies(s):
                self._check_copies(inner, owners)
            if isinstance(s, ir.Allocate) and s.owner in owners & passed:
                later = body[position + 1 :]
                call = next((k for k, c in enumerate(later) if open_calls([c])), len(later))
                is_moved = any(
                    move.target not in self._function.parameters
                    and s.owner in self._aliasing.held_by(move.value)
                    for move in _pointer_moves(later[:call])
                )
                is_last = bool(later[call:]) and isinstance(later[call], ir.Call)
                if self._written or is_moved or not is_last or s.owner in used(later[call + 1 :]):
                    raise StaysSerial(
                        Code.DEPENDENT_CALLS(
                            "between its calls, it makes an argument that it keeps"
                        )
                    )


def _memory_uses(body: Body) -> list[MemoryAccess]:
    return [access for access in memory_accesses(body) if not isinstance(access.statement, ir.Call)]


def _is_recursive_function(statement: Stmt) -> bool:
    return isinstance(statement, ir.RecursiveFunction)


def _pointer_moves(body: Body) -> list[ir.Assign]:
    return [
        s for s in walk(body) if isinstance(s, ir.Assign) and s.target.kind is ScalarType.POINTER
    ]


def _is_fixed(array: ir.Array, varying: set[Var]) -> bool:
    return not any(part.variables & varying for part in array.parts)


def _up_to_last_call(body: Body) -> Body:
    last = max((k for k, s in enumerate(body) if open_calls([s])), default=None)
    if last is None:
        return ()
    s = body[last]
    return (*body[:last], s if isinstance(s, ir.While) else map_bodies(s, _up_to_last_call))


def _may_vouch_for_others(statement: Stmt, unknown: set[Var]) -> bool:
    """Whether a check on known values may have been dropped because this one has been passed."""
    is_test = isinstance(statement, ir.Check) or (
        isinstance(statement, ir.If) and any(map(_always_fails, bodies(statement)))
    )
    if not is_test:
        return isinstance(statement, ir.Block) and any(
            _may_vouch_for_others(s, unknown) for s in statement.body
        )
    assert isinstance(statement, ir.Check | ir.If)
    return any(
        isinstance(part, ir.Op)
        and part.name in (*COMPARISONS, "within")
        and not part.operands[0].kind.is_inexact
        and not part.variables <= unknown
        for part in subexpressions(statement.condition)
    )


def _always_fails(body: Body) -> bool:
    return not falls_through(body) and not open_exits(body)
