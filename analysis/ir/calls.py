"""Call analysis: queries about recursive functions and their calls."""

from __future__ import annotations

from collections.abc import Iterable

from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.traversal import assigned, bodies, falls_through, used


def open_calls(body: Iterable[ir.Stmt]) -> list[ir.Call]:
    """The calls of recursive functions that lie around these statements."""
    found: list[ir.Call] = []
    for s in body:
        inside = [call for inner in bodies(s) for call in open_calls(inner)]
        found += [
            c for c in inside if not (isinstance(s, ir.RecursiveFunction) and c.name == s.name)
        ]
        found += [s] if isinstance(s, ir.Call) else []
    return found


def most_calls(body: ir.Body, name: str) -> int:
    """How many calls one run of the statements may make. Two stands for any more."""
    most = 0
    for s in reversed(body):
        inner = [most_calls(nested, name) for nested in bodies(s)]
        if isinstance(s, ir.Exit):
            most = 0
        elif isinstance(s, ir.Call):
            most += s.name == name
        elif isinstance(s, ir.While):
            most += 2 * inner[0]
        elif isinstance(s, ir.If):
            pairs = zip(inner, bodies(s), strict=True)
            most = max(count + most * falls_through(arm) for count, arm in pairs)
        else:
            most += sum(inner)
    return min(most, 2)


def free_variables(body: ir.Body) -> set[ir.Var]:
    return used(body) - assigned(body)
