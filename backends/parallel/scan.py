"""Parallel scan: each chunk sums itself up, passes the running state on, then does its work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.taint import TaintFlow
from autopar.analysis.dependence.query import Verdict
from autopar.analysis.dependence.recurrences import (
    IrregularRecurrence,
    Recurrence,
    linear_recurrence,
    overflow_checks,
)
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import FALSE, all_of, is_finite, negate, op
from autopar.analysis.ir.parallel import ScanPlan
from autopar.analysis.ir.slicing import sliced
from autopar.analysis.ir.traversal import assigned, rewrite, walk
from autopar.analysis.passes.range_guard import is_normal
from autopar.backends.parallel import linear_scan
from autopar.backends.parallel.reductions import regroup

# A float recurrence is regrouped only if its summary is this much cheaper than the loop.
_WORTHWHILE = 3


class StaysSerial(Exception):
    def __init__(self, reason: Reason) -> None:
        super().__init__(reason)
        self.reason = reason


def checks_as_exits(body: Iterable[Stmt], label: ir.Label) -> Body:
    def exiting(s: Stmt) -> Body:
        if isinstance(s, ir.Check):
            return (ir.If(negate(s.condition), (ir.Exit(label, s.span),), (), s.span),)
        return (s,)

    return rewrite(tuple(body), exiting)


def scan_plan_for(loop: ir.For, verdict: Verdict, *, force_parallel: bool) -> ScanPlan:
    flow, scans = TaintFlow(loop.body), verdict.scans
    is_linear = scans[0].form == "linear"
    watchers = [r for r in verdict.recurrences if not r.is_scan]
    whole = _whole_recurrence(loop, flow, scans[0], watchers) if is_linear else None
    scans = [whole] if whole else scans
    cells = tuple(cell for scan in scans for cell in scan.cells)
    holders = frozenset[Var]().union(*(scan.holders for scan in scans))
    is_exact = not any(scan.cells[0].kind.is_inexact and scan.operation for scan in scans)
    if is_linear:
        _require_counted_updates(loop, scans[0])
        partials = linear_scan.summarise(loop, scans[0])
    else:
        partials = regroup(loop.body, scans, loop.span)
        for scan in scans:
            # A chunk's own part may leave the range of floats where the running value would not.
            if scan.rounds:
                is_in_range = is_normal if scan.operation == "mul" else is_finite
                in_range = is_in_range(partials.result(scan.cells[0]))
                partials.merge.insert(0, ir.Check(in_range, 0, (), True, loop.span))

    # The summary keeps the checks that guard its reads, and those that keep a Python int exact.
    influenced, own = flow.influenced(cells), overflow_checks(flow, holders)
    checks = [s for s in flow.control if isinstance(s, ir.Check)]
    kept = {s for s in checks if not flow.depends(s, influenced)}
    if not is_linear:
        kept |= {
            s
            for s in own
            if influenced.isdisjoint(flow.control[s] | s.condition.variables - holders)
        }
    body = sliced(partials.body, kept.__contains__, partials.results)
    dropped = [s for s in checks if s not in kept and s not in own]
    loaded = assigned(body)
    if dropped and any(i.variables & loaded for t in memory_accesses(body) for i in t.indices):
        raise StaysSerial(
            Code.RUNNING_VALUE(f"a check on the running `{cells[0].name}` guards what it reads")
        )
    if (
        is_linear
        and not is_exact
        and not force_parallel
        and _cost(body) * _WORTHWHILE > _cost(loop.body)
    ):
        raise StaysSerial(
            Code.RUNNING_VALUE(
                f"finding `{cells[0].name}` for each chunk would cost as much as the loop"
            )
        )

    is_done: Expr = FALSE
    if whole and not dropped:
        # Only a chunk in which the best changes need be run, to find what comes with it.
        with_companions = [r.cells[0] for r in watchers if len(r.cells) > 1]
        before = {cell: Var(cell.name, cell.kind) for cell in with_companions}
        partials.merge[:0] = [Assign(value, cell, loop.span) for cell, value in before.items()]
        is_done = all_of(op("eq", value, partials.so_far(cell)) for cell, value in before.items())
    give_up = ir.Label("give_up")
    return ScanPlan(
        cells,
        checks_as_exits([*partials.opening, replace(loop, body=body)], give_up),
        partials.results,
        checks_as_exits(partials.merge, give_up),
        give_up,
        is_done,
        is_done != FALSE and sum(len(r.cells) > 1 for r in watchers) == 1,
        is_exact,
        is_cheap=not is_linear,
    )


def _whole_recurrence(
    loop: ir.For, flow: TaintFlow, scan: Recurrence, watchers: Sequence[Recurrence]
) -> Recurrence | None:
    """The scan together with the extremes taken of it, if the loop does nothing else."""
    is_extreme = all(
        r.operation in ("min", "max") or (r.test and r.test.name == "lt") for r in watchers
    )
    if (
        not is_extreme
        or not scan.cells[0].kind.is_integer
        or any(t.writes for t in memory_accesses(loop.body))
    ):
        return None
    with suppress(IrregularRecurrence):
        return linear_recurrence(flow, [*scan.cells, *(r.cells[0] for r in watchers)], exact=True)
    return None


def _require_counted_updates(loop: ir.For, scan: Recurrence) -> None:
    inner = [s for s in walk(loop.body) if isinstance(s, ir.For | ir.While)]
    if scan.operation != "add" and not scan.holders.isdisjoint(assigned(inner)):
        raise StaysSerial(
            Code.RUNNING_VALUE(f"an inner loop updates the running `{scan.cells[0].name}`")
        )


def _cost(body: Body) -> float:
    return sum(map(cost_of, walk(body)))
