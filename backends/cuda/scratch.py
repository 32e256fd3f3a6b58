"""Scratch memory layout: an iteration's buffers lie in its team's slab of device memory."""

from __future__ import annotations

from functools import reduce

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Body, Expr, Var
from autopar.analysis.ir.algebra import ZERO, cast, constant, minus, op, plus, substitute, times
from autopar.analysis.ir.traversal import bodies, in_order, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cuda.captures import Captures
from autopar.backends.cuda.expressions import StaysOnHost
from autopar.backends.cuda.protocol import SLOT_HEAD_BYTES

_LARGEST_SLOT = 1 << 30
_LARGEST_EXPRESSION = 200
_UNBOUNDED = "it makes an array or a list whose size is not known beforehand"


@dataclass(frozen=True)
class Slots:
    """An allocation has one more than it has `rivals`, the variables that may hold earlier ones."""

    offset: Expr
    size: Expr
    rivals: list[Var]


def _number(value: float) -> Expr:
    return constant(ScalarType.F64, value)


class Slab:
    """Sizes are bounded in floats, which cannot wrap."""

    def __init__(
        self, body: Body, loops: list[ir.For], captures: Captures, dependences: Dependences
    ) -> None:
        self._captures, self._aliasing = captures, dependences.aliasing
        self._loops = {s.index: s for s in (*loops, *walk(body)) if isinstance(s, ir.For)}
        self._definitions: dict[Var, Expr] = {}
        for s in walk(body):
            is_named = isinstance(s, ir.Assign) and isinstance(s.value, ir.Op | ir.Affine)
            if is_named and isinstance(s, ir.Assign) and not s.target.is_cell:
                value = substitute(s.value, self._definitions)
                if value.kind is ScalarType.I64 and value.size < _LARGEST_EXPRESSION:
                    self._definitions[s.target] = value
        self.slots: dict[Var, Slots] = {}
        self.size: Expr = ZERO
        self._lay_out(body, dependences)
        # Under another name, a list could grow outside the statements that follow its making.
        grown = (s.owner for s in walk(body) if isinstance(s, ir.Append | ir.Resize))
        if any(owner not in self.slots for owner in grown):
            raise StaysOnHost(_UNBOUNDED)

    def _lay_out(self, body: Body, dependences: Dependences) -> None:
        for position, s in enumerate(body):
            for inner in bodies(s):
                self._lay_out(inner, dependences)
            if not isinstance(s, ir.Allocate):
                continue
            rivals = [
                v
                for v in in_order(dependences.live_after[s.owner] & self._captures.varying)
                if v is not s.owner and s.owner in self._aliasing.held_by(v)
            ]
            room = op("add", self._magnitude(s.size), self._growth(s.owner, body[position:]))
            self._captures.conditions[op("le", room, _LARGEST_SLOT)] = None
            whole = plus(
                cast(op("min", room, _LARGEST_SLOT), ScalarType.I64), 2 * SLOT_HEAD_BYTES - 1
            )
            size = op("and", whole, -SLOT_HEAD_BYTES)
            self.slots[s.owner] = Slots(self.size, size, rivals)
            self.size = plus(self.size, times(size, 1 + len(rivals)))

    def _growth(self, origin: Var, body: Body) -> Expr:
        total = _number(0)
        for s in body:
            if isinstance(s, ir.Resize) and s.owner is origin:
                total = op("add", total, op("mul", self._magnitude(s.length), s.item_size))
            elif isinstance(s, ir.Append) and s.owner is origin:
                total = op("add", total, sum(field.kind.size for field in s.fields))
            for inner in bodies(s):
                each = self._growth(origin, inner)
                if each == _number(0):
                    continue
                if isinstance(s, ir.While):
                    raise StaysOnHost(_UNBOUNDED)
                if isinstance(s, ir.For):
                    each = op("mul", each, self._magnitude(minus(s.stop, s.start)))
                total = op("add", total, each)
        return total

    def _magnitude(self, expr: Expr) -> Expr:
        """A bound on the integer's absolute value, in any iteration."""
        expr, bound = substitute(expr, self._definitions), self._magnitude
        if self._captures.is_invariant(expr):
            return op("abs", cast(expr, ScalarType.F64))
        match expr:
            case Var() if loop := self._loops.get(expr):
                return op("max", bound(loop.start), bound(loop.stop))
            case ir.Affine(terms, offset):
                parts = (op("mul", bound(atom), abs(factor)) for atom, factor in terms)
                return reduce(lambda x, y: op("add", x, y), parts, _number(abs(offset)))
            case ir.Op("select", _, (_, size, ir.Const(_, ScalarType.I64.most))):
                return bound(size)  # the other stands for a size that overflows
            case ir.Op("select" | "min" | "max", _, (*_, first, second)):
                return op("max", bound(first), bound(second))
            case ir.Op("add" | "sub" | "mul" as name, _, (first, second)):
                return op("mul" if name == "mul" else "add", bound(first), bound(second))
            case ir.Op("shr" | "quotient" | "floordiv" | "abs" | "neg", _, (first, *_)):
                return bound(first)
            case ir.Op("mod" | "remainder", _, (_, second)):
                return bound(second)
        raise StaysOnHost(_UNBOUNDED)
