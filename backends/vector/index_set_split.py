"""Index-set splitting: the part of a loop's range in which its border cases do not arise.

There no index wraps, is clamped or is out of bounds, so the body needs no test for that.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, memory_accesses
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.facts import inequalities
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.ir import Assign, Body, Const, Expr, Op, Stmt
from autopar.analysis.ir.algebra import (
    FALSE,
    TRUE,
    all_of,
    between,
    conjuncts,
    linear,
    linear_terms,
    map_children,
    minus,
    negate,
    op,
    plus,
    substitute,
    times,
)
from autopar.analysis.ir.traversal import assigned, falls_through, map_expressions, rewrite, walk
from autopar.analysis.ir.types import ScalarType

_MOST_HOLES = 4
_NEAR = 1 << 20  # a form that cannot start above this is no test against a length
_MODEST = 1 << 52
_LARGEST_FACTOR = 1 << 6
_MOST_TERMS = 8


class Interior:
    def __init__(self, loop: ir.For, intervals: Intervals) -> None:
        self._loop, self._intervals = loop, intervals
        self._varying = assigned(loop.body) | {loop.index}
        # Linear forms that are at least zero in the interior: the least constant for their terms.
        self._forms: dict[tuple[tuple[Expr, int], ...], int] = {}
        self._known: dict[Expr, Expr] = {}
        self.holes: list[Expr] = []  # single iterations that lie outside it
        self.has_borders = False  # some iterations are likely to lie outside it
        self.is_doubtful = False  # and perhaps many

    def take_note_of(self, body: Body) -> None:
        """Another version of the loop's body, which may have variables of its own."""
        self._varying |= assigned(body)

    def limits(self) -> tuple[Expr, Expr, Expr]:
        """The condition for there being an interior, its first iteration, and its end."""
        conditions, firsts, ends = [], [self._loop.start], [self._loop.stop]
        for terms, offset in self._forms.items():
            factor = dict(terms).get(self._loop.index, 0)
            fixed = [term for term in terms if term[0] is not self._loop.index]
            rest = linear(fixed, offset)
            if not self._intervals.is_safe(rest):
                conditions += [between(-_MODEST, atom, _MODEST) for atom, _ in fixed]
            if factor > 0:
                firsts.append(times(op("floordiv", rest, factor), -1))
            elif factor < 0:
                ends.append(plus(op("floordiv", rest, -factor), 1))
            else:
                conditions.append(op("le", 0, rest))
        first = reduce(lambda x, y: op("max", x, y), firsts)
        return all_of(conditions), first, reduce(lambda x, y: op("min", x, y), ends)

    def slope(self, form: Expr) -> int | None:
        """How much an index rises with each iteration, if that is a constant."""
        terms, offset = linear_terms(form)
        is_tame = len(terms) <= _MOST_TERMS and abs(offset) <= _MODEST
        is_tame = is_tame and all(abs(factor) <= _LARGEST_FACTOR for _, factor in terms)
        others = [atom for atom, _ in terms if atom is not self._loop.index]
        if (
            form.kind is not ScalarType.I64
            or not is_tame
            or any(a.variables & self._varying for a in others)
        ):
            return None
        return dict(terms).get(self._loop.index, 0)

    def assume(self, condition: Expr) -> bool:
        """Narrows the interior to where a comparison holds, if it is linear."""
        forms = inequalities(condition)
        if not forms or any(self.slope(form) is None for form in forms):
            return False
        for form in forms:
            terms, offset = linear_terms(form)
            if terms or offset < 0:
                self._forms[terms] = min(offset, self._forms.get(terms, offset))
            at_start = substitute(form, {self._loop.index: self._loop.start})
            least, most = self._intervals.of(at_start)
            self.has_borders |= least < 0 and most < _NEAR
        return True

    def resolved(self, body: Body) -> Body:
        """The body as it is in the interior, which this narrows to suit."""
        self.take_note_of(body)
        for access in memory_accesses(body):
            for index in access.indices:
                self._settle_index(index)
        for statement in walk(body):
            if isinstance(statement, ir.Check):
                for part in conjuncts(self._substituted(statement.condition)):
                    if self.assume(part):
                        self._known[part] = TRUE
            elif isinstance(statement, ir.If):
                self._settle_branch(statement)
        return rewrite(body, lambda s: (map_expressions(s, self._substituted),))

    def _substituted(self, expr: Expr) -> Expr:
        expr = map_children(expr, self._substituted)
        return self._known.get(expr, expr)

    def _settle_index(self, index: Expr) -> Expr:
        expr = map_children(index, self._settle_index)
        if (
            expr in self._known
            or not isinstance(expr, Op)
            or self._loop.index not in expr.variables
        ):
            return self._known.get(expr, expr)
        first, second = expr.operands[0], expr.operands[-1]
        if expr.name in ("min", "max") and self._preference(second) > self._preference(first):
            first, second = second, first
        conditions = (
            {
                "wrap": op("le", 0, first),
                "min": op("le", first, second),
                "max": op("le", second, first),
                **dict.fromkeys(("mod", "remainder"), op("within", first, second)),
            }
            if expr.name in ("wrap", "min", "max", "mod", "remainder")
            and expr.kind is ScalarType.I64
            else {}
        )
        is_cycle = expr.name in ("mod", "remainder") and isinstance(second, Const)
        if conditions and not is_cycle and self.assume(conditions[expr.name]):
            self._known[expr] = first
            self.has_borders |= expr.name != "wrap"
            self.is_doubtful |= (
                expr.name in ("mod", "remainder") and minus(first, self._loop.index).size > 1
            )
        return self._known.get(expr, expr)

    def _preference(self, form: Expr) -> tuple[bool, int]:
        slope = self.slope(form) or 0
        return bool(slope), slope

    def _settle_branch(self, branch: ir.If) -> None:
        """Takes the arm with more work to be the usual one, unless that leaves the loop."""
        weights = [
            sum(map(cost_of, walk(arm))) if falls_through(arm) else -1
            for arm in (branch.then, branch.otherwise)
        ]
        condition = self._substituted(branch.condition)
        for part in conjuncts(condition if weights[0] >= weights[1] else negate(condition)):
            is_unequal = isinstance(part, Op) and part.name == "ne"
            is_equal = isinstance(part, Op) and part.name == "eq"
            is_option = all(variable.role == "input" for variable in part.variables)
            if (
                is_equal
                or is_option
                or not (self._avoid(part) if is_unequal else self.assume(part))
            ):
                continue
            self._known[part], self._known[negate(part)] = TRUE, FALSE
            self.has_borders, self.is_doubtful = True, self.is_doubtful or not is_unequal

    def _avoid(self, unequal: Expr) -> bool:
        assert isinstance(unequal, Op)
        if unequal.operands[0].kind is not ScalarType.I64:
            return False
        gap = minus(*unequal.operands)
        slope = self.slope(gap)
        if slope not in (1, -1) or len(self.holes) == _MOST_HOLES:
            return False
        self.holes.append(minus(self._loop.index, times(gap, slope)))
        return True

    def bounds_hold(self, array: ir.Array, indices: tuple[Expr, ...]) -> bool:
        """Narrows the interior to where an element is in bounds, if its indices are linear."""
        bounds = [
            op("within", index, length) for index, length in zip(indices, array.shape, strict=True)
        ]
        forms = [form for bound in bounds for form in inequalities(bound)]
        if (
            any(p.variables & self._varying for p in array.parts)
            or FALSE in bounds
            or None in map(self.slope, forms)
        ):
            return False
        return all(bound == TRUE or self.assume(bound) for bound in bounds)

    def with_loads_hoisted(self, body: Body, aliasing: Aliasing) -> Body:
        """Reads before a branch what only one arm needs, since a masked read is slow."""
        self.take_note_of(body)

        def hoisted(branch: Stmt) -> Iterator[Stmt]:
            if not isinstance(branch, ir.If):
                yield branch
                return
            arms = []
            for arm in (branch.then, branch.otherwise):
                kept: list[Stmt] = []
                for s in arm:
                    if isinstance(s, Assign) and isinstance(load := s.value, ir.Load):
                        written = (t.owner for t in memory_accesses(kept) if t.writes)
                        is_stale = any(
                            aliasing.may_overlap(owner, load.array.owner) for owner in written
                        )
                        if not is_stale and self.bounds_hold(load.array, load.indices):
                            self.has_borders = True
                            yield s
                            continue
                    kept.append(s)
                arms.append(tuple(kept))
            yield replace(branch, then=arms[0], otherwise=arms[1])

        return rewrite(body, hoisted)
