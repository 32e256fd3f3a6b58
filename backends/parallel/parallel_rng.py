"""Parallel RNG: each chunk gets its exact part of the serial stream of random numbers.

There are five ways, of which the first that applies is taken:

- Reseed: where each iteration seeds the generator, each chunk has a generator of its own.
- Jump: each chunk works out how many outputs come before its own, and jumps ahead past them.
- Resync: each chunk draws from a guessed place in the stream, and finds the true one in order.
- Tape: chunks make and note their draws in order, and then compute at the same time.
- Copy: in order, each chunk copies the generator, and moves the original past its own draws.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.cost import FEW_ITERATIONS, Work, work_expression, work_of
from autopar.analysis.dependence import graph, rng_slice
from autopar.analysis.dependence.array_reductions import (
    ArrayReduction,
    verdict_with_array_reductions,
)
from autopar.analysis.dependence.query import Dependences, Verdict
from autopar.analysis.dependence.rng_slice import DrawSite
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    ZERO,
    all_of,
    dense_strides,
    integer,
    minus,
    op,
    plus,
    product,
    select,
    times,
)
from autopar.analysis.ir.parallel import Chunks, OrderedSection
from autopar.analysis.ir.rng_ops import ACTIONS, ENGINES, PAIRED, RESYNC_WORDS, RESYNCED
from autopar.analysis.ir.traversal import (
    assigned,
    copied,
    map_bodies,
    open_exits,
    rewrite,
    used,
    walk,
)
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext
from autopar.backends.parallel import parallel_for, rng_sinking
from autopar.backends.schedule.loop_kinds import THREADS, LoopKind
from autopar.backends.schedule.options import GRAIN

_RESEED, _JUMP, _RESYNC = "reseeded draws", "jump-ahead draws", "stitched draws"
_TAPE, _COPY = "draws in turn", "draws skipped in turn"
_WORD = 8
_MOST_TAPED = 1 << 20  # draws of one iteration
_TYPICAL_LENGTH = 100
# The greatest share of a loop's work that may be done in order. A copy does that share twice.
_SHARE_FOR_A_TAPE, _SHARE_FOR_A_COPY = 0.6, 0.35
_WORTH_A_JUMP, _WORTH_AN_ORDERED_SECTION = 4 * GRAIN, 32 * GRAIN


@dataclass
class RngPlan:
    """A loop whose body is right only in a chunk that has run `opening`."""

    loop: ir.For
    verdict: Verdict
    array_reductions: list[ArrayReduction]
    work: Work
    low: Var
    high: Var
    pattern: str = ""
    before: list[Stmt] = field(default_factory=list)  # runs once, ahead of the loop
    opening: list[Stmt] = field(default_factory=list)
    condition: Expr = TRUE  # unless it holds, the plain loop must run

    def chunked(self, dependences: Dependences, *, threaded_bit: int) -> Chunks:
        span = self.loop.span
        chunks = parallel_for.chunked(
            graph.classified(self.loop, self.verdict, self.array_reductions),
            self.work,
            dependences,
            threaded_bit=threaded_bit,
            force_parallel=False,
        )
        bounds = Assign(self.low, chunks.low, span), Assign(self.high, chunks.high, span)
        owners = (s.owner for s in self.opening if isinstance(s, ir.Allocate))
        return replace(
            chunks,
            opening=(*bounds, *self.opening, *chunks.opening),
            private=(*owners, *chunks.private),
            # Chunks of equal length keep a tape short.
            balance=None if self.pattern in (_RESYNC, _TAPE) else chunks.balance,
        )


def with_rng_plans(
    program: ir.Program, context: PassContext
) -> tuple[ir.Program, dict[Var, RngPlan]]:
    """Rewrites the outermost loops that only their draws keep serial. Each must get threads."""
    rng_plans: dict[Var, RngPlan] = {}
    force_parallel = context.force_parallel
    if not _draws(program.body):
        return program, rng_plans

    def visit(body: Body, is_nested: bool, dependences: Dependences) -> Body:
        return tuple(new for s in body for new in with_rng_plan(s, is_nested, dependences))

    def with_rng_plan(s: Stmt, is_nested: bool, dependences: Dependences) -> Body:
        if not _draws([s]) or isinstance(s, ir.RecursiveFunction) or getattr(s, "plan", None):
            return (s,)
        if isinstance(s, ir.For):
            if rng_plan := _rng_plan_for(s, dependences, force_parallel=force_parallel):
                rng_plans[s.index] = rng_plan
                return either(s, rng_plan, is_nested)
            if not graph.node_of(s, dependences).is_serial:
                return (s,)
        is_nested |= isinstance(s, ir.For | ir.While)
        return (map_bodies(s, lambda inner: visit(inner, is_nested, dependences)),)

    def either(loop: ir.For, rng_plan: RngPlan, is_nested: bool) -> Body:
        condition, parallel = rng_plan.condition, (*rng_plan.before, rng_plan.loop)
        if not force_parallel and (is_nested or condition != TRUE):
            least = (
                _WORTH_A_JUMP if rng_plan.pattern in (_RESEED, _JUMP) else _WORTH_AN_ORDERED_SECTION
            )
            condition = op("and", condition, op("lt", least, work_expression(work_of([loop]))))
        if condition == TRUE:
            return parallel
        return (ir.If(condition, parallel, copied((loop,)), loop.span),)

    return replace(program, body=visit(program.body, False, context.dependences)), rng_plans


def _draws(body: Sequence[Stmt]) -> bool:
    return any(isinstance(s, ir.RngOp) for s in walk(body))


def _typical(work: Work) -> float:
    return sum(weight * _TYPICAL_LENGTH ** len(lengths) for lengths, weight in work.terms.items())


def _rng_plan_for(
    loop: ir.For, dependences: Dependences, *, force_parallel: bool
) -> RngPlan | None:
    aliasing, varying, work = dependences.aliasing, assigned([loop]), work_of([loop])
    sites, length = rng_slice.shared_sites(loop, aliasing), minus(loop.stop, loop.start)
    generators = list({(s.draw.owner, s.draw.state): s.draw for s in sites}.values())
    is_small = not force_parallel and (work.constant or math.inf) < _WORTH_A_JUMP
    is_short = isinstance(length, ir.Const) and length.value <= FEW_ITERATIONS
    is_unclear = any(
        (one.owner.variables | one.state.variables) & varying
        or any(aliasing.may_overlap(one.owner, other.owner) for other in generators[:k])
        for k, one in enumerate(generators)
    )
    is_reseeded = rng_slice.are_reseeded(loop, sites)
    if not sites or is_small or (is_short and not is_reseeded) or is_unclear:
        return None
    verdict, array_reductions = verdict_with_array_reductions(
        rng_slice.with_draws_as_data(loop, sites), dependences
    )
    # To warn of a sum that wraps, the loop would have to be run again.
    may_warn = any(r.overflow and r.overflow.resumable for r in verdict.recurrences)
    if verdict.conflict or verdict.scans or verdict.is_search or may_warn:
        return None
    first, last = dependences.intervals.of(loop.index)
    limits = (first, min(last + 1, ScalarType.I64.most))
    low, high = (
        Var("low", ScalarType.I64, limits=limits),
        Var("high", ScalarType.I64, limits=limits),
    )
    rng_plan = RngPlan(loop, verdict, array_reductions, work, low, high)
    if is_reseeded:
        _reseed(rng_plan, generators)
        return rng_plan
    stop = ir.Label("failing")
    schedule = rng_slice.schedule_of(loop, sites, aliasing, stop)
    if schedule is None:
        return None

    is_boxed = all(site.has_fixed_ranges(varying) for site in sites)
    may_skip = any(isinstance(s, ir.Exit) and s.label is not stop for s in walk(schedule))
    is_counted = is_boxed and not may_skip and all(map(_can_be_counted, sites))
    actions = {site.draw.action for site in sites}
    if is_counted and all(ACTIONS[action].is_one_step for action in actions):
        _jump(rng_plan, sites, generators)
        return rng_plan
    if (
        is_counted
        and not array_reductions
        and len(generators) == len(actions) == 1
        and actions <= {*RESYNCED}
    ):
        _resync(rng_plan, sites)
        return rng_plan

    def share_of(body: Body) -> float:
        return (
            0 if force_parallel else _typical(work_of([replace(loop, body=body)])) / _typical(work)
        )

    deferred = rng_sinking.deferrable(sites, schedule)
    ordered = rng_sinking.with_deferred(schedule, deferred, None)
    # A loop with private copies of an array has few chunks, whose tapes would be long.
    if is_boxed and not array_reductions and share_of(ordered) <= _SHARE_FOR_A_TAPE:
        _tape(rng_plan, sites, schedule, stop, deferred)
    elif share_of(schedule) <= _SHARE_FOR_A_COPY:
        _copy(rng_plan, generators, schedule, stop)
    return rng_plan if rng_plan.pattern else None


def _can_be_counted(site: DrawSite) -> bool:
    return ENGINES[site.draw.engine].can_jump and not any(isinstance(s, ir.If) for s in site.around)


def _lengths(site: DrawSite) -> list[Expr]:
    return [op("max", minus(loop.stop, loop.start), 0) for loop in site.loops]


def _act(generator: ir.RngOp, action: str, *operands: Expr) -> ir.RngOp:
    return replace(generator, target=Var(action, ScalarType.I64), action=action, operands=operands)


def _duplicate(
    generator: ir.RngOp, statements: list[Stmt], *, zeroed: bool = False
) -> tuple[ir.RngOp, Var]:
    """Allocates a record, which analysis takes for part of the generator's. Gives its owner too."""
    owner, state = Var("generator", ScalarType.POINTER), Var("state", ScalarType.POINTER)
    size = integer(ENGINES[generator.engine].words * _WORD)
    statements.append(ir.Allocate(owner, state, size, zeroed, generator.span))
    return replace(generator, state=state), owner


def _holding(owner: Expr, span: ir.Span) -> Stmt:
    """Shows that the loop needs memory that only its openings use, lest that be reused."""
    return Assign(Var("held", ScalarType.POINTER), owner, span)


def _drawing_from(body: Body, states: dict[Expr, Expr]) -> Body:
    def redirected(s: Stmt) -> Body:
        return (replace(s, state=states.get(s.state, s.state)) if isinstance(s, ir.RngOp) else s,)

    return rewrite(body, redirected)


def _reseed(rng_plan: RngPlan, generators: list[ir.RngOp]) -> None:
    """The last chunk has the generator itself, and so leaves it as the last iteration does."""
    loop, states = rng_plan.loop, dict[Expr, Expr]()
    is_last = op("le", loop.stop, rng_plan.high)
    for generator in generators:
        own, _ = _duplicate(generator, rng_plan.opening, zeroed=True)
        state = states[generator.state] = Var("state", ScalarType.POINTER)
        rng_plan.opening.append(
            Assign(state, select(is_last, generator.state, own.state), loop.span)
        )
    rng_plan.loop, rng_plan.pattern = replace(loop, body=_drawing_from(loop.body, states)), _RESEED


def _jump(rng_plan: RngPlan, sites: list[DrawSite], generators: list[ir.RngOp]) -> None:
    loop, states, held = rng_plan.loop, dict[Expr, Expr](), list[Stmt]()
    for generator in generators:
        each = plus(*(product(_lengths(s)) for s in sites if s.draw.state == generator.state))
        # The generator moves first, so that an error does not leave it where it was.
        everything = op("mul", op("max", minus(loop.stop, loop.start), 0), each)
        origin, owner = _duplicate(generator, rng_plan.before)
        held.append(_holding(owner, loop.span))
        rng_plan.before += (
            _act(origin, "copy", generator.state),
            _act(generator, "advance", everything),
        )
        own, _ = _duplicate(generator, rng_plan.opening)
        rng_plan.opening += [
            _act(own, "copy", origin.state),
            _act(own, "advance", op("mul", minus(rng_plan.low, loop.start), each)),
        ]
        states[generator.state] = own.state
    rng_plan.loop = replace(loop, body=(*held, *_drawing_from(loop.body, states)))
    rng_plan.pattern = _JUMP


def _ahead(rng_plan: RngPlan, schedule: Body, stop: ir.Label) -> ir.Block:
    """The schedule for all the iterations of a chunk."""
    loop = replace(rng_plan.loop, start=rng_plan.low, stop=rng_plan.high, body=schedule)
    unreported = rewrite(
        (loop,), lambda s: (replace(s, plan=LoopKind.BOOKKEEPING) if isinstance(s, ir.For) else s,)
    )
    return ir.Block(stop, unreported, loop.span)


def _new_tape(rng_plan: RngPlan, words: Expr, *, zeroed: bool = False) -> tuple[Var, Var]:
    """Gives an owner that stands for the tapes of all chunks, and the memory of this chunk's."""
    whole, owner, memory = (Var("tape", ScalarType.POINTER) for _ in range(3))
    span = rng_plan.loop.span
    rng_plan.before.append(ir.Allocate(whole, Var("unused", ScalarType.POINTER), ZERO, False, span))
    rng_plan.opening.append(ir.Allocate(owner, memory, times(words, _WORD), zeroed, span))
    return whole, memory


def _read_from_tape(
    rng_plan: RngPlan, sites: list[DrawSite], places: dict[ir.RngOp, ir.Load]
) -> None:
    def reading(s: Stmt) -> Body:
        if isinstance(s, ir.RngOp) and s in places:
            return (Assign(s.target, places[s], s.span),)
        return () if any(s is site.draw for site in sites) else (s,)

    loop, owners = rng_plan.loop, dict.fromkeys(site.draw.owner for site in sites)
    held = (_holding(owner, loop.span) for owner in owners)
    rng_plan.loop = replace(loop, body=(*held, *rewrite(loop.body, reading)))
    counts = (_count_is_modest(_lengths(site)) for site in sites if site.draw in places)
    rng_plan.condition = all_of([rng_plan.verdict.guard, *counts])


def _resync(rng_plan: RngPlan, sites: list[DrawSite]) -> None:
    """The tape holds the draws in their order."""
    loop, generator = rng_plan.loop, sites[0].draw

    def draws_in(around: Sequence[ir.For], among: Sequence[DrawSite]) -> Expr:
        """How many draws some sites make in one iteration of the last of these nested loops."""
        depth = len(around)
        inside = (site for site in among if site.loops[:depth] == list(around))
        return plus(*(product(_lengths(site)[depth:]) for site in inside))

    each = draws_in([], sites)
    first, count = (
        times(minus(*ends), each)
        for ends in ((rng_plan.low, loop.start), (rng_plan.high, rng_plan.low))
    )
    whole, memory = _new_tape(rng_plan, plus(count, RESYNC_WORDS))
    sketch = _act(generator, f"sketch_{generator.action}", memory, first, count)
    resync = _act(generator, f"resync_{generator.action}", memory, first, count, sketch.target)
    start, found = Var("start", ScalarType.I64), Var("found", ScalarType.I64, "cell")
    rng_plan.before.append(_act(generator, "start_resync"))
    rng_plan.opening += [
        sketch,
        OrderedSection(
            ir.Label("ordered"), (resync, Assign(found, resync.target, loop.span)), loop.span
        ),
        Assign(start, found, loop.span),
    ]
    data = op("offset", memory, times(start, _WORD))
    array, places = ir.Array("drawn", ScalarType.F64, whole, data, (count,), (integer(_WORD),)), {}
    for k, site in enumerate(sites):
        place, nest = times(minus(loop.index, rng_plan.low), each), site.loops
        for depth, inner in enumerate(nest):
            beside = [other for other in sites[:k] if inner not in other.loops]
            done = times(minus(inner.index, inner.start), draws_in(nest[: depth + 1], sites))
            place = plus(place, draws_in(nest[:depth], beside), done)
        places[site.draw] = ir.Load(array, (plus(place, draws_in(nest, sites[:k])),))
    _read_from_tape(rng_plan, sites, places)
    rng_plan.pattern = _RESYNC


def _tape(
    rng_plan: RngPlan,
    sites: list[DrawSite],
    schedule: Body,
    stop: ir.Label,
    deferred: list[DrawSite],
) -> None:
    """Each draw has a place of its own for every point of its box, whether or not it is made."""
    loop, rows, wanted = rng_plan.loop, minus(rng_plan.high, rng_plan.low), used(rng_plan.loop.body)
    taped = (site for site in sites if site.draw.target in wanted or site in deferred)
    shapes = {site: (rows, *_lengths(site)) for site in taped}
    # A speculative loop reads on past a failed check, and may use what it finds as an index.
    may_have_gaps = stop in open_exits(schedule)
    has_integers = any(site.draw.target.kind is ScalarType.I64 for site in shapes)
    words = plus(*map(product, shapes.values()))
    whole, memory = _new_tape(rng_plan, words, zeroed=may_have_gaps and has_integers)
    places, start = dict[ir.RngOp, ir.Load](), plus(0)
    for site, shape in shapes.items():
        data, strides = (
            op("offset", memory, start),
            dense_strides(ScalarType.I64, shape, range(len(shape))),
        )
        array = ir.Array("drawn", site.draw.target.kind, whole, data, shape, strides)
        inner = (minus(each.index, each.start) for each in site.loops)
        places[site.draw] = ir.Load(array, (minus(loop.index, rng_plan.low), *inner))
        start = plus(start, times(product(shape), _WORD))

    lists, settling, finishing = dict[ir.RngOp, Var](), list[Stmt](), list[Stmt]()
    for group in rng_sinking.groups(deferred):
        draw, room = group[0].draw, rng_sinking.words_to_list(group, shapes)
        entries = _new_tape(rng_plan, room)[1]
        lists.update({site.draw: entries for site in group})
        rng_plan.opening.append(_act(draw, "start_deferring", entries))
        settling += [_act(draw, f"settle_{draw.action}", entries)] * (draw.action in PAIRED)
        finishing.append(_act(draw, f"finish_{draw.action}", entries))

    def noting(s: Stmt) -> Body:
        if isinstance(s, ir.RngOp) and s in places:
            return s, ir.Store(places[s].array, places[s].indices, s.target, s.span)
        return (s,)

    ordered = rng_sinking.with_deferred(
        schedule, deferred, lambda draw: (lists[draw], places[draw])
    )
    ahead = _ahead(rng_plan, rewrite(ordered, noting), stop)
    rng_plan.opening += [
        OrderedSection(ir.Label("ordered"), (ahead, *settling), loop.span),
        *finishing,
    ]
    _read_from_tape(rng_plan, sites, places)
    rng_plan.pattern = _TAPE


def _count_is_modest(lengths: Sequence[Expr]) -> Expr:
    """Each partial product is tested, so that none can overflow unnoticed."""
    products = (product(lengths[: k + 1]) for k in range(len(lengths)))
    return all_of(op("le", count, _MOST_TAPED) for count in (*lengths, *products))


def _copy(rng_plan: RngPlan, generators: list[ir.RngOp], schedule: Body, stop: ir.Label) -> None:
    loop, span, states = rng_plan.loop, rng_plan.loop.span, dict[Expr, Expr]()
    # Where no other chunk can be waiting, the body itself moves the generator on.
    is_awaited, copies = op("and", op("lt", 1, THREADS), op("lt", rng_plan.high, loop.stop)), []
    for generator in generators:
        own, _ = _duplicate(generator, rng_plan.opening)
        copies.append(_act(own, "copy", generator.state))
        state = states[generator.state] = Var("state", ScalarType.POINTER)
        rng_plan.opening.append(Assign(state, select(is_awaited, own.state, generator.state), span))
    section = ir.If(is_awaited, (*copies, _ahead(rng_plan, schedule, stop)), (), span)
    rng_plan.opening.append(OrderedSection(ir.Label("ordered"), (section,), span))
    rng_plan.loop, rng_plan.pattern = replace(loop, body=_drawing_from(loop.body, states)), _COPY
