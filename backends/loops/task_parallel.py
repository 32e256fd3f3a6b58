"""Task parallelism: runs loops of one color at once, where each is serial by itself."""

from __future__ import annotations

from dataclasses import replace

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import work_of
from autopar.analysis.dependence import graph
from autopar.analysis.dependence.patterns import Pattern
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Assign, Body, Stmt, Var
from autopar.analysis.ir.algebra import ONE, ZERO, integer, op
from autopar.analysis.ir.traversal import in_order, map_bodies, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.passes.manager import PassContext
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.schedule.options import GRAIN


def group_tasks(program: ir.Program, context: PassContext) -> ir.Program:
    dependences = context.dependences

    def is_serial(loop: ir.For) -> bool:
        work = work_of([loop]).constant
        if work is not None and not context.force_parallel:
            return work < 2 * GRAIN
        node = graph.node_of(loop, dependences)
        is_costly_scan = Pattern.SCAN in node.patterns and any(
            scan.form == "linear" and scan.cells[0].kind.is_float for scan in node.verdict.scans
        )
        return node.is_serial or (is_costly_scan and not context.force_parallel)

    def is_task(node: graph.Node) -> bool:
        loops = [s for s in walk([node.statement]) if isinstance(s, ir.For)]
        has_pointers = any(v.is_cell and v.kind is ScalarType.POINTER for v in node.defines)
        return not has_pointers and not any(s.plan for s in loops) and all(map(is_serial, loops))

    def visit(body: Body) -> Body:
        while sum(isinstance(s, ir.For) and not s.plan for s in body) > 1:
            nodes = graph.build(body, dependences)
            colors = graph.loops_by_color(nodes)
            groups = (list(filter(is_task, same)) for same in colors if len(same) > 1)
            group = next((group for group in groups if len(group) > 1), None)
            if group is None:
                break
            body = _together(nodes, group, dependences)
        return tuple(s if isinstance(s, ir.For) else map_bodies(s, visit) for s in body)

    return replace(program, body=visit(program.body))


def _together(nodes: list[graph.Node], group: list[graph.Node], dependences: Dependences) -> Body:
    first, last = nodes.index(group[0]), nodes.index(group[-1])
    between = [node for node in nodes[first:last] if node not in group]
    color, span, task = group[0].color, group[0].statement.span, Var("task", ScalarType.I64)
    earlier = [n for n in between if n.color + n.has_loop <= color]
    before, arms, after = list[Stmt](), list[Stmt](), list[Stmt]()
    for number, node in enumerate(group):
        loop, handed = node.loop, list[Stmt]()
        # A chunk's cells are its own, so what is needed later comes back through memory.
        for cell in in_order(node.defines & dependences.live_after[loop.index]):
            owner, data, size = (
                Var(cell.name, ScalarType.POINTER),
                Var(cell.name, ScalarType.POINTER),
                integer(cell.kind.size),
            )
            slot, sent, received = (
                ir.Array(cell.name, cell.kind, owner, data, (ONE,), (size,)),
                *(Var(cell.name, cell.kind) for _ in range(2)),
            )
            before.append(ir.Allocate(owner, data, size, False, span))
            handed += [Assign(sent, cell, span), ir.Store(slot, (ZERO,), sent, span)]
            after += [Assign(received, ir.Load(slot, (ZERO,)), span), Assign(cell, received, span)]
        arms.append(ir.If(op("eq", task, number), (loop, *handed), (), span))
    return (
        *(node.statement for node in nodes[:first] + earlier),
        *before,
        ir.For(task, ZERO, integer(len(group)), tuple(arms), span, plan=LoopKind.TASKS),
        *after,
        *(node.statement for node in between if node not in earlier),
        *(node.statement for node in nodes[last + 1 :]),
    )
