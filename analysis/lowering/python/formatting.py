"""Formatting (f-strings, `%`, `format`, `str`), which is left to the host unless needed sooner."""

from __future__ import annotations

import ast
import itertools
import re
import string
from collections.abc import Mapping, Sequence
from functools import partial

from autopar.analysis.lowering.containers import numerals, strings
from autopar.analysis.lowering.core import scalars, syntactic_uses
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import TextWork
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import (
    MAKES_TEXT,
    Constant,
    Formatted,
    OptionalValue,
    Scalar,
    TupleValue,
    Value,
    python_float,
    python_int,
)

Part = tuple[Value, int, str]
AS_IT_IS = -1
_PERCENT = re.compile(r"%([-+ 0#]*)(\d*)(\.\d+)?(.?)", re.DOTALL)


def examples(b: Builder, value: Value) -> list[object]:
    """An object of each type that a value may have, provided that it is immutable."""
    match value:
        case Scalar():
            return [option(0) for option in value.types]
        case Constant(thing):
            return [thing]
        case OptionalValue():
            return [None, *examples(b, value.value)]
        case Formatted():
            return [""]
        case TupleValue(items, kind) if kind is tuple:
            return [tuple(examples(b, item) for item in items)]
    if strings.kind_of(b, value) is str:
        return [""]
    raise TextWork(f"it makes text of {value.describe()}")


def part(b: Builder, value: Value, conversion: int = AS_IT_IS, spec: str = "") -> Part:
    """The text is made after the kernel, or never, so it must neither change nor fail."""
    for example in examples(b, value):
        try:
            format(example if conversion == AS_IT_IS else "", spec)
        except (TypeError, ValueError) as error:
            raise TextWork(f"formatting may fail: {error}") from None
    if spec.endswith("c"):
        raise TextWork("formatting may fail: not every number is a character")
    return value, conversion, spec


def formatted(b: Builder, *parts: Part) -> Value:
    can_be_made = all(numerals.can_format(b, *each) for each in parts)
    if can_be_made and MAKES_TEXT in b.inference.facts and not _is_only_shown(b):
        return numerals.formatted(b, parts)
    return Formatted(parts, can_be_made)


def _is_only_shown(b: Builder) -> bool:
    """A guess, that the host can make the text: it is an argument of `print` or of an exception."""
    above = syntactic_uses.parents(b.span.source.node)
    call = above.get(b.span.node)
    if not isinstance(call, ast.Call):
        return isinstance(call, ast.Assert) and call.msg is b.span.node
    return getattr(call.func, "id", "") == "print" or isinstance(above.get(call), ast.Raise)


def text_of(value: Value) -> str | None:
    return value.object if isinstance(value, Constant) and type(value.object) is str else None


def constant_text(b: Builder, piece: Part) -> str:
    """The text of a part of a format, such as its width."""
    value, conversion, spec = piece
    if conversion != AS_IT_IS:
        raise TextWork("the format in an f-string is computed")
    return format(scalars.as_constant(b, value), spec)


def joined(b: Builder, left: Value, right: Value) -> Value | None:
    """`left + right`, if both are text and one is still to be made."""
    are_text = all(isinstance(v, Formatted) or text_of(v) is not None for v in (left, right))
    is_pending = isinstance(left, Formatted) or isinstance(right, Formatted)
    return formatted(b, part(b, left), part(b, right)) if are_text and is_pending else None


def with_percent(b: Builder, template: str, given: Value) -> Value:
    values = list(given.items if isinstance(given, TupleValue) else [scalars.present(b, given)])
    parts, position = [], 0
    for field in _PERCENT.finditer(template):
        parts.append(part(b, Constant(template[position : field.start()])))
        position = field.end()
        if field[0] == "%%":
            parts.append(part(b, Constant("%")))
        elif values:
            parts.append(_percent_field(b, values.pop(0), *field.groups("")))
        else:
            raise TextWork("`%` is given too few values")
    if values or (isinstance(given, OptionalValue) and isinstance(given.value, TupleValue)):
        raise TextWork("`%` is given too many values")
    return formatted(b, *parts, part(b, Constant(template[position:])))


def _percent_field(
    b: Builder, value: Value, flags: str, width: str, precision: str, code: str
) -> Part:
    if code in ("s", "r", "a"):
        return part(b, value, ord(code), f"{'<' if '-' in flags else '>'}{width}{precision}")
    padding = "0" if "0" in flags and "-" not in flags else ""
    sign = "+" if "+" in flags else " " if " " in flags else ""
    spec = f"{'<' * ('-' in flags)}{sign}{'#' * ('#' in flags)}{padding}{width}{precision}"
    if code and code in "eEfFgG":
        return part(b, python_float(scalars.as_float(b, value)), AS_IT_IS, spec + code)
    if code in ("d", "i") or (code and code in "xXo" and scalars.is_integer(value)):
        whole = b.call(Constant(int), [scalars.as_scalar(b, value)], {})
        return part(b, whole, AS_IT_IS, spec + code.replace("i", "d"))
    raise TextWork(f"the format `%{code}` is not compiled")


def with_braces(
    b: Builder, template: str, arguments: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """`template.format(...)`, where each field is a plain name or number."""
    fields = {**keywords, **{str(k): value for k, value in enumerate(arguments)}}
    try:
        pieces = list(string.Formatter().parse(template))
    except ValueError as error:
        raise TextWork(f"formatting fails: {error}") from None
    names, numbers, parts = [piece[1] for piece in pieces], itertools.count(), []
    is_mixed = "" in names and any(name and name.isdigit() for name in names)
    for text, name, spec, conversion in pieces:
        parts.append(part(b, Constant(text)))
        if name is not None:
            value = fields.get(name or str(next(numbers)))
            if is_mixed or not value or "{" in (spec or "") or (conversion or "s") not in "sra":
                raise TextWork(f"the field `{{{name}}}` is not compiled")
            parts.append(part(b, value, ord(conversion) if conversion else AS_IT_IS, spec or ""))
    return formatted(b, *parts)


@function(str)
def _str(b: Builder, object: Value) -> Value:
    return formatted(b, part(b, object, ord("s")))


@function(repr)
def _repr(b: Builder, thing: Value, /) -> Value:
    return formatted(b, part(b, thing, ord("r")))


@function(format)
def _format(b: Builder, value: Value, spec: Value = Constant(""), /) -> Value:
    text = text_of(spec)
    if text is None:
        raise TextWork("the format is computed")
    return formatted(b, part(b, value, AS_IT_IS, text))


def _in_base(spec: str, b: Builder, number: Value, /) -> Value:
    return formatted(b, part(b, python_int(scalars.as_index(b, number)), AS_IT_IS, spec))


for _builtin, _spec in ((bin, "#b"), (oct, "#o"), (hex, "#x")):
    function(_builtin)(partial(_in_base, _spec))
