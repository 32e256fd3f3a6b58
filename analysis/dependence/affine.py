"""Polyhedral dependence testing: queries about affine accesses, answered by ISL."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.dataflow.alias import MemoryAccess
from autopar.analysis.dataflow.facts import inequalities
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.ir import Expr, Op, Var
from autopar.analysis.ir.algebra import (
    FALSE,
    all_of,
    between,
    children,
    conjuncts,
    is_op,
    linear,
    linear_terms,
    minus,
    negate,
    op,
    plus,
)

# A conflict that cannot be avoided once the loop is this long counts as certain.
_LONG = 64
_ROOMY = 8
_MAX_OPERATIONS = 300_000
_MAX_GUARD_SIZE = 300
_LIMIT = 1 << 48


@dataclass(frozen=True)
class LoopAccess:
    """An access inside a loop, with the inner loops and conditions around it."""

    reference: MemoryAccess
    loops: tuple[ir.For, ...]
    conditions: tuple[Expr, ...]
    is_certain: bool  # nothing else decides whether it happens


@cache
def _isl() -> Any:
    """Most loops of array code need no query, and the import takes as long as a small compile."""
    import islpy

    return islpy


@cache
def _context() -> Any:
    context = _isl().Context()
    context.set_max_operations(_MAX_OPERATIONS)
    return context


class TooHard(Exception):
    pass


@contextmanager
def _session() -> Iterator[None]:
    with compiler_lock:
        _context().reset_operations()
        try:
            yield
        except _isl().Error as error:
            raise TooHard from error


class _Constraint(NamedTuple):
    factors: dict[str, int]  # by parameter
    offset: int
    is_equality: bool


@lru_cache(maxsize=512)
def _conflicts(meeting: str, roomy: str) -> list[list[_Constraint]] | None:
    """The parameters of the first set, as a union of pieces; None if they include the second's.

    The answers are kept, as loops of one form ask the same, and so does one loop after each pass.
    """
    with _session():
        conflicts = _isl().Set(meeting, _context())
        if conflicts.is_empty():
            return []
        if _isl().Set(roomy, _context()).is_subset(conflicts):
            return None
        pieces = conflicts.remove_divs().coalesce().get_basic_sets()
        return [list(map(_constraint, piece.get_constraints())) for piece in pieces]


def _constraint(given: Any) -> _Constraint:
    factors = {name: int(str(f)) for name, f in given.get_coefficients_by_name().items()}
    offset = factors.pop(1, 0)  # the constant term goes by the name 1
    return _Constraint(factors, offset, given.is_equality())


class _NotAffine(Exception):
    pass


class AffineQuery:
    """Builds sets over the iterations of one loop. Whatever it does not change is a parameter."""

    def __init__(self, loop: ir.For, varying: set[Var], intervals: Intervals) -> None:
        self._loop, self._varying, self._intervals = loop, varying, intervals
        self._parameters: dict[Expr, str] = {}

    def _is_fixed(self, expr: Expr) -> bool:
        return self._varying.isdisjoint(expr.variables)

    def _text(self, expr: Expr, names: dict[Expr, str]) -> str:
        if isinstance(expr, ir.Const | ir.Affine):
            terms, offset = linear_terms(expr)
            products = [f"{factor} * {self._text(atom, names)}" for atom, factor in terms]
            return f"({' + '.join([*products, str(offset)])})"
        if expr in names:
            return names[expr]
        if self._is_fixed(expr):
            return self._parameters.setdefault(expr, f"p{len(self._parameters)}")
        if isinstance(expr, Op) and expr.name in ("min", "max", "wrap"):
            first, second = (self._text(operand, names) for operand in expr.operands)
            if expr.name == "wrap":
                return f"({first} < 0 ? {first} + {second} : {first})"
            return f"{expr.name}({first}, {second})"
        if (
            isinstance(expr, Op)
            and isinstance(expr.operands[-1], ir.Const)
            and expr.operands[-1].value > 0
        ):
            divisor = expr.operands[-1].value
            if expr.name in ("floordiv", "quotient"):
                return f"floor({self._text(expr.operands[0], names)} / {divisor})"
            if expr.name in ("mod", "remainder"):
                return f"({self._text(expr.operands[0], names)} mod {divisor})"
        raise _NotAffine

    def _at_least_zero(
        self, forms: Sequence[Expr], names: dict[Expr, str]
    ) -> tuple[list[str], bool]:
        """Constraints for the forms that are affine, and whether all were."""
        found = []
        for form in forms:
            with suppress(_NotAffine):
                found.append(f"{self._text(form, names)} >= 0")
        return found, len(found) == len(forms)

    def _instances(
        self, access: LoopAccess, prefix: str
    ) -> tuple[dict[Expr, str], list[str], bool]:
        """Names for the indices around an access, constraints on them, and if those are exact."""
        loops = (self._loop, *access.loops)
        names: dict[Expr, str] = {
            loop.index: f"{prefix}{depth}" for depth, loop in enumerate(loops)
        }
        forms = [
            f for x in loops for f in (minus(x.index, x.start), minus(x.stop, plus(x.index, 1)))
        ]
        parts = [part for condition in access.conditions for part in conjuncts(condition)]
        forms += [form for part in parts for form in inequalities(part)]
        constraints, is_exact = self._at_least_zero(forms, names)
        unequal = [
            part
            for part in parts
            if isinstance(part, Op) and part.name == "ne" and inequalities(negate(part))
        ]
        for part in unequal:
            with suppress(_NotAffine):
                constraints.append(f"{self._text(minus(*part.operands), names)} != 0")
        return names, constraints, is_exact and access.is_certain and all(map(inequalities, parts))

    def _set(self, names: Sequence[str], constraints: Sequence[str], kept: Sequence[str]) -> Any:
        return _isl().Set(self._set_text(names, constraints, kept), _context())

    def _set_text(
        self, names: Sequence[str], constraints: Sequence[str], kept: Sequence[str] = ()
    ) -> str:
        """Must be called when all the constraints that are to be combined have been written."""
        limits = []
        for expr, name in self._parameters.items():
            low = self._intervals.of(expr)[0]
            limits += [f"{name} >= {low}"] * (low > -_ROOMY)
        body = " and ".join(["0 = 0", *limits, *constraints])
        quantified = f"exists {', '.join(names)} : {body}" if names else body
        head = f"[{', '.join(kept)}]" if kept else ""
        return f"[{', '.join(self._parameters.values())}] -> {{ {head} : {quantified} }}"

    def _split(self, index: Expr) -> tuple[Expr, Expr, Expr] | None:
        """Reads a flattened index as row * width + column, with a width that stays fixed."""
        terms, offset = linear_terms(index)
        widths = [
            operand
            for atom, _ in terms
            if isinstance(atom, Op)
            and atom.name == "mul"
            and not self._is_fixed(atom)
            and self._intervals.is_safe(atom)
            for operand in atom.operands
            if self._is_fixed(operand)
        ]
        if not widths:
            return None
        width, row, column = widths[0], [], []
        for atom, factor in terms:
            if atom == width:
                row.append((plus(1), factor))
            elif (
                isinstance(atom, Op)
                and atom.name == "mul"
                and width in atom.operands
                and self._intervals.is_safe(atom)
            ):
                row.append((atom.operands[atom.operands[0] == width], factor))
            else:
                column.append((atom, factor))
        return linear(row), width, linear(column, offset)

    def _axes(
        self, first: Expr, second: Expr
    ) -> tuple[list[tuple[Expr, Expr]], list[tuple[Expr, Expr]]]:
        """Pairs that are equal if the indices are, and forms that must not be negative for that."""
        if is_op(first, "wrap") or is_op(second, "wrap"):
            x, y = (
                children(index)[0] if is_op(index, "wrap") else index for index in (first, second)
            )
        else:
            x, y = first, second
        one, other = self._split(x), self._split(y)
        if not (one and other and one[1] == other[1]):
            return [(first, second)], []
        pairs, needs = self._axes(one[0], other[0])
        last = minus(one[1], 1)
        needs += [(one[2], other[2]), (minus(last, one[2]), minus(last, other[2]))]
        return [*pairs, (one[2], other[2])], needs + [(one[0], other[0])] * (
            (x, y) != (first, second)
        )

    def independence(
        self, first: LoopAccess, second: LoopAccess, *, is_ordered: bool = False
    ) -> Expr:
        """A condition on the parameters under which no two iterations meet in these accesses.

        If `is_ordered`, only an earlier iteration's `first` and a later one's `second` count.
        """
        assert first.reference.array
        a, in_first, _ = self._instances(first, "a")
        b, in_second, _ = self._instances(second, "b")
        both, names = in_first + in_second, [*a.values(), *b.values()]
        meeting, violations = ["a0 < b0" if is_ordered else "a0 != b0"], []
        for x, y, length in zip(
            first.reference.indices,
            second.reference.indices,
            first.reference.array.shape,
            strict=True,
        ):
            both += self._at_least_zero([x, minus(length, plus(x, 1))], a)[0]
            both += self._at_least_zero([y, minus(length, plus(y, 1))], b)[0]
            pairs, needs = self._axes(x, y)
            with suppress(_NotAffine):
                violations += [
                    f"{self._text(p, a)} < 0 or {self._text(q, b)} < 0" for p, q in needs
                ]
                for p, q in pairs:
                    with suppress(_NotAffine):
                        meeting.append(f"{self._text(p, a)} = {self._text(q, b)}")
        trouble = " or ".join([f"({' and '.join(meeting)})", *violations])
        roomy = [f"(a0 - b0 >= {_LONG} or b0 - a0 >= {_LONG})"]
        for access, indices in ((first, a), (second, b)):
            spans = [minus(inner.stop, inner.start) for inner in access.loops]
            roomy += self._at_least_zero(
                [minus(n, _ROOMY) for n in spans if n.variables and self._is_fixed(n)], indices
            )[0]
        conflicts = _conflicts(
            self._set_text(names, [*both, f"({trouble})"]), self._set_text(names, both + roomy)
        )
        return FALSE if conflicts is None else self._outside(conflicts)

    def _outside(self, conflicts: Sequence[Sequence[_Constraint]]) -> Expr:
        parameters = {name: expr for expr, name in self._parameters.items()}
        pieces, used = [], set[str]()
        for piece in conflicts:
            constraints = []
            for factors, offset, is_equality in piece:
                if abs(offset) > _LIMIT or any(
                    abs(factor) > 1 << 10 for factor in factors.values()
                ):
                    return FALSE
                used |= factors.keys()
                form = linear(((parameters[name], f) for name, f in factors.items()), offset)
                constraints.append(op("eq" if is_equality else "le", 0, form))
            pieces.append(negate(all_of(constraints)))
        wide = [
            expr
            for name, expr in parameters.items()
            if name in used and max(map(abs, self._intervals.of(expr))) > _LIMIT
        ]
        guard = all_of([*(between(-_LIMIT, expr, _LIMIT) for expr in wide), *pieces])
        return guard if guard.size <= _MAX_GUARD_SIZE else FALSE

    def is_overwritten(self, accesses: Sequence[LoopAccess], stages: Sequence[int]) -> bool:
        """Whether each iteration writes the same elements, and reads none before writing it.

        `stages` gives the position in the loop's body of the statement that holds each access.
        """
        described = []
        for access in accesses:
            names, constraints, is_exact = self._instances(access, "a")
            assert access.reference.array
            for axis, (index, length) in enumerate(
                zip(access.reference.indices, access.reference.array.shape, strict=True)
            ):
                constraints += self._at_least_zero(
                    [minus(length, plus(index, 1))] * (not access.reference.writes), names
                )[0]
                try:
                    constraints.append(f"e{axis} = {self._text(index, names)}")
                except _NotAffine:
                    constraints.append(f"0 <= e{axis} < {self._text(length, names)}")
                    is_exact = False
            described.append((list(names.values()), constraints, is_exact))
        elements = [f"e{axis}" for axis in range(len(accesses[0].reference.indices))]
        running = self._instances(LoopAccess(accesses[0].reference, (), (), True), "a")[1]
        with _session():
            written = self._set([], ["0 = 1"], ["a0", *elements])
            at_any_time = self._set([], ["0 = 1"], ["a0", *elements])
            for stage in sorted(set(stages)):
                fresh = written
                for access, at, (indices, constraints, is_exact) in zip(
                    accesses, stages, described, strict=True
                ):
                    if at != stage:
                        continue
                    accessed = self._set(indices[1:], constraints, ["a0", *elements])
                    if not access.reference.writes and not accessed.is_subset(written):
                        return False
                    if access.reference.writes:
                        fresh = fresh.union(accessed) if is_exact else fresh
                        at_any_time = at_any_time.union(accessed)
                written = fresh
            # What any iteration may write, every iteration surely does, and so the last one does.
            ever = at_any_time.eliminate(_isl().dim_type.set, 0, 1)
            return bool(
                ever.intersect(self._set([], running, ["a0", *elements])).is_subset(written)
            )
