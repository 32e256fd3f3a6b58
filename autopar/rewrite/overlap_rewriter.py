"""AST instrumentation for overlapped calls: takes the results of steps that ran ahead.

with SITE.run() as run:
    for url in run.over(urls, locals()):
        page = run.take(0) if run.on and await run.wait(0) else await fetch(url)
"""

from __future__ import annotations

import ast
import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from autopar.analysis.concurrency.name_uses import Usage
from autopar.analysis.concurrency.task_regions import Role, flattened
from autopar.analysis.source.regions import RegionStart
from autopar.analysis.source.scopes import Comprehension
from autopar.rewrite.recompile import Constants
from autopar.rewrite.site_protocols import TaskSite

_Node = TypeVar("_Node", bound=ast.AST)
_TAKEN = (Role.CALL, Role.VALUE, Role.TEST, Role.CHECK)


class OverlapRewriter:
    """Hooks for `ast_rewriter`. Each takes a source node, and its rewritten form so far."""

    def __init__(
        self,
        sites: Sequence[TaskSite],
        constants: Constants,
        note_site: Callable[[TaskSite], None],
    ) -> None:
        self._constants, self._note_site = constants, note_site
        self._names = {site: f"<run{number}>" for number, site in enumerate(sites)}
        self._own = {site.task_region.node: site for site in sites if site.task_region.repeats}
        self._blocks = [site for site in sites if not site.task_region.repeats]
        self._begun_at: dict[TaskSite, int] = {}
        self._takers: dict[ast.AST, list[tuple[TaskSite, int]]] = defaultdict(list)
        # The sites that have a task node in each statement, with the number of the first.
        self._sites_in: dict[ast.AST | None, dict[TaskSite, int]] = defaultdict(dict)
        for site in sites:
            for task_node in site.task_region.task_nodes:
                self._sites_in[task_node.statement].setdefault(site, task_node.number)
                if task_node.role in _TAKEN:
                    self._takers[task_node.node].append((site, task_node.number))

    def before(self, statement: ast.stmt, block: list[ast.stmt]) -> None:
        for site in self._blocks:
            if site.task_region.statements[0] is statement:
                self._begun_at[site] = len(block)

    def after(self, statement: ast.stmt, block: list[ast.stmt]) -> None:
        for site in self._blocks:
            if site.task_region.statements[-1] is statement:
                first = self._begun_at[site]
                block[first:] = [
                    self._within_run(site, block[first:], site.task_region.statements[0])
                ]

    def statement(self, source: ast.stmt, result: ast.stmt) -> list[ast.stmt]:
        statements = [result]
        if site := self._own.get(source):
            if isinstance(result, ast.For):
                result.iter = _at(
                    result.iter, self._call(site, "over", result.iter, self._locals())
                )
            elif isinstance(result, ast.While):
                both = ast.BoolOp(ast.And(), [self._call(site, "advance"), result.test])
                result.test = _at(result.test, both)
                statements.insert(
                    0, _at(source, ast.Expr(self._call(site, "open", self._locals())))
                )
        for site in self._own.values():
            if site.task_region.statements[0] is source:
                statements = [self._within_run(site, statements, source)]
        return [*self._planning(source), *statements]

    def _planning(self, statement: ast.stmt) -> list[ast.stmt]:
        """Straight-line code is planned anew after each await that had to keep its order."""
        sites = self._sites_in.get(statement, {})
        for site, first in sites.items():
            awaited = [task_node for task_node in site.task_region.calls if task_node.is_awaited]
            is_start = any(task_node.statement is statement for task_node in awaited[:-1])
            if is_start and not site.task_region.repeats:
                loops = [other for other in sites if other.task_region.repeats]
                tests: list[ast.expr] = [ast.UnaryOp(ast.Not(), self._on(s)) for s in loops]
                tests.append(self._call(site, "needs_plan", ast.Constant(first)))
                plan = self._call(site, "plan_from", ast.Constant(first), self._locals())
                return [_at(statement, ast.Expr(ast.BoolOp(ast.And(), [*tests, plan])))]
        return []

    def admitting(self, start: RegionStart, test: ast.expr) -> ast.expr:
        """Adds to a region's entry test that no step in its statements is running ahead."""
        constant = self._constants.node(_Start(start))
        sites = self._sites_in.get(start.statements[0], {})
        tests = [self._call(site, "admits", constant) for site in sites]
        return ast.BoolOp(ast.And(), [test, *tests]) if tests else test

    def is_idle(self, loop: ast.stmt) -> list[ast.expr]:
        """The tests that no step of the loop is running ahead."""
        return [ast.UnaryOp(ast.Not(), self._on(self._own[loop]))] if loop in self._own else []

    def comprehension(self, source: ast.expr, result: ast.expr) -> ast.expr:
        site = self._own.get(source)
        if site is None or not isinstance(result, Comprehension):
            return result
        first, last = result.generators[0], result.generators[-1]
        if first is last:
            first.iter = _at(first.iter, self._call(site, "over", first.iter, self._locals()))
            return result
        target, items = flattened(result)
        flat = copy.copy(result)
        fed = _at(source, self._call(site, "feed", items))
        flat.generators = [ast.comprehension(target, fed, last.ifs, 0)]
        return _at(source, ast.IfExp(self._call(site, "open", self._locals()), flat, result))

    def expression(self, source: ast.expr, result: ast.expr) -> ast.expr:
        for site, number in self._takers.get(source, ()):
            self._note_site(site)
            key = ast.Constant(number)
            is_there: ast.expr = self._call(site, "has", key)
            if Usage([source]).suspends and site.task_region.is_awaited:
                is_there = ast.Await(self._call(site, "wait", key))
            test = ast.BoolOp(ast.And(), [self._on(site), is_there])
            result = ast.copy_location(
                ast.IfExp(test, self._call(site, "take", key), result), source
            )
        return result

    def _within_run(self, site: TaskSite, body: list[ast.stmt], source: ast.stmt) -> ast.stmt:
        self._note_site(site)
        name = self._names[site]
        run = ast.Call(ast.Attribute(self._constants.node(site), "run", ast.Load()), [], [])
        guarded = ast.Try(body, [], [], [ast.Delete([ast.Name(name, ast.Del())])])
        kind = ast.AsyncWith if site.task_region.is_awaited else ast.With
        return _at(source, kind([ast.withitem(run, ast.Name(name, ast.Store()))], [guarded]))

    def _locals(self) -> ast.expr:
        # Through an attribute, or the compiler would warn of a call of a string.
        return ast.Call(
            ast.Attribute(self._constants.node(_Builtins), "locals", ast.Load()), [], []
        )

    def _on(self, site: TaskSite) -> ast.expr:
        return ast.Attribute(ast.Name(self._names[site], ast.Load()), "on", ast.Load())

    def _call(self, site: TaskSite, method: str, *arguments: ast.expr) -> ast.expr:
        run = ast.Name(self._names[site], ast.Load())
        return ast.Call(ast.Attribute(run, method, ast.Load()), list(arguments), [])


class _Builtins:
    locals = locals


class _Start:
    """A region's statements, as a constant that does not stop its function from being pickled."""

    def __init__(self, start: RegionStart) -> None:
        self.statements = start.statements

    def __reduce__(self) -> tuple[type[object], tuple[()]]:
        return object, ()


def _at(source: ast.stmt | ast.expr, node: _Node) -> _Node:
    """Puts a new node on the first line of the source's."""
    line, column = source.lineno, source.col_offset
    vars(node).update(lineno=line, end_lineno=line, col_offset=column, end_col_offset=column)
    return node
