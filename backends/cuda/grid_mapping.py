"""Grid mapping: a nest of parallel loops becomes numbered items of work."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dependence import rng_slice
from autopar.analysis.dependence.array_reductions import (
    MARK,
    ArrayReduction,
    verdict_with_array_reductions,
    without_stores,
)
from autopar.analysis.dependence.query import Dependences, Verdict, without_exit_paths
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    all_of,
    constant,
    integer,
    minus,
    op,
    plus,
    product,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.parallel import ScanPlan
from autopar.analysis.ir.rng_ops import ENGINES
from autopar.analysis.ir.traversal import (
    assigned,
    bodies,
    has_loop,
    open_exits,
    reads,
    rewrite,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.interchange import jumps, perfect_inner_loop
from autopar.backends.cuda.expressions import StaysOnHost
from autopar.backends.cuda.level_schedule import Level
from autopar.backends.parallel.privatise import scratch_copy
from autopar.backends.parallel.reductions import Partials, regroup
from autopar.backends.parallel.scan import StaysSerial, scan_plan_for

# The most items that a thread takes in a row. Each kernel has it as a parameter.
RUN = Var("run", ScalarType.I64, "input")


@dataclass(frozen=True)
class AppendCounter:
    """Stands for the appends to a list: they become stores at a running count."""

    owner: Expr
    count: Var
    items: Var  # where the new items begin, which only the device knows
    item_size: int


@dataclass
class Grid:
    loops: list[ir.For]
    verdict: Verdict
    array_reductions: list[ArrayReduction]
    partials: Partials  # its body is what an item does
    guard: Expr
    hit: ir.Label | None = None
    scan: ScanPlan | None = None
    cursors: list[AppendCounter] = field(default_factory=list)
    # One draw from each generator, with how many an item makes.
    generators: dict[ir.RngOp, Expr] = field(default_factory=dict)
    # The inner loops that the lanes of a team can share, by their indices.
    shared: dict[Var, list[Recurrence]] = field(default_factory=dict)
    prefers_teams: bool = False

    @property
    def lengths(self) -> list[Expr]:
        return list(map(length_of, self.loops))

    @property
    def reduced(self) -> list[Var]:
        return [cell for r in self.verdict.recurrences if not r.is_scan for cell in r.cells]

    @property
    def scanned(self) -> list[Var]:
        return [cell for scan in self.verdict.scans for cell in scan.cells]

    @property
    def results(self) -> list[Var]:
        counts = [cursor.count for cursor in self.cursors]
        return [*self.reduced, *(cell for cell in self.scanned if cell not in counts), *counts]


def length_of(loop: ir.For) -> Expr:
    return op("max", minus(loop.stop, loop.start), 0)


def identity_of(reduction: ArrayReduction) -> ir.Const:
    identity = TABLE[reduction.operation].identity
    assert identity
    return constant(reduction.array.kind, identity(reduction.array.kind))


def grid_for(loop: ir.For, dependences: Dependences) -> Grid:
    """Raises StaysOnHost unless the loop's iterations may run at once."""
    return _GridBuilder(loop, dependences).grid()


class _GridBuilder:
    def __init__(self, loop: ir.For, dependences: Dependences) -> None:
        self._loop, self._dependences = loop, dependences
        self._sites = rng_slice.shared_sites(loop, dependences.aliasing)
        self._array_reductions: list[ArrayReduction] = []

    def _verdict(self, loop: ir.For) -> Verdict:
        as_data = rng_slice.with_draws_as_data(loop, self._sites)
        reduced = {reduction.array for reduction in self._array_reductions}
        return self._dependences.verdict(without_stores(as_data, reduced))

    def grid(self) -> Grid:
        loop, dependences = self._loop, self._dependences
        if any(isinstance(s, ir.RecursiveFunction | ir.Call) for s in walk(loop.body)):
            raise StaysOnHost("it holds a recursion")
        if open_exits(loop.body):
            self._keep_cells_for_the_exit()
        as_data = rng_slice.with_draws_as_data(loop, self._sites)
        if isinstance(loop.plan, Level):
            as_data = without_stores(as_data, loop.plan.written)
        verdict, self._array_reductions = verdict_with_array_reductions(as_data, dependences)
        if verdict.conflict:
            raise StaysOnHost(verdict.conflict.reason)
        self._require_countable_draws(verdict)
        if not all(reduction.is_stepwise for reduction in self._array_reductions):
            raise StaysOnHost("it updates an element twice from one reading")
        hit = ir.Label("hit") if verdict.is_search else None
        loop = replace(loop, body=without_exit_paths(loop, hit)) if hit else loop
        loop = replace(loop, body=rewrite(loop.body, self._from_identity))
        cursors = [self._cursor(owner) for owner in verdict.appended]
        if cursors:
            loop, verdict = self._counting(loop, cursors)
        loops, guards = [loop], [verdict.guard]
        is_plain = not (hit or verdict.scans or verdict.private)
        while is_plain and (found := self._next_level(loops, verdict)):
            loops.append(found[0])
            guards.append(found[1])
        body = self._with_private_copies(loops[-1], verdict)
        partials = regroup(body, [r for r in verdict.recurrences if not r.is_scan], loop.span)
        grid = Grid(
            loops, verdict, self._array_reductions, partials, all_of(guards), hit, cursors=cursors
        )
        if verdict.scans:
            try:
                grid.scan = scan_plan_for(
                    replace(loop, start=ZERO, stop=RUN), verdict, force_parallel=True
                )
            except StaysSerial as serial:
                raise StaysOnHost(str(serial)) from None
            # A summary writes nothing, so its checks would find such a buffer empty.
            if any(isinstance(s, ir.Allocate) for s in walk(grid.scan.summary)):
                raise StaysOnHost("its scan or filter looks at a buffer that the iteration makes")
        elif self._sites:
            grid.generators = self._generators(len(loops) - 1)
        elif not any(isinstance(s, ir.Append | ir.Resize) for s in walk(body)):
            self._find_shared_loops(grid)
        return grid

    def _keep_cells_for_the_exit(self) -> None:
        """The host resumes at the very hit, and needs all that earlier iterations leave."""
        loop, dependences = self._loop, self._dependences
        inside = set(walk([loop]))
        outside = (s for s in walk(dependences.program.body) if s not in inside)
        wanted = exposed(loop.body).union(*map(reads, outside))
        dependences.live_after[loop.index] |= wanted & assigned(loop.body)

    def _require_countable_draws(self, verdict: Verdict) -> None:
        draws = [s for s in walk(self._loop.body) if isinstance(s, ir.RngOp)]
        varying, aliasing = assigned([self._loop]), self._dependences.aliasing
        is_countable = len(draws) == len(self._sites) and all(
            site.draw.action == "unit"
            and ENGINES[site.draw.engine].can_jump
            and len(site.loops) == len(site.around)
            and site.has_fixed_ranges(varying)
            and varying.isdisjoint(reads(site.draw))
            and all(
                d.state == site.draw.state or not aliasing.may_overlap(d.owner, site.draw.owner)
                for d in draws
            )
            for site in self._sites
        )
        is_plain = not (verdict.scans or verdict.is_search or verdict.appended or verdict.private)
        if draws and not (is_countable and is_plain):
            raise StaysOnHost("where its random draws lie in the stream is not known beforehand")

    def _generators(self, collapsed: int) -> dict[ir.RngOp, Expr]:
        first = {site.draw.state: site.draw for site in self._sites}
        return {
            draw: plus(
                *(
                    product(map(length_of, site.loops[collapsed:]))
                    for site in self._sites
                    if site.draw.state == state
                )
            )
            for state, draw in first.items()
        }

    def _from_identity(self, s: Stmt) -> Body:
        """What is then stored to an accumulator is the part that an atomic combines with it."""
        if isinstance(s, Assign) and isinstance(s.value, ir.Load):
            for reduction in self._array_reductions:
                if s.value.array == reduction.array and reduction.operation != MARK:
                    return (replace(s, value=identity_of(reduction)),)
        return (s,)

    def _cursor(self, owner: Expr) -> AppendCounter:
        appends = (s for s in walk(self._loop.body) if isinstance(s, ir.Append))
        sizes = {sum(f.kind.size for f in s.fields) for s in appends if s.owner == owner}
        if len(sizes) != 1 or 0 in sizes or self._dependences.aliasing.may_be_null(owner):
            raise StaysOnHost("it appends items that have no one size")
        count, items = (
            Var("count", ScalarType.I64, "cell"),
            Var("items", ScalarType.POINTER, "input"),
        )
        return AppendCounter(owner, count, items, sizes.pop())

    def _counting(self, loop: ir.For, cursors: list[AppendCounter]) -> tuple[ir.For, Verdict]:
        by_owner, arrays = {cursor.owner: cursor for cursor in cursors}, set[ir.Array]()

        def storing(s: Stmt) -> Iterator[Stmt]:
            if not (isinstance(s, ir.Append) and s.owner in by_owner):
                yield s
                return
            cursor, place = by_owner[s.owner], Var("place", ScalarType.I64)
            yield Assign(place, cursor.count, s.span)
            offsets = itertools.accumulate((part.kind.size for part in s.fields), initial=0)
            for part, offset in zip(s.fields, offsets, strict=False):
                data = op("offset", cursor.items, integer(offset))
                array = ir.Array(
                    "list", part.kind, s.owner, data, (ZERO,), (integer(cursor.item_size),)
                )
                arrays.add(array)
                yield ir.Store(array, (place,), part, s.span)
            yield Assign(cursor.count, plus(place, 1), s.span)

        loop = replace(loop, body=rewrite(loop.body, storing))
        verdict = self._verdict(without_stores(loop, arrays))
        if verdict.conflict:
            raise StaysOnHost("how many items it appends cannot be counted beforehand")
        return loop, verdict

    def _next_level(self, loops: list[ir.For], outer: Verdict) -> tuple[ir.For, Expr] | None:
        inner, varying = perfect_inner_loop(loops[-1], self._dependences), assigned(loops[:1])
        if inner is None or varying & reads(inner):
            return None
        verdict = self._verdict(inner)
        cells = [{c for r in v.recurrences for c in r.cells} for v in (verdict, outer)]
        is_parallel = _is_a_plain_reduction(verdict) and cells[0] <= cells[1]
        if not is_parallel or varying & verdict.guard.variables:
            return None
        return inner, verdict.guard

    def _with_private_copies(self, loop: ir.For, verdict: Verdict) -> Body:
        if not verdict.private:
            return loop.body
        is_last, body = Var("is_last", ScalarType.BOOL), loop.body
        for array in verdict.private:
            copy = scratch_copy(array, body, is_last, loop.span)
            self._dependences.aliasing.note_allocation(copy.owner)
            self._dependences.live_after[copy.owner] = frozenset()
            body = (*copy.opening, *copy.body)
        return (Assign(is_last, op("eq", plus(loop.index, 1), loop.stop), loop.span), *body)

    def _find_shared_loops(self, grid: Grid) -> None:
        shared: list[ir.For] = []
        has_serial_part = False

        def visit(body: Body) -> None:
            nonlocal has_serial_part
            for s in body:
                if isinstance(s, ir.For) and (verdict := self._verdict_if_shared(s, grid)):
                    grid.shared[s.index] = verdict.recurrences
                    shared.append(s)
                    continue
                has_serial_part |= isinstance(s, ir.For | ir.While) and not has_loop(s.body)
                for inner in bodies(s):
                    visit(inner)

        visit(grid.partials.body)
        index = grid.loops[-1].index
        pairs = [(t, loop.index) for loop in shared for t in memory_accesses(loop.body) if t.array]
        is_better = sum(jumps(t, lane) - jumps(t, index) for t, lane in pairs) < 0
        is_ragged = any(reads(loop) & assigned(grid.loops[:1]) for loop in shared)
        has_buffers = any(isinstance(s, ir.Allocate) for s in walk(grid.partials.body))
        grid.prefers_teams = not has_serial_part and (is_better or is_ragged or has_buffers)

    def _verdict_if_shared(self, loop: ir.For, grid: Grid) -> Verdict | None:
        if any(isinstance(s, ir.Allocate) for s in walk(loop.body)):
            return None
        self._dependences.live_after[loop.index] |= grid.partials.results.keys()
        verdict = self._verdict(loop)
        return verdict if _is_a_plain_reduction(verdict) and verdict.guard == TRUE else None


def _is_a_plain_reduction(verdict: Verdict) -> bool:
    return not (
        verdict.conflict
        or verdict.scans
        or verdict.is_search
        or verdict.private
        or verdict.appended
    )
