"""Interval analysis: the least and greatest value of each integer, anywhere in a program."""

from __future__ import annotations

import itertools
from typing import TypeAlias

from autopar.analysis.ir import Affine, Assign, Body, Const, Expr, For, Op, Var
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType

Interval: TypeAlias = tuple[int, int]

# A counter that starts below _MODEST and moves in small steps cannot get to _FAR in any run that
# ends: that would take 2**48 iterations, one after another. _FAR is no round number, so that a
# bound which a program really reaches, such as 2**61 + 1, is not taken for a small step past it.
_MODEST, _FAR, _SMALL_STEP = 1 << 59, 0x1B7E_1516_28AE_D2A6, 1 << 12
_SAFE = 1 << 62
_STAGES = (0, 1, (1 << 31) - 1)
_ROUNDS_BEFORE_WIDENING = 2


def _is_tracked(kind: ScalarType) -> bool:
    return kind.is_integer or kind is ScalarType.BOOL


def _widened(old: int, new: int, limit: int) -> int:
    """A new upper bound, raised far enough that the analysis comes to an end."""
    if new <= old or (old == _FAR and new - old <= _SMALL_STEP):
        return old
    stages = (*_STAGES, _FAR) if new < _MODEST else ()
    return min(next((stage for stage in stages if stage >= new), limit), limit)


class Intervals:
    def __init__(self, body: Body) -> None:
        self._variables: dict[Var, Interval] = {}
        self._known: dict[Expr, Interval] = {}
        sources = [
            s
            for s in walk(body)
            if isinstance(s, For) or (isinstance(s, Assign) and _is_tracked(s.target.kind))
        ]
        for round_number in itertools.count():
            if not self._update(sources, widens=round_number >= _ROUNDS_BEFORE_WIDENING):
                break

    def _update(self, sources: list[For | Assign], *, widens: bool) -> bool:
        changed = False
        self._known.clear()
        for source in sources:
            if isinstance(source, For):
                low = self.of(source.start)[0]
                self._variables[source.index] = low, max(low, self.of(source.stop)[1] - 1)
                continue
            target, (low, high) = source.target, self.of(source.value)
            old = self._variables.get(target)
            if target.is_cell and old and widens:
                low = -_widened(-old[0], -low, -target.kind.least)
                high = _widened(old[1], high, target.kind.most)
            elif target.is_cell and old:
                low, high = min(low, old[0]), max(high, old[1])
            changed |= target.is_cell and old != (low, high)
            self._variables[target] = target.limits or (low, high)
        return changed

    def of(self, expr: Expr) -> Interval:
        kind = expr.kind
        if isinstance(expr, Var):
            return self._variables.get(expr) or expr.limits or (kind.least, kind.most)
        if isinstance(expr, Const):
            return int(expr.value), int(expr.value)
        if expr not in self._known:
            low, high = self.unbounded(expr)
            if isinstance(expr, Affine):
                self._known[expr] = (
                    min(max(low, kind.least), kind.most),
                    max(min(high, kind.most), kind.least),
                )
            else:
                wraps = low < kind.least or high > kind.most
                self._known[expr] = (kind.least, kind.most) if wraps else (low, high)
        return self._known[expr]

    def unbounded(self, expr: Expr) -> Interval:
        """The interval of an expression's outermost operation, if that could not wrap."""
        if isinstance(expr, Affine):
            ends = [sorted(factor * end for end in self.of(atom)) for atom, factor in expr.terms]
            return expr.constant + sum(e[0] for e in ends), expr.constant + sum(e[1] for e in ends)
        if isinstance(expr, Var | Const):
            return self.of(expr)
        if (
            isinstance(expr, Op)
            and expr.kind.is_integer
            and all(_is_tracked(o.kind) for o in expr.operands)
        ):
            found = of_operation(expr.name, [self.of(operand) for operand in expr.operands])
            if found:
                return found
        return expr.kind.least, expr.kind.most

    def is_safe(self, expr: Expr) -> bool:
        """Whether computing it cannot overflow, with room for the drift of a counter."""
        low, high = self.unbounded(expr)
        return low >= -_SAFE and high <= _SAFE


def of_operation(name: str, operands: list[Interval]) -> Interval | None:
    (a, b), (c, d) = operands[0], operands[-1]
    size = max(-a, b)
    match name:
        case "cast":
            return a, b
        case "add":
            return a + c, b + d
        case "sub":
            return a - d, b - c
        case "neg":
            return -b, -a
        case "mul":
            corners = (a * c, a * d, b * c, b * d)
            return min(corners), max(corners)
        case "abs":
            return max(a, 0), size
        case "min":
            return min(a, c), min(b, d)
        case "max":
            return max(a, c), max(b, d)
        case "select":
            return min(operands[1][0], c), max(operands[1][1], d)
        case "wrap":
            return (a, b) if a >= 0 else (min(a + c, 0), max(b, d - 1))
        case "floordiv" if c > 0:
            return min(a // c, a // d), max(b // c, b // d)
        case "floordiv":
            return -size, size
        case "quotient":
            return 0, max(b, 0) // max(c, 1)
        case "mod":
            return min(c + 1, 0), max(d - 1, 0)
        case "remainder" | "mul_mod":
            return 0, max(d - 1, 0)
        case "and" if a >= 0 or c >= 0:
            return 0, min(high for low, high in operands if low >= 0)
        case "or" | "xor" if a >= 0 and c >= 0:
            return 0, (1 << max(b, d).bit_length()) - 1
        case "shr":
            shift = min(max(c, 0), 64)
            return min(a >> shift, 0), max(b >> shift, 0)
        case "shl" if a >= 0 and 0 <= c <= d < 63:
            return a << c, b << d
        case "bit_length" | "bit_count":
            return 0, 64
    return None
