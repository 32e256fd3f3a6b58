"""References: the values that stand for the rows of tables, and dispatch on their classes."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from functools import cache, partial
from types import FunctionType
from typing import TYPE_CHECKING, Any

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.static_attrs import class_attribute
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import FALSE, TRUE, ZERO, any_of, integer, op
from autopar.analysis.lowering.containers import classes
from autopar.analysis.lowering.core import control, variables
from autopar.analysis.lowering.core.builder import Builder, InlinedScope
from autopar.analysis.lowering.core.refusals import MixedTypes, RealAwait
from autopar.analysis.lowering.core.signals import PathEnded
from autopar.analysis.lowering.core.values import (
    UNBOUND,
    Compound,
    PyObjectValue,
    Value,
    python_int,
)
from autopar.analysis.lowering.python.callables import Adapter

if TYPE_CHECKING:
    from autopar.analysis.lowering.core.boxing import Boxer, Number
    from autopar.analysis.lowering.heap.schema import Table

_OWN_FRAMES = 2  # the calls of a dispatch and its switch, for which CPython has no frames


@dataclass(frozen=True)
class Reference(classes.Instance):
    """The parts are the number of its table, if that is one of several, and its row."""

    tables: tuple[Table, ...]

    @classmethod
    def to(cls, tables: Sequence[Table], tag: Expr, row: Expr) -> Reference:
        parts = (tag, row) if len(tables) > 1 else (row,)
        ordered = sorted(tables, key=lambda table: table.number)
        return cls(tuple(map(python_int, parts)), tuple(ordered))

    @property
    def tag(self) -> Expr:
        return self.integer(0) if len(self.tables) > 1 else integer(self.tables[0].number)

    @property
    def row(self) -> Expr:
        return self.integer(-1)

    def describe(self) -> str:
        return f"a {' or '.join(table.kind.__name__ for table in self.tables)}"

    def possible_types(self, b: Builder) -> list[tuple[Expr, type]]:
        return [(op("eq", self.tag, table.number), table.kind) for table in self.tables]

    def python_type(self, b: Builder) -> type:
        if len(self.tables) > 1:
            raise MixedTypes(f"it needs one class here, and has {self.describe()}")
        return self.tables[0].kind

    def joined(self, other: Compound) -> Compound | None:
        if not isinstance(other, Reference):
            return None
        return Reference.to(list(dict.fromkeys((*self.tables, *other.tables))), ZERO, ZERO)

    def converted(self, b: Builder, other: Value) -> Compound | None:
        if isinstance(other, Reference) and set(other.tables) <= set(self.tables):
            return Reference.to(self.tables, other.tag, other.row)
        return None

    def _switch(
        self,
        b: Builder,
        groups: Sequence[Sequence[Table]],
        use: Callable[[Reference], Value | None],
    ) -> Value:
        """Lowers `use` once for each group of the tables that the row may be in."""

        def first() -> Value | None:
            value = use(Reference.to(groups[0], self.tag, self.row))
            return value if value is None or len(groups) == len(self.tables) == 1 else kept(value)

        kept = partial(variables.storable, b, name="result")
        is_first = self._is_in(groups[0]) if groups[1:] else TRUE
        return control.branch(b, is_first, first, lambda: self._switch(b, groups[1:], use))

    def _is_in(self, tables: Sequence[Table]) -> Expr:
        return any_of(op("eq", self.tag, table.number) for table in tables)

    def by_class(self, b: Builder, use: Callable[[Any], Value | None]) -> Value:
        return self._switch(b, [[table] for table in self.tables], use)

    def attribute(self, b: Builder, name: str) -> Value:
        members = {table: class_attribute(table.kind, name, UNBOUND) for table in self.tables}
        methods = [table for table, member in members.items() if type(member) is FunctionType]
        if not (methods and all(t in methods or m is UNBOUND for t, m in members.items())):
            return self.by_class(b, lambda one: one._own_attribute(b, name))
        if len(methods) < len(members):
            b.replay_unless(self._is_in(methods), f"an object's class has no `{name}`")
        for table in methods:
            b.heap.require_inherited(table.kind, name)
        return Reference.to(methods, self.tag, self.row).method(b, name)

    def _own_attribute(self, b: Builder, name: str) -> Value:
        (table,) = self.tables
        member = class_attribute(table.kind, name, UNBOUND)
        inherited = partial(classes.member, b, table.kind, self, name)
        if not classes.is_field(table.kind, name):
            b.heap.require_inherited(table.kind, name)
            return inherited()
        has_default = member is not UNBOUND and not hasattr(type(member), "__get__")
        if has_default and not table.kind.__dictoffset__:
            return inherited()
        is_there, load = b.heap.has(table, name, self.row), partial(b.heap.load, table, name)
        if has_default:
            return control.branch(b, is_there, lambda: load(self.row), inherited)
        if b.divert and is_there != TRUE:  # a handler is reached with no second look by CPython
            classes.guard_presence(b, table.kind, name)
        b.replay_unless(is_there, f"an object has no `{name}`", raises=AttributeError)
        if is_there == FALSE:
            raise PathEnded
        return load(self.row)

    def set_attribute(self, b: Builder, name: str, value: Value) -> None:
        kept = variables.storable(b, value, name)

        def assign(one: Reference) -> None:
            if not classes.sets_by_property(b, one.python_type(b), one, name, kept):
                b.heap.store(one.tables[0], name, one.row, kept)

        self.by_class(b, assign)

    def _by_method(self, name: str) -> list[list[Table]]:
        groups: dict[object, list[Table]] = {}
        for table in self.tables:
            groups.setdefault(class_attribute(table.kind, name, None), []).append(table)
        return list(groups.values())

    def method(self, b: Builder, name: str) -> Value:
        if len(self._by_method(name)) == 1:
            return classes.member(b, self.tables[0].kind, self, name)
        return Adapter(partial(_dispatch, b, self, name))

    def source(self, boxer: Boxer, number: Number) -> str:
        tag = number(self.tag) if len(self.tables) > 1 else self.tables[0].number
        if not boxer.keeps_identities:
            return f"{boxer.b.heap.graph()}.as_key({tag}, {number(self.row)})"
        return f"{boxer.b.heap.update_in(boxer, self)}.at({tag}, {number(self.row)})"


@cache
def _dispatcher(name: str, count: int, keywords: tuple[str, ...]) -> list[ast.stmt]:
    """A body of its own for each kind of call, by which recursion through it is recognised."""
    given = [f"a{k}" for k in range(count)]
    given += [f"{keyword}=a{k}" for k, keyword in enumerate(keywords, count)]
    return ast.parse(f"return switch({', '.join(given)})").body


def _switch(
    b: Builder, name: str, arguments: Sequence[Value], keywords: Mapping[str, Value], _: bool
) -> Value:
    receiver, *others = arguments
    assert isinstance(receiver, Reference)
    b.call_depth -= _OWN_FRAMES
    try:
        return receiver._switch(
            b,
            receiver._by_method(name),
            lambda some: b.call(some.method(b, name), others, keywords),
        )
    finally:
        b.call_depth += _OWN_FRAMES


def _dispatch(
    b: Builder,
    receiver: Reference,
    name: str,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    """Calls the method that the receiver's class has.

    The switch is a function of its own. So the methods of a tree's classes, which call one another
    through it, become one recursive function, and each is lowered only once.
    """
    if is_awaited or not all(map(str.isidentifier, keywords)):
        raise RealAwait(f"it awaits a method of {receiver.describe()}")
    given = (receiver, *arguments, *keywords.values())
    bound = {f"a{k}": variables.storable(b, value, "argument") for k, value in enumerate(given)}
    bound["switch"] = b.heap.switches.setdefault(name, Adapter(partial(_switch, b, name)))
    scope = InlinedScope(b.scope.source, PyObjectValue("", _switch), frozenset(bound), None, b.span)
    scope.is_prelude = True
    return b.visitor.inline(b, scope, _dispatcher(name, 1 + len(arguments), (*keywords,)), bound)


@dataclass(frozen=True)
class Handle(Compound):
    """A given object that compiled code can only pass on. The part is its place in a list."""

    what: str = field(compare=False)

    def describe(self) -> str:
        return f"{self.what} that an object holds"

    def source(self, boxer: Boxer, number: Number) -> str:
        return f"{boxer.b.heap.update_in(boxer, self)}.graph.kept[{number(self.integer(0))}]"
