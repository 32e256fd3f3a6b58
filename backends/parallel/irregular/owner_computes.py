"""Owner-computes and atomics: two ways to update scattered elements with no private copies."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.array_reductions import MARK, rivals_of
from autopar.analysis.dependence.indirect import computed_from, is_load
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    ONE,
    ZERO,
    all_of,
    cast,
    constant,
    integer,
    is_op,
    minus,
    negate,
    op,
    plus,
    product,
    select,
    substitute,
    times,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.parallel import Atomics, Chunks, LaunchOptions, Owners
from autopar.analysis.ir.traversal import assigned, reads, rewrite, targets, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.irregular.strategy import Strategy
from autopar.backends.schedule.builder import IrBuilder, unversioned
from autopar.backends.schedule.loop_kinds import THREADS

# Owners all compute every index, so they gain only where the updates wait for memory.
LIGHT_ACCESS = 16
_BYTES_PAST_CACHE = 4 << 20
_MOST_OWNERS, _FORCED_OWNERS = 8, 4
_STRIPE_BITS = 9  # elements go to the owners in stripes, so that a crowded range is shared too
_ATOMIC_OPERATIONS = frozenset({"add", "and", "or", "xor", "min", "max"})


class OwnerComputes(Strategy):
    """Each thread runs the whole loop, but updates only its own elements, and so in order."""

    name = "owners"
    in_vain = "dividing the elements among threads has not paid"

    def applies(self) -> bool:
        loop, aliasing = self.loop, self.context.dependences.aliasing
        every, loaded = memory_accesses(loop.body), computed_from(loop.body, is_load, ())
        if any(isinstance(s, ir.Allocate | ir.Append | ir.Resize) for s in walk(loop.body)):
            return False
        self._axes: dict[ir.Array, int] = {}
        self._keys: dict[Stmt, Expr] = {}  # the index that decides whose each access is
        for array in self.indirect.written:
            uses = [access for access in rivals_of(array, every, aliasing) if access.array]
            if any(access.array != array for access in uses):
                return False
            scattered = (k for t in uses for k, i in enumerate(t.indices) if i.variables & loaded)
            axis = self._axes[array] = min(scattered, default=0)
            self._keys.update({access.statement: access.indices[axis] for access in uses})
        flow = TaintFlow(loop.body)
        return all(self._stays_with_owner(key, flow) for key in set(self._keys.values()))

    def _stays_with_owner(self, key: Expr, flow: TaintFlow) -> bool:
        """Whether what is loaded at this index matters only to the elements at this index."""
        loads = (s for s, other in self._keys.items() if other == key and is_load(s))
        private = flow.influenced(variable for s in loads for variable in targets(s))
        if private.intersection(self.context.dependences.carried(self.loop)):
            return False
        always_replays = all(s.replays for s in flow.control if isinstance(s, ir.Check))
        for s in flow.control:
            if any(
                i.variables & private for access in memory_accesses([s]) for i in access.indices
            ):
                return False
            if (
                isinstance(s, ir.For | ir.While)
                and key.variables & assigned([s])
                and private & exposed(s.body) & assigned(s.body)
            ):
                return False
            if not flow.depends(s, private) or isinstance(s, Assign | ir.If | ir.Block):
                continue
            if isinstance(s, ir.Check) and _is_about_values(s, always_replays):
                if self._keys.setdefault(s, key) != key or key.variables & _later(s, flow):
                    return False
            elif self._keys.get(s) != key and (not isinstance(s, ir.For) or private & reads(s)):
                return False
        return True

    def may_pay(self) -> bool:
        return self.work_an_access <= LIGHT_ACCESS

    def write(self, w: IrBuilder, serial: ir.For) -> None:
        size = plus(*(times(product(a.shape), a.kind.size) for a in self.indirect.arrays))
        is_eligible = self.if_sizes_allow(op("le", _BYTES_PAST_CACHE, size))
        with self.adaptive_choice(w, is_eligible, serial) as attempt:
            most = op("shl", ONE, minus(op("bit_length", op("min", THREADS, _MOST_OWNERS)), 1))
            wanted = integer(_FORCED_OWNERS) if self.context.force_parallel else most
            owners = w.read(select(attempt.is_on, wanted, ONE))
            w.launch(ZERO, owners, self._plan(w, owners))
            w.leave(attempt.done)

    def _plan(self, w: IrBuilder, owners: Var) -> Chunks:
        owner, end, index = (Var(name, ScalarType.I64) for name in ("owner", "end", "index"))
        stripe = index if self.context.force_parallel else op("shr", index, _STRIPE_BITS)
        is_own = op("eq", op("and", stripe, minus(owners, 1)), owner)

        def if_own(s: Stmt) -> Body:
            if isinstance(s, ir.Check) and s in self._keys:
                is_other = negate(substitute(is_own, {index: self._keys[s]}))
                return (replace(s, condition=op("or", is_other, s.condition)),)
            return (s,)

        body = self.context.versioned((replace(self.loop, body=rewrite(self.loop.body, if_own)),))
        options = LaunchOptions(owners, accesses=Owners(self._axes, index, is_own))
        # Every owner arrives at the same scalars.
        cells = self.context.dependences.carried(self.loop)
        results = {cell: Var(cell.name, cell.kind) for cell in cells}
        merge = tuple(Assign(cell, result, w.span) for cell, result in results.items())
        return replace(
            Chunks.bare(w.threaded_bit, owner, end, body, options), results=results, merge=merge
        )


def _is_about_values(check: ir.Check, always_replays: bool) -> bool:
    """Whether it protects no index, and may be found by one owner after another's later error."""
    variables = check.condition.variables
    if always_replays and variables and all(v.kind.is_inexact for v in variables):
        return True
    return check.replays and any(is_op(check.condition, n) for n in ("add_fits", "sub_fits"))


def _later(statement: Stmt, flow: TaintFlow) -> set[Var]:
    """The variables that are not in scope at the statement."""
    statements = list(flow.control)
    around = [s for s in statements if s is not statement and statement in walk([s])]
    lists = {flow.place[s] for s in (*around, statement)}
    before = (s for s in statements[: statements.index(statement)] if flow.place[s] in lists)
    return assigned(statements) - {variable for s in before for variable in targets(s)}


class AtomicUpdates(Strategy):
    """For integers, whose totals and extremes come out the same in any order."""

    name = "atomics"
    in_vain = "atomic updates have not paid"

    def applies(self) -> bool:
        self._array_reductions = [
            reduction for reduction in self.context.array_reductions if reduction.operation != MARK
        ]
        return bool(self._array_reductions) and all(
            reduction.array.kind.is_integer
            and reduction.operation in _ATOMIC_OPERATIONS
            and reduction.is_stepwise
            and not reduction.overflow
            for reduction in self._array_reductions
        )

    def write(self, w: IrBuilder, serial: ir.For) -> None:
        operations = {reduction.array: reduction.operation for reduction in self._array_reductions}

        def from_nothing(s: Stmt) -> Body:
            if isinstance(s, Assign) and isinstance(s.value, ir.Load):
                kind, name = s.value.kind, operations.get(s.value.array)
                if name and (identity := TABLE[name].identity):
                    return (replace(s, value=constant(kind, identity(kind))),)
            return (s,)

        is_aligned = all_of(
            op("eq", op("and", cast(part, ScalarType.I64), array.kind.size - 1), 0)
            for array in operations
            for part in (array.data, *array.strides)
        )
        verdict = self.context.verdict
        is_eligible = all_of([self.if_sizes_allow(), is_aligned, verdict.guard])
        with self.adaptive_choice(w, is_eligible, serial) as attempt:
            loop = replace(self.loop, body=rewrite(self.loop.body, from_nothing))
            marks = [
                reduction
                for reduction in self.context.array_reductions
                if reduction.operation == MARK
            ]
            options = LaunchOptions(is_alone=negate(attempt.is_on), accesses=Atomics(operations))
            plan = self.chunks_of(w, loop, verdict, marks, options)
            # A fast version may run some iterations twice, which these stores would not survive.
            w.launch(loop.start, loop.stop, replace(plan, body=rewrite(plan.body, unversioned)))
            w.leave(attempt.done)
