"""Parallel-for chunking: cuts a loop into chunks for threads, and says how to merge them."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import Work, work_expression
from autopar.analysis.dependence.array_reductions import MARK
from autopar.analysis.dependence.graph import Node
from autopar.analysis.dependence.patterns import Pattern
from autopar.analysis.dependence.query import Dependences, without_exit_paths
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import op, plus
from autopar.analysis.ir.parallel import (
    Chunks,
    PrivateList,
)
from autopar.analysis.ir.traversal import rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.parallel.load_balance import balance_of
from autopar.backends.parallel.privatise import (
    PrivateArray,
    marking_once,
    partial_array,
    scratch_copy,
)
from autopar.backends.parallel.reductions import regroup
from autopar.backends.parallel.scan import checks_as_exits, scan_plan_for


def chunked(
    node: Node,
    work: Work,
    dependences: Dependences,
    *,
    threaded_bit: int | None,
    force_parallel: bool,
) -> Chunks:
    """Raises StaysSerial where chunks cannot be made, or would not pay."""
    loop, verdict, array_reductions = node.loop, node.verdict, node.array_reductions
    first, last = dependences.intervals.of(loop.index)
    limits = (first, min(last + 1, ScalarType.I64.most))
    low, high = (
        Var("low", ScalarType.I64, limits=limits),
        Var("high", ScalarType.I64, limits=limits),
    )
    is_last, span = Var("is_last", ScalarType.BOOL), loop.span
    chunk = replace(loop, start=low, stop=high)
    hit = ir.Label("hit") if Pattern.SEARCH in node.patterns else None
    scan = (
        scan_plan_for(chunk, verdict, force_parallel=force_parallel)
        if Pattern.SCAN in node.patterns
        else None
    )

    # A search meets any error again when it resumes.
    body = checks_as_exits(without_exit_paths(loop, hit), hit) if hit else loop.body
    reductions = [r for r in verdict.recurrences if not r.is_scan]
    partials = regroup(body, reductions, span, finds_wraps=dependences.program.exact)
    for cell in (cell for r in verdict.scans for cell in r.cells):
        partials.update(cell, partials.result(cell))
    opening = [
        s
        for s in partials.opening
        if not (scan and isinstance(s, Assign) and s.target in scan.cells)
    ]

    body = partials.body
    private_lists = tuple(_private_list(body, owner) for owner in verdict.appended)
    for private_list in private_lists:
        dependences.aliasing.adopt(private_list.own, private_list.owner)
        body = _appending_to(body, private_list)
    copies: list[PrivateArray] = []
    for array in verdict.private:
        copies.append(scratch_copy(array, body, is_last, span))
        body = copies[-1].body
    for reduction in array_reductions:
        if reduction.operation == MARK:
            body = marking_once(body, reduction.array)
        else:
            is_first = op("eq", low, loop.start)
            is_shared = dependences.aliasing.is_shared(reduction.array.owner)
            copies.append(partial_array(reduction, body, is_first, span, is_shared=is_shared))
            body = copies[-1].body
    has_copies = any(reduction.operation != MARK for reduction in array_reductions)
    is_plain = not (scan or hit or loop.plan)
    return Chunks(
        threaded_bit,
        verdict.guard,
        work_expression(work),
        work.is_guess,
        low,
        high,
        is_last,
        tuple(s for copy in copies for s in copy.opening),
        tuple(copy.owner for copy in copies),
        plus(*(copy.size for copy in copies)) if has_copies else None,
        (*opening, replace(chunk, body=body, plan=None)),
        partials.results,
        (*partials.merge, *(s for copy in copies for s in copy.merge)),
        (*(cell for r in verdict.recurrences for cell in r.cells), *partials.doubts),
        private_lists,
        scan,
        hit,
        balance_of(loop, dependences.aliasing, has_few_chunks=has_copies) if is_plain else None,
        doubts=tuple(partials.doubts),
    )


def _private_list(body: Body, owner: Expr) -> PrivateList:
    append = next(s for s in walk(body) if isinstance(s, ir.Append) and s.owner == owner)
    return PrivateList(
        owner, Var("own", ScalarType.POINTER), sum(f.kind.size for f in append.fields)
    )


def _appending_to(body: Body, private_list: PrivateList) -> Body:
    def redirected(s: Stmt) -> Body:
        is_mine = isinstance(s, ir.Append) and s.owner == private_list.owner
        return (replace(s, owner=private_list.own) if is_mine and isinstance(s, ir.Append) else s,)

    return rewrite(body, redirected)
