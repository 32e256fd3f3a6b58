"""IR printer. Equal programs print alike in every process, so the text keys the cache."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import Field, fields, is_dataclass
from enum import Enum
from typing import assert_never

from autopar.analysis.ir import nodes as ir
from autopar.analysis.ir.parallel import ParallelFor
from autopar.analysis.ir.traversal import named_bodies


class _Printer:
    def __init__(self) -> None:
        self._names: dict[object, str] = {}
        self.arrays: list[str] = []

    def name(self, thing: object, stem: str) -> str:
        return self._names.setdefault(thing, f"{stem}.{len(self._names)}")

    def declare(self, variable: ir.Var) -> str:
        return f"{self.expr(variable)}: {variable.kind.value}"

    def listed(self, exprs: Iterable[ir.Expr]) -> str:
        return ", ".join(map(self.expr, exprs))

    def array(self, array: ir.Array) -> str:
        if array not in self._names:
            self.arrays.append(
                f"array {self.name(array, array.name)}: {array.kind.value}"
                f"[{self.listed(array.shape)}] strides ({self.listed(array.strides)})"
                f" at {self.expr(array.data)} in {self.expr(array.owner)}"
            )
        return self._names[array]

    def expr(self, expr: ir.Expr) -> str:
        match expr:
            case ir.Const():
                obvious = expr.kind.value in ("bool", "int64", "float64")
                return repr(expr.value) if obvious else f"{expr.kind.value}({expr.value!r})"
            case ir.Var():
                return self.name(expr, "$" * expr.is_cell + expr.name)
            case ir.Affine():
                terms = [f"{f} * " * (f != 1) + self.expr(atom) for atom, f in expr.terms]
                return f"({' + '.join(terms + [str(expr.constant)] * bool(expr.constant))})"
            case ir.Op():
                name = expr.kind.value if expr.name == "cast" else expr.name
                return f"{name}({self.listed(expr.operands)})"
            case ir.Load():
                return f"{self.array(expr.array)}[{self.listed(expr.indices)}]"
            case ir.ListField():
                return f"peek_{expr.kind.value}({self.expr(expr.owner)})"
        raise TypeError(expr)

    def head(self, s: ir.Stmt) -> str:
        match s:
            case ir.Assign():
                return f"{self.declare(s.target)} = {self.expr(s.value)}"
            case ir.Store():
                return f"{self.array(s.array)}[{self.listed(s.indices)}] = {self.expr(s.value)}"
            case ir.Allocate():
                how = "zeroed" if s.zeroed else "allocate"
                return f"{self.listed((s.owner, s.data))} = {how}({self.expr(s.size)})"
            case ir.Append():
                return f"append({self.listed((s.owner, *s.fields))})"
            case ir.Resize():
                return f"resize({self.listed((s.owner, s.length))}, {s.item_size})"
            case ir.RngOp():
                operands = self.listed((s.owner, s.state, *s.operands))
                return f"{self.declare(s.target)} = draw {s.engine}.{s.action}({operands})"
            case ir.ExternalCall():
                results = ", ".join(map(self.declare, (*s.results, s.status)))
                operands = self.annotation((*s.inputs, *s.outputs))
                layout = f"lengths ({self.listed(s.lengths)}) steps ({self.listed(s.steps)})"
                return f"{results} = {s.symbol}{'.reduce' * s.accumulates}{operands} {layout}"
            case ir.Check():
                verb = "warn" if s.resumable else "replay" if s.replays else "raise"
                action = f"{'leave' if s.ends_slice else verb} {s.failure}"
                return f"check {self.expr(s.condition)} else {action}({self.listed(s.operands)})"
            case ir.If():
                return f"if {self.expr(s.condition)}:"
            case ParallelFor(chunks=chunks):
                ends, bounds = (
                    self.listed((s.start, s.stop)),
                    self.listed((chunks.low, chunks.high)),
                )
                guard = self.expr(chunks.guard)
                return (
                    f"parallel for {self.expr(s.index)} in range({ends}) by ({bounds}) if {guard}:"
                )
            case ir.For():
                return f"for {self.expr(s.index)} in range({self.listed((s.start, s.stop))}):"
            case ir.RecursiveFunction():
                cells = f"({self.listed(s.parameters)}) -> ({self.listed(s.results)})"
                others = f"ints ({self.listed(s.integers)}) replays {s.too_deep}, {s.undo}"
                return f"function {s.name}{cells} {others}:"
            case ir.Call():
                return f"call {s.name} within ({self.listed(s.extents)})"
            case ir.Return():
                return f"return {self.name(s.label, s.label.name)}"
            case ir.While():
                return "while True:"
            case ir.Block():
                return f"block {self.name(s.label, s.label.name)}:"
            case ir.Exit():
                return f"exit {self.name(s.label, s.label.name)}"
            case ir.RegionExit():
                arrays = [
                    f"{self.array(e.array)} whole={self.expr(e.whole)}{' items' * (not e.is_users)}"
                    for e in s.arrays
                ]
                return f"finish {s.outcome}({', '.join([*map(self.expr, s.scalars), *arrays])})"
            case _:
                assert_never(s)

    def annotation(self, thing: object) -> str:
        """An annotation, or one of its fields."""
        match thing:
            case ir.Expr():
                return self.expr(thing)
            case ir.Array():
                return self.array(thing)
            case ir.Store():
                return self.array(thing.array)
            case Enum():
                return thing.name
            case dict():
                return self.annotation(list(thing.items()))
            case frozenset():
                return self.annotation(sorted(thing, key=lambda expr: expr.key))
            case list() | tuple():
                return f"({', '.join(map(self.annotation, thing))})"
            case ir.Annotation():
                given: Iterable[Field[object]] = fields(thing) if is_dataclass(thing) else ()
                changed = (f.name for f in given if getattr(thing, f.name) != f.default)
                shown = (f"{name}={self.annotation(getattr(thing, name))}" for name in changed)
                return f"{type(thing).__name__}({', '.join(shown)})"
        return repr(thing)

    def body(self, body: ir.Body, indent: str = "") -> Iterator[str]:
        for statement in body:
            if plan := getattr(statement, "plan", None):
                yield f"{indent}@{self.annotation(plan)}"
            yield f"{indent}{self.head(statement)}  # {statement.span.number}"
            for position, (name, inner) in enumerate(named_bodies(statement)):
                if position and inner:
                    yield f"{indent}{'else' if name == 'otherwise' else name}:"
                yield from self.body(inner, indent + "    ")

    def input(self, given: ir.ScalarInput | ir.ArrayInput) -> str:
        if isinstance(given, ir.ScalarInput):
            type_name = f"{given.type.__module__}.{given.type.__name__}"
            return f"input {self.expr(given.variable)}: {type_name}{_limits([given.variable])}"
        array, use = given.array, "read" if given.is_read else "unread"
        fields = self.listed((*array.parts, given.writeable))
        overlaps = f" over ({self.listed(given.overlaps)})" * bool(given.overlaps)
        return f"input {use} {array.kind.value} array ({fields}){_limits(array.shape)}{overlaps}"


def _limits(variables: Iterable[ir.Expr]) -> str:
    return "".join(f" within {v.limits}" for v in variables if isinstance(v, ir.Var) and v.limits)


def program_text(program: ir.Program) -> str:
    printer = _Printer()
    modes = "exact", "reads_fp_flags", "is_journaled", "is_coarse"
    lines = [mode for mode in modes if getattr(program, mode)]
    lines += [printer.input(given) for given in program.inputs]
    lines += [f"assume {printer.expr(assumption)}" for assumption in program.assumptions]
    statements = list(printer.body(program.body))
    return "\n".join([*lines, *printer.arrays, *statements, ""])
