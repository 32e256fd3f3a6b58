"""Loop unswitching: a plain copy of a short loop, to run between two visits of its head.

The tests that a rewritten loop makes at each iteration would slow a short one by a third. A `while`
loop gets a copy that runs `while not HEAD.due`. A `for` loop becomes

    for HANDOVER.run in HEAD.runs(xs):
        if HEAD.due or BODY.live:
            for x in HANDOVER.__dict__.pop("run"):
                <the rewritten body>
            else:
                continue
        else:
            <the same, with the plain body>
        break
"""

from __future__ import annotations

import ast

from autopar.analysis.source.scopes import Loop, NestedScope, walk_scope
from autopar.rewrite.syntax import LOAD, STORE, method_call

_MOST_STATEMENTS = 10


def is_tight(loop: ast.stmt) -> bool:
    if not isinstance(loop, Loop) or loop.orelse:
        return False
    inside = [node for node in walk_scope(loop.body) if isinstance(node, ast.stmt)]
    is_innermost = not any(isinstance(node, Loop | NestedScope) for node in inside)
    return is_innermost and len(inside) <= _MOST_STATEMENTS


def by_runs(
    loop: ast.For, head: ast.expr, lives: list[ast.expr], plain: list[ast.stmt], handover: ast.expr
) -> ast.stmt:
    """`loop` runs over `HEAD.open(xs)`, and `lives` tell whether its body needs its sites."""
    assert isinstance(loop.iter, ast.Call)
    (items,) = loop.iter.args
    run = method_call(ast.Attribute(handover, "__dict__", LOAD), "pop", ast.Constant("run"))
    ast.copy_location(run, items)

    def over_a_run(body: list[ast.stmt]) -> list[ast.stmt]:
        return [ast.copy_location(ast.For(loop.target, run, body, [ast.Continue()]), loop)]

    either = ast.If(_needs_sites(head, lives), over_a_run(loop.body), over_a_run(plain))
    runs = ast.copy_location(method_call(head, "runs", items), loop.iter)
    return ast.For(ast.Attribute(handover, "run", STORE), runs, [either, ast.Break()], [])


def plain_while(
    loop: ast.While, head: ast.expr, lives: list[ast.expr], plain: list[ast.stmt]
) -> list[ast.stmt]:
    """What goes before the loop's test, once that has moved into its body."""
    is_left_alone = ast.UnaryOp(ast.Not(), _needs_sites(head, []))
    ending = ast.If(loop.test, [ast.Pass()], [ast.Break()])
    inner = ast.While(is_left_alone, [ending, *plain], [ast.Continue()])
    return [ast.If(ast.UnaryOp(ast.Not(), _needs_sites(head, lives)), [inner, ast.Break()], [])]


def _needs_sites(head: ast.expr, lives: list[ast.expr]) -> ast.expr:
    due = ast.Attribute(head, "due", LOAD)
    return ast.BoolOp(ast.Or(), [due, *lives]) if lives else due
