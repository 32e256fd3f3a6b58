"""Offload placement: which loops become launches, and what the host does around the others.

Every loop stays in the program, as what runs when its launch is not made: because its guard fails,
its work is small, or the device is out of memory. The CPU's planner then plans what is left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import NO_REASON, Code, Reason
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import count_of, work_expression, work_of
from autopar.analysis.dataflow.libm_demand import decisive_functions
from autopar.analysis.dataflow.liveness import exposed
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.array_reductions import ArrayReduction
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, ZERO, all_of, cast, constant, minus, op, product
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.traversal import (
    bodies,
    copied,
    has_loop,
    in_order,
    map_bodies,
    rewrite,
    targets,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cuda.codegen import Kernels
from autopar.backends.cuda.expressions import StaysOnHost
from autopar.backends.cuda.grid_mapping import Grid, grid_for
from autopar.backends.cuda.level_schedule import Level
from autopar.backends.cuda.protocol import KERNEL_PREFIX, WARP, KernelLaunch
from autopar.backends.schedule.builder import unversioned
from autopar.backends.schedule.directives import Directive
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import DECIDES_EACH_PASS, PARALLEL_OUTSIDE, LoopNote

# In simple instructions. With less, the host is done before a launch has begun.
WORTH_A_LAUNCH = 100_000
# A grid with fewer threads leaves long items to the loops inside them.
_ENOUGH_THREADS = 4096
_FEWEST_THREADS = 256


@dataclass(frozen=True)
class OnHost(Directive):
    """The block runs on the host, which must first have these buffers, to write to or not."""

    owners: dict[Var, bool]


@dataclass(frozen=True)
class Offload(Directive):
    """The launch is tried, and then the block runs, with `is_done` telling how that went."""

    number: int
    is_done: Var
    hit: Var | None  # in a search: how many iterations are done
    is_possible: Expr
    is_worthwhile: Expr  # even if its data has to be moved
    sizes: tuple[Expr, ...]  # as listed under `Request.LAUNCH`
    lengths: list[Expr]
    owners: dict[Expr, bool]
    arguments: list[Expr]
    unknown: list[Var]  # the arguments that the session fills in
    results: list[Var]


@dataclass
class Placement:
    program: ir.Program
    launches: list[KernelLaunch] = field(default_factory=list)
    kernels: list[str] = field(default_factory=list)
    launched: list[ir.For] = field(default_factory=list)
    # A note's nest is the complement of its launch's number. Only the first of each has depth 0.
    notes: list[LoopNote] = field(default_factory=list)
    reasons: dict[int, str] = field(default_factory=dict)  # by span: why a loop has no launch


def place(program: ir.Program, *, force_parallel: bool) -> Placement:
    placer = _Placer(program, force_parallel)
    body = rewrite(placer.body(program.body, is_outermost=True), _for_the_host)
    return replace(placer.placement, program=replace(program, body=body))


def _for_the_host(s: Stmt) -> Body:
    is_level = isinstance(s, ir.For) and isinstance(s.plan, Level)
    return unversioned(s) if is_level else (s,)


class _Placer:
    def __init__(self, program: ir.Program, force_parallel: bool) -> None:
        self.placement, self._force_parallel = Placement(program), force_parallel
        self._dependences, self._decisions = Dependences(program), program.decisions
        in_libm = (name for name, row in TABLE.items() if row.in_libm)
        self._from_libm = frozenset(in_libm if program.exact else decisive_functions(program.body))

    def body(self, body: Body, *, is_outermost: bool = False) -> Body:
        if not has_loop(body):
            return body
        nodes = graph.build(body, self._dependences)
        return tuple(self._statement(node, is_outermost) for node in nodes)

    def _statement(self, node: graph.Node, is_outermost: bool) -> Stmt:
        s = node.statement
        if _holds_recursion(s):
            self.placement.reasons[s.span.number] = "it is a recursion"
            return self._on_host(s)
        if not isinstance(s, ir.For | ir.While):
            return map_bodies(s, lambda inner: self.body(inner, is_outermost=is_outermost))
        if isinstance(s, ir.For) and s.plan is LoopKind.BOOKKEEPING:
            return self._driving(node, s) or self._on_host(s)
        if isinstance(s, ir.For):
            try:
                return self._offloaded(node, s)
            except StaysOnHost as refusal:
                self.placement.reasons[s.span.number] = str(refusal)
        driver = self._driving(node, s)
        if driver is None or isinstance(s, ir.While) or self._force_parallel or not is_outermost:
            return driver or self._on_host(s)
        # With small steps, the CPU's own plan for the whole nest is the better one.
        steps = op("mul", cast(minus(s.stop, s.start), ScalarType.F64), WORTH_A_LAUNCH)
        is_heavy = op("lt", steps, work_expression(work_of([s])))
        return ir.If(is_heavy, (driver,), (self._on_host(s, is_copy=True),), s.span)

    def _driving(self, node: graph.Node, loop: ir.For | ir.While) -> Stmt | None:
        """The loop as one that makes launches, if any loop in it can be one."""
        first = len(self.placement.launches)
        body = self.body(loop.body)
        if len(self.placement.launches) == first:
            return None
        if isinstance(loop, ir.While):
            return replace(loop, body=body)
        if loop.span.number in self.placement.reasons and not loop.plan:
            verdict = self._dependences.verdict(loop)
            clash, obstacle = verdict.conflict, self.placement.reasons[loop.span.number]
            reason = clash.reason if clash else Code.NOT_ON_GPU(obstacle)
            note = _note(node, loop, verdict, first, reason)
            self.placement.notes.append(note)
        return replace(loop, body=body, plan=LoopKind.BOOKKEEPING)

    def _on_host(self, statement: Stmt, *, is_copy: bool = False) -> Stmt:
        aliasing, every = self._dependences.aliasing, memory_accesses([statement])

        def reaches(variable: Var, owner: Expr) -> bool:
            held = aliasing.held_by(variable)
            return aliasing.is_unknown(owner) or not held.isdisjoint(aliasing.sources(owner))

        owners = {}
        for variable in in_order(exposed((statement,))):
            reached = [
                t for t in every if aliasing.held_by(variable) and reaches(variable, t.owner)
            ]
            if reached:
                owners[variable] = any(access.writes for access in reached)
        body = copied((statement,)) if is_copy else (statement,)
        return ir.Block(ir.Label("on_host"), body, statement.span, OnHost(owners))

    def _offloaded(self, node: graph.Node, loop: ir.For) -> Stmt:
        number, span = len(self.placement.launches), loop.span
        grid = grid_for(loop, self._dependences)
        name = f"{KERNEL_PREFIX}{number}_line{span.line}"
        kernels = Kernels(name, grid, self._dependences, self._from_libm)
        if not self._decisions.allows(span, "device", True):
            raise StaysOnHost("its schedule keeps it on the CPU")
        launch = self._with_genes(kernels, span)
        self.placement.launches.append(launch)
        self.placement.kernels.append(kernels.text())
        self._take_notes(node, loop, grid, number)

        work, captures = work_expression(work_of([loop])), kernels.captures
        items = _as_float(grid.lengths)
        threads = op("mul", items, WARP if grid.shared else 1)
        fits = (op("sub_fits", each.stop, each.start) for each in grid.loops)
        is_possible = all_of([grid.guard, *fits, *captures.conditions, op("lt", 0, items)])
        has_other_way = has_loop(grid.partials.body) and (
            not self._force_parallel or grid.guard != TRUE
        )
        earlier = list(self.placement.launched)
        driver = self._driving(node, loop) if has_other_way else None
        self.placement.launched = [*earlier, loop]
        if driver and not self._force_parallel:
            is_short = op("lt", work, op("mul", items, WORTH_A_LAUNCH))
            is_possible = all_of(
                [is_possible, op("or", op("le", _ENOUGH_THREADS, threads), is_short)]
            )
        is_large = op("and", op("le", WORTH_A_LAUNCH, work), op("le", _FEWEST_THREADS, threads))
        offload = Offload(
            number,
            Var("is_done", ScalarType.BOOL, "input"),
            Var("hit", ScalarType.I64, "input", (0, ScalarType.I64.most)) if grid.hit else None,
            is_possible,
            TRUE if self._force_parallel else is_large,
            (work, _shared_length(loop, grid), kernels.slab.size, kernels.copied_bytes),
            grid.lengths,
            captures.owners,
            list(captures.names),
            [cursor.items for cursor in grid.cursors],
            [cell for cell in grid.results if all(cell is not c.count for c in grid.cursors)],
        )
        after = self._after(loop, grid, offload)
        either = ir.If(offload.is_done, after, (driver or self._on_host(loop),), span)
        return ir.Block(ir.Label("offload"), (either,), span, offload)

    def _with_genes(self, kernels: Kernels, span: ir.Span) -> KernelLaunch:
        launch, pick = kernels.launch(), self._decisions.pick
        launch = replace(launch, block=pick(span, "block", 0, (64, 128, 256, 512)))
        if launch.may_share:
            launch = replace(launch, lanes=pick(span, "lanes", 0, (1, 4, 8, WARP)))
        if launch.shape == "tiles":
            launch = replace(launch, rows=pick(span, "rows", 0, (1, 2, 4, 8, 16)))
        if kernels.copied_bytes != ZERO:
            scatter = pick(span, "scatter", "copies", ("copies", "atomics"))
            launch = replace(launch, may_copy=scatter == "copies")
        return launch

    def _after(self, loop: ir.For, grid: Grid, offload: Offload) -> Body:
        """What is left for the host once the launch is made."""
        if offload.hit:

            def inner_loops_on_host(body: Body) -> Body:
                return tuple(
                    self._on_host(s)
                    if isinstance(s, ir.For | ir.While) or _holds_recursion(s)
                    else map_bodies(s, inner_loops_on_host)
                    for s in body
                )

            start = op("add", loop.start, offload.hit)
            rest = replace(loop, start=start, body=inner_loops_on_host(loop.body))
            return _renamed(replace(rest, plan=LoopKind.BOOKKEEPING))
        return tuple(
            replace(
                draw,
                target=Var("advance", ScalarType.I64),
                action="advance",
                operands=(op("mul", product(grid.lengths), each),),
            )
            for draw, each in grid.generators.items()
        )

    def _take_notes(self, node: graph.Node, loop: ir.For, grid: Grid, number: int) -> None:
        note = _note(
            node, loop, grid.verdict, number, NO_REASON, array_reductions=grid.array_reductions
        )
        patterns = (*note.patterns, *["jump-ahead draws"] * bool(grid.generators))
        if isinstance(loop.plan, Level):
            patterns = ("scatter", "colors")
        if grid.cursors:
            has_scan = len(grid.scanned) > len(grid.cursors)
            patterns = ("filter", *(p for p in patterns if p != "scan" or has_scan))
        self.placement.notes.append(replace(note, depth=0, patterns=patterns))
        parallel = {each.index for each in grid.loops} | grid.shared.keys()
        for inner in walk(loop.body):
            if isinstance(inner, ir.For):
                own = graph.node_of(inner, self._dependences)
                verdict = self._dependences.verdict(inner)
                reason = NO_REASON if inner.index in parallel else PARALLEL_OUTSIDE
                if reason and verdict.conflict:
                    reason = verdict.conflict.reason
                found = _note(
                    own,
                    inner,
                    verdict if reason or not verdict.conflict else grid.verdict,
                    number,
                    reason,
                )
                self.placement.notes.append(found)
            elif isinstance(inner, ir.While):
                self.placement.notes.append(
                    replace(
                        note,
                        span=inner.span.number,
                        fused=(),
                        patterns=("while",),
                        threaded_bit=None,
                        reason=DECIDES_EACH_PASS,
                    )
                )


def _renamed(statement: Stmt) -> Body:
    """A copy with variables of its own, in the plans of its blocks too."""
    originals = [s for s in walk([statement]) if isinstance(s, ir.Assign | ir.Allocate)]
    (copy,) = copied((statement,))
    copies = [s for s in walk([copy]) if isinstance(s, ir.Assign | ir.Allocate)]
    names = {
        old: new
        for pair in zip(originals, copies, strict=True)
        for old, new in zip(*map(targets, pair), strict=True)
    }

    def renamed(s: Stmt) -> Body:
        if isinstance(s, ir.Block) and isinstance(s.plan, OnHost):
            owners = {names.get(owner, owner): writes for owner, writes in s.plan.owners.items()}
            return (replace(s, plan=OnHost(owners)),)
        return (s,)

    return rewrite((copy,), renamed)


def _holds_recursion(statement: Stmt) -> bool:
    """A recursive function and the block that it returns through are written together."""
    inside = (
        (s for body in bodies(statement) for s in body) if isinstance(statement, ir.Block) else ()
    )
    return any(isinstance(s, ir.RecursiveFunction) for s in (statement, *inside))


def _note(
    node: graph.Node,
    loop: ir.For,
    verdict: Verdict,
    launch: int,
    reason: Reason,
    *,
    array_reductions: Sequence[ArrayReduction] = (),
) -> LoopNote:
    clash = verdict.conflict
    return LoopNote(
        span=loop.span.number,
        fused=tuple(span.number for span in loop.fused),
        nest=~launch,
        depth=1,
        from_numpy=loop.from_numpy,
        patterns=tuple(
            map(str, graph.classified(node.loop, verdict, list(array_reductions)).patterns)
        ),
        color=node.color,
        threaded_bit=None if reason else 0,
        reason=reason,
        conflict=(clash.first.number, clash.second.number) if clash else None,
        after=tuple(span.number for span in node.awaited_loops),
        effect=node.memory_use.value,
    )


def _as_float(lengths: list[Expr]) -> Expr:
    total: Expr = constant(ScalarType.F64, 1)
    for length in lengths:
        total = op("mul", total, cast(length, ScalarType.F64))
    return total


def _shared_length(loop: ir.For, grid: Grid) -> Expr:
    """That of the longest loop that lanes can share, on average."""
    longest: Expr = constant(ScalarType.F64, 0)
    for inner in walk(loop.body):
        if isinstance(inner, ir.For) and inner.index in grid.shared and inner.body:
            runs, passes = (count_of([loop], {one}.__contains__) for one in (inner, inner.body[0]))
            each = op("div", work_expression(passes), op("max", work_expression(runs), 1))
            longest = op("max", longest, each)
    return longest
