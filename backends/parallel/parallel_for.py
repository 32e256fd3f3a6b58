"""Cuts a loop into blocks of iterations that threads can run, and says how to join them again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import Work, work_expression
from autopar.analysis.dependence.array_reductions import MARK, ArrayReduction
from autopar.analysis.dependence.query import Dependences, Verdict, without_exit_paths
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, constant, op, plus
from autopar.analysis.ir.traversal import rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.load_balance import Balance, balance_of
from autopar.backends.parallel.privatise import (
    PrivateArray,
    marking_once,
    partial_array,
    scratch_copy,
)
from autopar.backends.parallel.reductions import regroup
from autopar.backends.parallel.scan import ScanPlan, checks_as_exits, scan_plan_for
from autopar.backends.schedule.directives import DEFAULT_LAUNCH, LaunchOptions
from autopar.backends.schedule.loop_kinds import LoopKind


@dataclass(frozen=True)
class PrivateList:
    """A list that the loop appends to. Each block fills `own`, and hands that over in turn."""

    owner: Expr
    own: Var
    item_size: int


class OrderedSection(ir.Block):
    """A part of a block's opening that runs after the same part of the block before it."""


@dataclass(frozen=True)
class Chunks:
    """The plan of a parallel loop. A block runs `body`, which counts from `low` up to `high`."""

    mark: int | None
    guard: Expr  # unless it holds, the loop runs as one block
    work: Expr
    is_open_ended: bool  # the work may be far above its estimate
    low: Var
    high: Var
    is_last: Var
    opening: Body  # makes the block's private arrays
    private: tuple[Var, ...]  # their owners
    folded: Expr | None  # how many elements of arrays `merge` combines
    body: Body
    results: dict[Var, Var]  # the cells that a block hands over, and their names in `merge`
    merge: Body
    cells: tuple[Var, ...]  # those that `merge` updates
    extensions: tuple[PrivateList, ...]
    chain: ScanPlan | None
    # In a search, the block exits here if the loop may end in it. The loop then resumes there.
    hit: ir.Label | None
    hint: LoopKind | None
    balance: Balance | None = None  # without one, the blocks are equally long
    terms: LaunchOptions = DEFAULT_LAUNCH
    is_nested: bool = False  # in a serial loop
    serial: Body | None = None  # the loop from `low` to `high`, for use on the spot
    outline: Body = ()  # `opening` and `body` as they were before their inner loops were shaped
    doubts: tuple[Var, ...] = ()  # of `cells`, those that ask for the loop to be run again in order

    @classmethod
    def bare(
        cls, mark: int | None, low: Var, high: Var, body: Body, terms: LaunchOptions
    ) -> Chunks:
        """For blocks that have nothing of their own, and whose number the terms give."""
        return cls(
            mark=mark,
            guard=TRUE,
            work=constant(ScalarType.F64, 0),
            is_open_ended=False,
            low=low,
            high=high,
            is_last=Var("is_last", ScalarType.BOOL),
            opening=(),
            private=(),
            folded=None,
            body=body,
            results={},
            merge=(),
            cells=(),
            extensions=(),
            chain=None,
            hit=None,
            hint=None,
            terms=terms,
        )

    @property
    def takes_turns(self) -> bool:
        """Whether each block merges its own results, when the one before it has."""
        has_turn = any(isinstance(statement, OrderedSection) for statement in self.opening)
        return has_turn or bool(self.chain or self.extensions or self.hit or self.folded)


def chunked(
    loop: ir.For,
    verdict: Verdict,
    folds: Sequence[ArrayReduction],
    work: Work,
    dependences: Dependences,
    *,
    mark: int | None,
    force_parallel: bool,
) -> Chunks:
    """Raises StaysSerial where blocks cannot be made, or would not pay."""
    first, last = dependences.intervals.of(loop.index)
    limits = (first, min(last + 1, ScalarType.I64.most))
    low, high = (
        Var("low", ScalarType.I64, limits=limits),
        Var("high", ScalarType.I64, limits=limits),
    )
    is_last, span = Var("is_last", ScalarType.BOOL), loop.span
    block = replace(loop, start=low, stop=high)
    hit = ir.Label("hit") if verdict.is_search else None
    chain = scan_plan_for(block, verdict, force_parallel=force_parallel) if verdict.scans else None

    # A search meets any error again when it resumes.
    body = checks_as_exits(without_exit_paths(loop, hit), hit) if hit else loop.body
    reductions = [r for r in verdict.recurrences if not r.is_scan]
    partials = regroup(body, reductions, span, finds_wraps=dependences.program.exact)
    for cell in (cell for scan in verdict.scans for cell in scan.cells):
        partials.update(cell, partials.result(cell))
    opening = [
        s
        for s in partials.opening
        if not (chain and isinstance(s, Assign) and s.target in chain.cells)
    ]

    body = partials.body
    extensions = tuple(_extension(body, owner) for owner in verdict.appended)
    for extension in extensions:
        dependences.aliasing.adopt(extension.own, extension.owner)
        body = _appending_to(body, extension)
    copies: list[PrivateArray] = []
    for array in verdict.private:
        copies.append(scratch_copy(array, body, is_last, span))
        body = copies[-1].body
    for fold in folds:
        if fold.operation == MARK:
            body = marking_once(body, fold.array)
        else:
            is_first = op("eq", low, loop.start)
            is_shared = dependences.aliasing.is_shared(fold.array.owner)
            copies.append(partial_array(fold, body, is_first, span, is_shared=is_shared))
            body = copies[-1].body
    has_copies = any(fold.operation != MARK for fold in folds)
    is_plain = not (chain or hit or loop.plan)
    return Chunks(
        mark,
        verdict.guard,
        work_expression(work),
        work.is_guess,
        low,
        high,
        is_last,
        tuple(s for copy in copies for s in copy.opening),
        tuple(copy.owner for copy in copies),
        plus(*(copy.size for copy in copies)) if has_copies else None,
        (*opening, replace(block, body=body, plan=None)),
        partials.results,
        (*partials.merge, *(s for copy in copies for s in copy.merge)),
        (*(cell for r in verdict.recurrences for cell in r.cells), *partials.doubts),
        extensions,
        chain,
        hit,
        loop.plan,
        balance_of(loop, dependences.aliasing, has_few_blocks=has_copies) if is_plain else None,
        doubts=tuple(partials.doubts),
    )


def _extension(body: Body, owner: Expr) -> PrivateList:
    append = next(s for s in walk(body) if isinstance(s, ir.Append) and s.owner == owner)
    return PrivateList(
        owner, Var("own", ScalarType.POINTER), sum(f.kind.size for f in append.fields)
    )


def _appending_to(body: Body, extension: PrivateList) -> Body:
    def redirected(s: Stmt) -> Body:
        is_mine = isinstance(s, ir.Append) and s.owner == extension.owner
        return (replace(s, owner=extension.own) if is_mine and isinstance(s, ir.Append) else s,)

    return rewrite(body, redirected)
