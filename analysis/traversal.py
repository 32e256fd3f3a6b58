"""Walks and rebuilds statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from autopar.analysis.algebra import map_array, substitute
from autopar.analysis.ir import (
    Allocate,
    Append,
    Assign,
    Block,
    Body,
    Call,
    Check,
    Draw,
    Escape,
    Exit,
    Expr,
    Finish,
    For,
    If,
    Label,
    Resize,
    Return,
    Stmt,
    Store,
    Var,
    While,
)


def bodies(statement: Stmt) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, For | While | Block) else ()


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    if isinstance(statement, If):
        then, otherwise = change(statement.then), change(statement.otherwise)
        return If(statement.condition, then, otherwise, statement.span)
    if isinstance(statement, For | While | Block):
        return replace(statement, body=change(statement.body))
    return statement


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    # With nested generators, each statement would cost as much as its depth.
    pending = [iter(body)]
    while pending:
        for statement in pending[-1]:
            yield statement
            if inner := bodies(statement):
                pending += map(iter, reversed(inner))
                break
        else:
            pending.pop()


def rewrite(body: Body, change: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces each statement, innermost first, with what `change` makes of it."""
    rebuilt = (map_bodies(statement, lambda inner: rewrite(inner, change)) for statement in body)
    return tuple(new for statement in rebuilt for new in change(statement))


def expressions(statement: Stmt) -> tuple[Expr, ...]:
    """What the statement itself evaluates, leaving out its bodies."""
    match statement:
        case Assign():
            return (statement.value,)
        case Store():
            return (*statement.array.parts, *statement.indices, statement.value)
        case Check():
            return (statement.condition, *statement.operands)
        case If():
            return (statement.condition,)
        case For():
            return statement.start, statement.stop
        case Allocate():
            return (statement.size, *statement.roots)
        case Append():
            return (statement.owner, *statement.fields)
        case Resize():
            return statement.owner, statement.length
        case Call():
            return (*statement.held, *statement.extents)
        case Return():
            return statement.held
        case Draw():
            return (statement.owner, statement.state, *statement.operands)
        case Finish():
            parts = (part for e in statement.arrays for part in (*e.array.parts, e.whole))
            return (*statement.scalars, *parts)
    return ()


def map_expressions(statement: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    def each(exprs: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(map(change, exprs))

    s = statement
    match s:
        case Assign():
            return Assign(s.target, change(s.value), s.span)
        case Store():
            return Store(map_array(s.array, change), each(s.indices), change(s.value), s.span)
        case Check():
            return Check(change(s.condition), s.failure, each(s.operands), s.replays, s.span)
        case If():
            return If(change(s.condition), s.then, s.otherwise, s.span)
        case For():
            return replace(s, start=change(s.start), stop=change(s.stop))
        case Allocate():
            return replace(s, size=change(s.size), roots=each(s.roots))
        case Append():
            return Append(change(s.owner), each(s.fields), s.span)
        case Resize():
            return Resize(change(s.owner), change(s.length), s.item_size, s.span)
        case Call():
            return replace(s, held=each(s.held), extents=each(s.extents))
        case Return():
            return replace(s, held=each(s.held))
        case Draw():
            return replace(
                s, owner=change(s.owner), state=change(s.state), operands=each(s.operands)
            )
        case Finish():
            arrays = tuple(
                Escape(map_array(e.array, change), change(e.whole), e.is_users) for e in s.arrays
            )
            return Finish(s.outcome, each(s.scalars), arrays, s.span)
    return s


def reads(statement: Stmt) -> frozenset[Var]:
    found = frozenset[Var]().union(*(expr.variables for expr in expressions(statement)))
    if isinstance(statement, Call):
        return found.union(statement.parameters)
    return found.union(statement.cells) if isinstance(statement, Return) else found


def targets(statement: Stmt) -> tuple[Var, ...]:
    match statement:
        case Assign() | Draw():
            return (statement.target,)
        case Allocate():
            return statement.owner, statement.data
        case For():
            return (statement.index,)
        case Call():
            return statement.results
    return ()


def assigned(body: Iterable[Stmt]) -> set[Var]:
    return {target for statement in walk(body) for target in targets(statement)}


def used(body: Iterable[Stmt]) -> set[Var]:
    return {variable for statement in walk(body) for variable in reads(statement)}


def in_order(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda variable: variable.serial)


def open_exits(body: Iterable[Stmt]) -> set[Label]:
    """The labels outside these statements to which they may jump."""
    statements = list(walk(body))
    inside = {s.label for s in statements if isinstance(s, Block)}
    return {s.label for s in statements if isinstance(s, Exit)} - inside


def falls_through(body: Body) -> bool:
    """Whether control may reach the end of the statements."""
    if not body:
        return True
    last = body[-1]
    match last:
        case Exit() | Finish() | While():
            return False
        case Check():
            return getattr(last.condition, "value", True)
        case If():
            return falls_through(last.then) or falls_through(last.otherwise)
        case Block():
            return falls_through(last.body) or last.label in open_exits(last.body)
    return True


def has_loop(body: Iterable[Stmt]) -> bool:
    return any(isinstance(statement, For | While | Call) for statement in walk(body))


def perfect_nest(statement: Stmt) -> tuple[list[For], Body]:
    """The loops from this one inward that each hold only the next, and the body of the last."""
    loops: list[For] = []
    body: Body = (statement,)
    while len(body) == 1 and isinstance(body[0], For):
        loops.append(body[0])
        body = body[0].body
    return loops, body


def substituted(body: Body, values: Mapping[Var, Expr]) -> Body:
    return rewrite(body, lambda s: (map_expressions(s, lambda e: substitute(e, values)),))


def copied(body: Body, values: Mapping[Var, Expr] | None = None) -> Body:
    """The statements with fresh plain variables and labels, to stand beside the originals."""
    fresh = {v: replace(v) for v in in_order(assigned(body)) if not v.is_cell}
    labels = {s.label: Label(s.label.name) for s in walk(body) if isinstance(s, Block)}

    def rename(s: Stmt) -> tuple[Stmt]:
        match s:
            case Assign() | Draw():
                s = replace(s, target=fresh.get(s.target, s.target))
            case Allocate():
                s = replace(s, owner=fresh[s.owner], data=fresh[s.data])
            case For():
                s = replace(s, index=fresh[s.index])
            case Block() | Exit():
                s = replace(s, label=labels.get(s.label, s.label))
        return (s,)

    return rewrite(substituted(body, {**fresh, **(values or {})}), rename)
