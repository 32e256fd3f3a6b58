"""Syntax-tree constructors for the pieces that rewritten code is made of."""

from __future__ import annotations

import ast

LOAD, STORE = ast.Load(), ast.Store()
OUTCOME = "<outcome>"  # no identifier, so none of the user's


def load(name: str) -> ast.expr:
    return ast.Name(name, LOAD)


def is_live(site: ast.expr) -> ast.expr:
    return ast.Attribute(site, "live", LOAD)


def outcome_item(key: int | str) -> ast.expr:
    return ast.Subscript(load(OUTCOME), ast.Constant(key), LOAD)


def method_call(receiver: ast.expr, method: str, *arguments: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(receiver, method, LOAD), list(arguments), [])


def compare(left: ast.expr, operator: ast.cmpop, right: ast.expr) -> ast.expr:
    return ast.Compare(left, [operator], [right])


def no_outcome() -> ast.expr:
    return compare(load(OUTCOME), ast.Is(), ast.Constant(None))


def set_outcome(value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(OUTCOME, STORE)], value)


def forget_outcome() -> ast.stmt:
    return ast.Delete([ast.Name(OUTCOME, ast.Del())])


def forgetting_on_error(statement: ast.stmt) -> ast.stmt:
    return ast.Try(
        [statement], [ast.ExceptHandler(None, None, [forget_outcome(), ast.Raise()])], [], []
    )
