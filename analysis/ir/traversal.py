"""IR traversal: walks and rewrites statements, by their signatures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import replace
from functools import wraps
from operator import is_
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar, assert_never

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
    ExternalCall,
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


_Summary = TypeVar("_Summary")
_NO_VARIABLES: frozenset[Var] = frozenset()
_LOOPS = (For, While, Call)
_SUMMARIES = "_summaries"


class _Summaries(dict[object, Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """Its keys cannot be pickled, and another process can work the values out again."""
        return _Summaries, ()


def summary(compute: Callable[[Stmt], _Summary]) -> Callable[[Stmt], _Summary]:
    """Keeps the result with the statement, which never changes. All callers share the result."""

    @wraps(compute)
    def kept(statement: Stmt) -> _Summary:
        known = statement.__dict__.get(_SUMMARIES)
        if known is None:
            known = statement.__dict__[_SUMMARIES] = _Summaries()
        if compute not in known:
            known[compute] = compute(statement)
        found: _Summary = known[compute]
        return found

    return kept


def fields_of(statement: object) -> dict[str, Any]:
    fields = vars(statement).copy()
    fields.pop(_SUMMARIES, None)
    return fields


def _rebuilt(statement: _S, changes: Mapping[str, object]) -> _S:
    """As `dataclasses.replace`, which takes several times as long, in every pass."""
    if not changes:
        return statement
    new = object.__new__(type(statement))
    fields = new.__dict__
    fields.update(statement.__dict__, **changes)
    fields.pop(_SUMMARIES, None)
    return new


def updated(statement: _S, reusable: set[Any], **fields: object) -> _S:
    """The statement with these fields. If it has them, and is reusable, it keeps its summaries.

    It then leaves the set: analyses tell statements apart by identity, so none may stand twice.
    """
    if statement not in reusable:
        return _rebuilt(statement, fields)
    for name, new in fields.items():
        old = getattr(statement, name)
        # Equal arrays and loads may differ in name, so only a tuple is compared by its items.
        if new is not old and not (type(new) is tuple and _are_identical(new, old)):
            return _rebuilt(statement, fields)
    reusable.remove(statement)
    return statement


def _are_identical(first: tuple[object, ...], second: tuple[object, ...]) -> bool:
    return len(first) == len(second) and all(map(is_, first, second))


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
    # A statement that stays the same keeps its summaries, and its verdict.
    changes: dict[str, object] = {}
    for name in signature.bodies:
        new = change(old := getattr(statement, name))
        if not _are_identical(new, old):
            changes[name] = new
    for name in signature.parts:
        if (part := getattr(statement, name)) and (changed := map_bodies(part, change)) is not part:
            changes[name] = changed
    return _rebuilt(statement, changes)


def is_same(one: object, other: object) -> bool:
    """Whether two programs, bodies or statements are equal, field by field."""
    if one is other or type(one) is not type(other):
        return one is other
    if isinstance(one, tuple) and isinstance(other, tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    if isinstance(one, Program) or hasattr(one, "signature"):
        fields = vars(other)
        pairs = fields_of(one).items()
        return all(value is fields[name] or is_same(value, fields[name]) for name, value in pairs)
    return one == other


def walk(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, each before those inside it."""
    for statement in body:
        yield statement
        if statement.signature.bodies:
            yield from _inside(statement)


@summary
def _inside(statement: Stmt) -> tuple[Stmt, ...]:
    return tuple([each for body in bodies(statement) for each in walk(body)])


def size_of(body: Iterable[Stmt]) -> int:
    """The number of statements, with those inside them."""
    return sum(1 + len(_inside(s)) if s.signature.bodies else 1 for s in body)


def rewrite(body: Body, change: Callable[[Stmt], Iterable[Stmt]]) -> Body:
    """Replaces each statement, innermost first, with what `change` makes of it."""
    result: list[Stmt] = []
    for statement in body:
        if statement.signature.bodies:
            statement = map_bodies(statement, lambda inner: rewrite(inner, change))
        result += change(statement)
    return tuple(result)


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
    return statement.value.variables if type(statement) is Assign else _reads(statement)


@summary
def _reads(statement: Stmt) -> frozenset[Var]:
    found = _NO_VARIABLES.union(*[expr.variables for expr in expressions(statement)])
    for name in statement.signature.reads:
        found = found.union(getattr(statement, name))
    return found


def targets(statement: Stmt) -> tuple[Var, ...]:
    if type(statement) is Assign:
        return (statement.target,)
    found: tuple[Var, ...] = ()
    for name in statement.signature.defines:
        field = getattr(statement, name)
        found += field if isinstance(field, tuple) else (field,)
    return found


def assigned(body: Iterable[Stmt]) -> set[Var]:
    found: set[Var] = set()
    for statement in body:
        found.update(_assigned(statement) if statement.signature.bodies else targets(statement))
    return found


@summary
def _assigned(statement: Stmt) -> frozenset[Var]:
    return frozenset(targets(statement)).union(*map(assigned, bodies(statement)))


def used(body: Iterable[Stmt]) -> set[Var]:
    return set[Var]().union(*map(used_by, body))


def used_by(statement: Stmt) -> frozenset[Var]:
    """What it reads, with the statements inside it."""
    return _used(statement) if statement.signature.bodies else reads(statement)


@summary
def _used(statement: Stmt) -> frozenset[Var]:
    return reads(statement).union(*map(used, bodies(statement)))


def readers(body: Iterable[Stmt], variables: Set[Var]) -> Iterator[Stmt]:
    """The statements that read any of the variables, in the order of `walk`."""
    for statement in body:
        if not variables.isdisjoint(used_by(statement)):
            if not variables.isdisjoint(reads(statement)):
                yield statement
            for inner in bodies(statement):
                yield from readers(inner, variables)


def in_order(variables: Iterable[Var]) -> list[Var]:
    return sorted(variables, key=lambda variable: variable.serial)


def open_exits(body: Iterable[Stmt]) -> set[Label]:
    """The labels outside these statements to which they may jump."""
    found: set[Label] = set()
    for statement in body:
        if statement.signature.bodies:
            found |= _open_exits(statement)
        elif isinstance(statement, Exit):
            found.add(statement.label)
    return found


@summary
def _open_exits(statement: Stmt) -> frozenset[Label]:
    # Its parts have labels of their own, and no other way out than its bodies have.
    own = (getattr(statement, name) for name in statement.signature.bodies)
    found = frozenset[Label]().union(*map(open_exits, own))
    return found - {statement.label} if isinstance(statement, Block) else found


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
        case ExternalCall():
            return True
        case _:
            assert_never(last)


def has_loop(body: Iterable[Stmt]) -> bool:
    for statement in body:
        if isinstance(statement, _LOOPS) or (statement.signature.bodies and _has_loop(statement)):
            return True
    return False


@summary
def _has_loop(statement: Stmt) -> bool:
    return any(map(has_loop, bodies(statement)))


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
