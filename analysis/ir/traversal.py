"""IR traversal: walks and rewrites statements, by their signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import ClassVar, Protocol, TypeAlias, TypeVar, assert_never

from autopar.analysis.ir.algebra import (
    map_array,
    substitute,
)
from autopar.analysis.ir.nodes import (
    Allocate,
    Append,
    Array,
    Assign,
    Block,
    Body,
    Call,
    Check,
    Exit,
    Expr,
    For,
    If,
    Label,
    ListField,
    Load,
    Program,
    RegionExit,
    Resize,
    ReturnedArray,
    RngOp,
    StatementSignature,
    Stmt,
    Store,
    Var,
    While,
)

_Field: TypeAlias = "Expr | Array | ReturnedArray | tuple[_Field, ...]"


class _HasSignature(Protocol):
    """A statement, or one of its `parts`."""

    signature: ClassVar[StatementSignature]


_S = TypeVar("_S", bound=_HasSignature)


def _rebuilt(statement: _S, changes: Mapping[str, object]) -> _S:
    """As `dataclasses.replace`, which takes several times as long, in every pass."""
    if not changes:
        return statement
    new = object.__new__(type(statement))
    vars(new).update(vars(statement), **changes)
    return new


def named_bodies(code: _HasSignature) -> Iterator[tuple[str, Body]]:
    for name in code.signature.bodies:
        yield name, getattr(code, name)
    for name in code.signature.parts:
        if part := getattr(code, name):
            yield from ((f"{name}.{inner}", body) for inner, body in named_bodies(part))


def bodies(statement: Stmt) -> tuple[Body, ...]:
    signature = statement.signature
    if not signature.bodies:
        return ()
    if signature.parts:
        return tuple([body for _, body in named_bodies(statement)])
    return tuple([getattr(statement, name) for name in signature.bodies])


def map_bodies(statement: _S, change: Callable[[Body], Body]) -> _S:
    signature = statement.signature
    if not signature.bodies:
        return statement
    changes = {name: change(getattr(statement, name)) for name in signature.bodies}
    for name in signature.parts:
        if part := getattr(statement, name):
            changes[name] = map_bodies(part, change)
    return _rebuilt(statement, changes)


def is_same(one: object, other: object) -> bool:
    """Whether two programs, bodies or statements are equal, field by field."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, Program) or hasattr(one, "signature"):
        fields = vars(other)
        return all(is_same(value, fields[name]) for name, value in vars(one).items())
    return one == other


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


def rewrite_top_down(body: Body, change: Callable[[Stmt], Iterable[Stmt] | None]) -> Body:
    """Replaces each statement, outermost first. It enters those for which `change` gives None."""
    result: list[Stmt] = []
    for statement in body:
        new = change(statement)
        if new is None:
            result.append(map_bodies(statement, lambda inner: rewrite_top_down(inner, change)))
        else:
            result += new
    return tuple(result)


def _flattened(fields: Iterable[_Field], found: list[Expr]) -> list[Expr]:
    for field in fields:
        if isinstance(field, Expr):
            found.append(field)
        elif isinstance(field, tuple):
            _flattened(field, found)
        elif isinstance(field, Array):
            found += field.parts
        else:
            found += (*field.array.parts, field.whole)
    return found


def _mapped(field: _Field, change: Callable[[Expr], Expr]) -> _Field:
    if isinstance(field, Expr):
        return change(field)
    if isinstance(field, tuple):
        return tuple([_mapped(item, change) for item in field])
    if isinstance(field, Array):
        return map_array(field, change)
    return replace(field, array=map_array(field.array, change), whole=change(field.whole))


def expressions(statement: Stmt) -> tuple[Expr, ...]:
    """What the statement itself evaluates, leaving out its bodies."""
    if type(statement) is Assign:  # as most are
        return (statement.value,)
    names = statement.signature.evaluates
    return tuple(_flattened([getattr(statement, name) for name in names], []))


def map_expressions(statement: _S, change: Callable[[Expr], Expr]) -> _S:
    names = statement.signature.evaluates
    return _rebuilt(statement, {name: _mapped(getattr(statement, name), change) for name in names})


def reads(statement: Stmt) -> frozenset[Var]:
    found = frozenset[Var]().union(*[expr.variables for expr in expressions(statement)])
    for name in statement.signature.reads:
        found = found.union(getattr(statement, name))
    return found


def targets(statement: Stmt) -> tuple[Var, ...]:
    found: tuple[Var, ...] = ()
    for name in statement.signature.defines:
        field = getattr(statement, name)
        found += field if isinstance(field, tuple) else (field,)
    return found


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
        case Exit() | RegionExit() | While():
            return False
        case Check():
            return last.resumable or getattr(last.condition, "value", True)
        case If():
            return falls_through(last.then) or falls_through(last.otherwise)
        case Block():
            return falls_through(last.body) or last.label in open_exits(last.body)
        case Assign() | Store() | Allocate() | Append() | Resize() | RngOp() | Call() | For():
            return True
        case _:
            assert_never(last)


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

    def renewed(expr: Expr) -> Expr:
        return fresh.get(expr, expr) if isinstance(expr, Var) else expr

    def rename(s: Stmt) -> tuple[Stmt]:
        if isinstance(s, Block | Exit):
            s = replace(s, label=labels.get(s.label, s.label))
        names = s.signature.defines
        return (_rebuilt(s, {name: _mapped(getattr(s, name), renewed) for name in names}),)

    return rewrite(substituted(body, {**fresh, **(values or {})}), rename)


def is_pure(statement: Stmt) -> bool:
    """Whether it is an assignment that reads neither a cell nor memory."""
    if not isinstance(statement, Assign):
        return False
    value = statement.value
    return not (isinstance(value, Load | ListField) or (isinstance(value, Var) and value.is_cell))
