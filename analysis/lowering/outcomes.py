"""Turns values into what a kernel hands back, and into Python source that rebuilds the objects.

The source reads the kernel's scalars as `w[0]`, `w[1]`, ... and its arrays as `r[2]`, `r[3]`, ...
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autopar.analysis.algebra import FALSE, cast, parts_of
from autopar.analysis.ir import Escape, Expr, Var
from autopar.analysis.kinds import PYTHON_KINDS, SCALAR_KINDS, TAGGED_TYPES, Kind
from autopar.analysis.lowering import lists, views
from autopar.analysis.lowering.builder import Builder
from autopar.analysis.lowering.values import (
    DictValue,
    Formatted,
    Host,
    Known,
    ListValue,
    Maybe,
    RangeValue,
    Scalar,
    SliceValue,
    TupleValue,
    Unsupported,
    Unusable,
    Value,
    View,
)

MAX_FAILURE_WORDS = 12
FIRST_ARRAY = 2
_CONVERSIONS = {-1: "", ord("r"): "repr", ord("s"): "str", ord("a"): "ascii"}


def _word_kind(kind: Kind) -> Kind:
    return Kind.F64 if kind.is_float else kind if kind is Kind.U64 else Kind.I64


def can_report(operands: Sequence[Value]) -> bool:
    """Whether a failing kernel has room to hand these values to the host."""

    def words(value: Value) -> int:
        match value:
            case Scalar():
                return len(parts_of(value.expr)) + (value.tag is not None)
            case Known() | Host():
                return 0
            case TupleValue():
                return sum(map(words, value.items))
            case Formatted():
                return sum(words(part) for part, _, _ in value.parts)
        return MAX_FAILURE_WORDS + 1

    return sum(map(words, operands)) <= MAX_FAILURE_WORDS


def holds_list(value: Value) -> bool:
    if isinstance(value, TupleValue):
        return any(map(holds_list, value.items))
    return holds_list(value.value) if isinstance(value, Maybe) else isinstance(value, ListValue)


def _with_type(number: complex, tag: int) -> object:
    option = TAGGED_TYPES[tag]
    return option(number if SCALAR_KINDS[option].is_complex else number.real)


def _all_with_types(numbers: np.ndarray[Any, Any], tags: np.ndarray[Any, Any]) -> list[Any]:
    option = TAGGED_TYPES[tags[0]] if len(tags) else None
    if option and SCALAR_KINDS[option].dtype == numbers.dtype and (tags == tags[0]).all():
        return numbers.tolist() if option in PYTHON_KINDS else list(numbers)
    return list(map(_with_type, numbers.tolist(), tags.tolist()))


class Packer:
    def __init__(self, b: Builder) -> None:
        self._b = b
        self.scalars: list[Expr] = []
        self.arrays: list[Escape] = []
        # Objects that must be built once, however many names they have: lines of source.
        self.definitions: list[str] = []
        self._shared: dict[int, tuple[Value, str]] = {}

    @property
    def format(self) -> str:
        """The layout of the scalars, for `struct`."""
        return "".join({Kind.F64: "d", Kind.U64: "Q", Kind.I64: "q"}[s.kind] for s in self.scalars)

    def word(self, expr: Expr) -> str:
        if expr.kind.is_complex:
            return f"complex({', '.join(map(self.word, parts_of(expr)))})"
        self.scalars.append(cast(expr, _word_kind(expr.kind)))
        return f"w[{len(self.scalars) - 1}]"

    def source(self, value: Value, number: Callable[[Expr], str] | None = None) -> str:
        number = number or self.word
        constant = self._b.inputs.constant
        match value:
            case Scalar(expr, _, Expr() as tag):
                return f"{constant(_with_type)}({number(expr)}, {number(tag)})"
            case Scalar(expr):
                is_ready = (
                    value.type in (int, float, complex) and expr.kind is PYTHON_KINDS[value.type]
                )
                if expr.kind.is_complex and not SCALAR_KINDS[value.type].is_complex:
                    expr = cast(expr, SCALAR_KINDS[value.type])
                return number(expr) if is_ready else f"{constant(value.type)}({number(expr)})"
            case Known(thing) if type(thing) is not tuple:
                return constant(thing)
            case Host(path):
                return path
            case Maybe(present, inner, Known()) if not holds_list(inner):
                return f"({self.source(inner, number)} if {number(present)} else None)"
            case TupleValue(items):
                return f"({''.join(self.source(item, number) + ', ' for item in items)})"
            case RangeValue(start, stop, step):
                return f"range({number(start)}, {number(stop)}, {number(step)})"
            case SliceValue(lower, upper, stride):
                return f"slice{self.source(TupleValue((lower, upper, stride)), number)}"
            case Formatted(parts):
                pieces = (
                    f"format({_CONVERSIONS[c]}({self.source(v)}), {spec!r})" for v, c, spec in parts
                )
                return f"''.join([{', '.join(pieces)}])"
            case View() | ListValue() | DictValue():
                if id(value) not in self._shared:
                    self._shared[id(value)] = value, self._define(self._build(value))
                return self._shared[id(value)][1]
            case Unusable(reason):
                raise Unsupported(f"a variable that is needed afterwards has no one type: {reason}")
        raise Unsupported(f"{value.describe()} is needed after the compiled code")

    def _define(self, source: str) -> str:
        self.definitions.append(f"o{len(self.definitions)} = {source}")
        return f"o{len(self.definitions) - 1}"

    def _escape(self, escape: Escape) -> str:
        self.arrays.append(escape)
        return f"r[{FIRST_ARRAY + len(self.arrays) - 1}]"

    def _build(self, value: View | ListValue | DictValue) -> str:
        if isinstance(value, View):
            return self._escape(Escape(views.flattened(value), value.whole))
        if isinstance(value, DictValue):
            return f"{{{', '.join(f'{k!r}: {self.source(v)}' for k, v in value.items.items())}}}"
        # Two variables may turn out to hold one list, which its address reveals.
        if "lists = {}" not in self.definitions:
            self.definitions.append("lists = {}")
        return f"lists.setdefault({self.word(value.owner)}, {self._items(value)})"

    def _items(self, items: ListValue) -> str:
        layout = items.items.layout
        items.items.was_read = True
        if layout is None:
            return "[]"
        fields = lists.columns(self._b, items, layout, lists.length(self._b, items))
        columns = [self._escape(Escape(field, FALSE)) for field in fields]
        names: list[Expr] = [Var("field", field.kind) for field in fields]
        record = layout.rebuild(iter(names))
        if isinstance(record, Scalar) and record.tag is None:
            return (
                f"{columns[0]}.tolist()" if record.type in PYTHON_KINDS else f"list({columns[0]})"
            )
        if isinstance(record, Scalar):
            return f"{self._b.inputs.constant(_all_with_types)}({', '.join(columns)})"
        item = self.source(record, lambda expr: f"f[{names.index(expr)}]")
        return f"[{item} for f in zip({', '.join(f'{column}.tolist()' for column in columns)})]"
