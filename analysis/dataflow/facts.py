"""Path conditions: what holds at a point in a program, and proofs of inequalities from it."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter

from autopar.analysis.dataflow.assumptions import Assumptions
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.ir import Const, Expr, Op
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    ZERO,
    conjuncts,
    integer,
    linear,
    linear_terms,
    minus,
    negate,
    op,
    plus,
    times,
)
from autopar.analysis.ir.types import ScalarType

_MAX_DEPTH = 7
_MAX_STEPS = 60
_BOUNDS_TRIED = 4
_KEY = attrgetter("key")

# The conditions on the inputs that a proof rests on, or None if there is no proof.
Proof = list[Expr] | None


def inequalities(condition: Expr) -> list[Expr]:
    """Linear forms that are all at least zero exactly when the condition holds; or none."""
    if not isinstance(condition, Op) or condition.operands[0].kind is not ScalarType.I64:
        return []
    first, second = condition.operands[0], condition.operands[-1]
    match condition.name:
        case "lt":
            return [minus(second, plus(first, 1))]
        case "le":
            return [minus(second, first)]
        case "eq":
            return [minus(second, first), minus(first, second)]
        case "within":
            return [first, minus(second, plus(first, 1))]
    return []


class Facts:
    def __init__(self, intervals: Intervals, assumptions: Assumptions | None) -> None:
        self.intervals = intervals
        self._assumptions = assumptions  # if given, a proof may add to them
        self._truths: dict[Expr, Const] = {}
        # For an atom and a sign: expressions that are no more (1), or no less (-1), than it.
        self._bounds: dict[tuple[Expr, int], tuple[Expr, ...]] = {}
        self._steps = 0
        self.folded: dict[tuple[Expr, bool], Expr] = {}  # by `fold`, since the last new fact

    def copy(self) -> Facts:
        other = Facts(self.intervals, self._assumptions)
        other._truths, other._bounds = dict(self._truths), dict(self._bounds)
        return other

    def learn(self, condition: Expr) -> None:
        for part in conjuncts(condition):
            self.folded.clear()
            self._truths[part], self._truths[negate(part)] = TRUE, FALSE
            for form in inequalities(part):
                self.learn_nonnegative(form)

    def learn_nonnegative(self, form: Expr) -> None:
        terms, offset = linear_terms(form)
        if not terms:
            return
        self.folded.clear()
        atom, factor = terms[-1]
        rest = linear(terms[:-1], offset)
        if abs(factor) == 1:
            key = (atom, factor)
            self._bounds[key] = (times(rest, -factor), *self._bounds.get(key, ()))[:_BOUNDS_TRIED]
        if isinstance(atom, Op) and atom.name == ("min" if factor > 0 else "max"):
            for operand in atom.operands:
                self.learn_nonnegative(plus(rest, times(operand, factor)))

    def recall(self, condition: Expr) -> Const | None:
        return self._truths.get(condition)

    def decide(self, condition: Op, *, may_assume: bool = False) -> Const | None:
        """The truth of a comparison of integers. Only its being true may rest on assumptions."""
        forms = inequalities(condition)
        if condition.name == "ne":
            opposite = self.decide(Op("eq", ScalarType.BOOL, condition.operands))
            return opposite and (FALSE if opposite.value else TRUE)
        if not forms:
            return self._decide_by_intervals(condition)
        if any(self.proves(minus(-1, form)) for form in forms):
            return FALSE
        return TRUE if self.proves(*forms, may_assume=may_assume) else None

    def _decide_by_intervals(self, condition: Op) -> Const | None:
        (a, b), (c, d) = map(self.intervals.of, condition.operands)
        always, never = {
            "lt": (b < c, a >= d),
            "le": (b <= c, a > d),
            "eq": (a == b == c == d, b < c or d < a),
        }[condition.name]
        return TRUE if always else FALSE if never else None

    def proves(self, *forms: Expr, may_assume: bool = False) -> bool:
        """Whether each linear form is at least zero."""
        needed = []
        for form in forms:
            proof = self._attempt(form, None)
            if proof is None and may_assume and self._assumptions:
                proof = self._attempt(form, self._assumptions)
            if proof is None:
                return False
            needed += proof
        for condition in needed:
            assert self._assumptions
            self._assumptions.assume(condition)
        return True

    def _attempt(self, form: Expr, assumptions: Assumptions | None) -> Proof:
        self._steps = _MAX_STEPS
        terms, offset = linear_terms(form)
        return self._prove(dict(terms), offset, _MAX_DEPTH, assumptions)

    def _prove(
        self, terms: dict[Expr, int], offset: int, depth: int, assumptions: Assumptions | None
    ) -> Proof:
        """Replaces the most recent atom by a bound on it, until only inputs or constants remain.

        The form is kept as a plain dict, because building expressions would take most of the time.
        """
        least = most = offset
        for atom, factor in terms.items():
            ends = self.intervals.of(atom)
            least, most = least + factor * ends[factor < 0], most + factor * ends[factor > 0]
        if least >= 0:
            return []
        self._steps -= 1
        if most < 0 or not depth or self._steps < 0:
            return None
        atom = max(terms, key=_KEY)
        if assumptions and atom.key[0] < 0:
            form = linear(terms.items(), offset)
            sample = assumptions.sample(form) if self.intervals.is_safe(form) else None
            if sample is not None:
                return [op("le", 0, form)] if sample >= 0 else None
        factor = terms[atom]
        for bounds in self._bounds_on(atom, 1 if factor > 0 else -1):
            needed: list[Expr] = []
            for bound in bounds:
                bound_terms, number = linear_terms(bound)
                rest = dict(terms)
                for part, inner in ((atom, -1), *bound_terms):
                    if total := rest.pop(part, 0) + inner * factor:
                        rest[part] = total
                proof = self._prove(rest, offset + number * factor, depth - 1, assumptions)
                if proof is None:
                    break
                needed += proof
            else:
                return needed
        return None

    def _bounds_on(self, atom: Expr, sign: int) -> Iterator[tuple[Expr, ...]]:
        """Groups of expressions, of which at least one bounds the atom from below (1) or above."""
        yield from ((bound,) for bound in self._bounds.get((atom, sign), ()))
        if isinstance(atom, Op):
            name, operands = atom.name, atom.operands
            if name == ("max" if sign > 0 else "min"):
                yield from ((operand,) for operand in operands)
            elif name in ("min", "max", "select"):
                yield operands[-2:]
            elif name == "remainder" and sign < 0:
                yield (minus(operands[1], 1),)
            elif name == "mod" and self.proves_simply(minus(operands[1], 1)):
                yield (ZERO if sign > 0 else minus(operands[1], 1),)
            elif name == "quotient" and sign < 0:
                yield (operands[0],)
            elif name == "mul" and self.intervals.is_safe(atom):
                yield from self._bounds_on_product(operands[0], operands[1], sign)
        yield (integer(self.intervals.of(atom)[sign < 0]),)

    def _bounds_on_product(
        self, earlier: Expr, later: Expr, sign: int
    ) -> Iterator[tuple[Expr, ...]]:
        terms, offset = linear_terms(later)
        if terms and self.proves_simply(earlier):
            (atom, factor), rest = terms[-1], linear(terms[:-1], offset)
            for bound in self._bounds.get((atom, sign if factor > 0 else -sign), ()):
                bound_terms, number = linear_terms(plus(rest, times(bound, factor)))
                products = [(times(earlier, part), f) for part, f in bound_terms]
                if all(self.intervals.is_safe(part) for part, _ in products):
                    yield (linear([*products, (earlier, number)]),)

    def proves_simply(self, form: Expr) -> bool:
        terms, offset = linear_terms(form)
        return self._prove(dict(terms), offset, 2, None) is not None
