"""Lowering of comprehensions and generator expressions, as loops around their consumers."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import lru_cache

from autopar.analysis.lowering.core import control
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import OddSyntax
from autopar.analysis.lowering.core.values import DEAD, IteratorValue, Key, Value
from autopar.analysis.lowering.python import iteration
from autopar.analysis.source.scopes import target_names, walk_scope


def stream(
    b: Builder,
    node: ast.ListComp | ast.GeneratorExp,
    element: Callable[[ast.expr], Value] | None = None,
) -> IteratorValue:
    outer, span, (only, *more) = b.scope, b.span, node.generators
    first = iteration.begun(b, b.visitor.iterable(b, only.iter, bool(only.is_async)))

    def run(visit: Callable[[Value], None], carried: Sequence[Key], source: Value = first) -> None:
        consumer, consumer_span = b.scope, b.span
        names = frozenset[str]().union(*(target_names(c.target) for c in node.generators))
        scope = InlinedScope(
            outer.source, outer.function, names, outer, outer.caller, is_comprehension=True
        )

        def produce() -> None:
            item = (element or b.value)(node.elt)
            with b.inside(consumer), b.at_span(consumer_span):
                visit(item)

        def keep_if(tests: Sequence[ast.expr], depth: int) -> None:
            if tests:
                control.branch(b, b.test(tests[0]), lambda: keep_if(tests[1:], depth), lambda: None)
            elif depth + 1 < len(node.generators):
                inner = node.generators[depth + 1]
                clause(depth + 1, b.visitor.iterable(b, inner.iter, bool(inner.is_async)))
            else:
                produce()

        def clause(depth: int, iterable: Value) -> None:
            def handle(item: Value) -> None:
                b.bind(node.generators[depth].target, item)
                keep_if(node.generators[depth].ifs, depth)

            iteration.each(b, iterable, handle, carried)

        # No loop here carries what `:=` assigns, so that is good for one item only.
        with b.inside(function_scope(outer)):
            for name in _named_once(node):
                b.bind_name(name, DEAD)
        with b.inside(scope), b.at_span(span):
            clause(0, source)

    return IteratorValue(run) if more or only.ifs else iteration.one_for_each(b, first, run)


def _named_once(node: ast.expr) -> list[str]:
    names = [n.target.id for n in walk_scope([node]) if isinstance(n, ast.NamedExpr)]
    if len(set(names)) < len(names):
        raise OddSyntax("a comprehension assigns to one name in two places")
    return names


def function_scope(scope: InlinedScope) -> InlinedScope:
    return function_scope(scope.parent) if scope.is_comprehension and scope.parent else scope


def is_async(node: ast.GeneratorExp) -> bool:
    first, *rest = node.generators
    return bool(first.is_async) or any(
        isinstance(inner, ast.Await) or getattr(inner, "is_async", False)
        for inner in walk_scope([node.elt, *first.ifs, *rest])
    )


@lru_cache(maxsize=1024)
def as_generator(node: ast.DictComp | ast.SetComp) -> ast.GeneratorExp:
    is_set = isinstance(node, ast.SetComp)
    item = (
        node.elt if isinstance(node, ast.SetComp) else ast.Tuple([node.key, node.value], ast.Load())
    )
    return ast.copy_location(
        ast.GeneratorExp(item if is_set else ast.copy_location(item, node), node.generators), node
    )
