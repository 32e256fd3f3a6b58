"""Capture analysis: a kernel's arguments, the buffers behind them, and its conditions."""

from __future__ import annotations

from collections.abc import Iterator

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import Aliasing, MemoryAccess, memory_accesses
from autopar.analysis.ir import Body, Expr, Var
from autopar.analysis.ir.algebra import ZERO, cast, integer, linear_terms, op, subexpressions, times
from autopar.analysis.ir.traversal import assigned, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cuda.expressions import StaysOnHost, identifier, word_count


class Captures:
    """Grows as the kernel is written. `indices` are those of the loops around `body`."""

    def __init__(self, body: Body, indices: set[Var], aliasing: Aliasing) -> None:
        self._aliasing = aliasing
        self.varying = assigned(body) | indices
        self.names: dict[Expr, str] = {}  # by what the host evaluates
        self.conditions: dict[Expr, None] = {}  # that must hold for a launch
        self.owners: dict[Expr, bool] = {}  # with whether the kernel writes to it
        self._owner_of: dict[Expr, Expr] = {}  # for each pointer that the host gives
        self._values: dict[Var, list[Expr]] = {}
        self._local: set[Expr] = set()
        for s in walk(body):
            if isinstance(s, ir.Assign) and s.target.kind is ScalarType.POINTER:
                self._values.setdefault(s.target, []).append(s.value)
            elif isinstance(s, ir.Allocate):
                self._local |= {s.owner, s.data}
        for access in memory_accesses(body):
            self._note(access)

    def is_invariant(self, expr: Expr) -> bool:
        return self.varying.isdisjoint(expr.variables)

    def is_local(self, owner: Expr) -> bool:
        sources = self._aliasing.sources(owner)
        return bool(sources) and sources <= self._local

    def _note(self, access: MemoryAccess) -> None:
        owner = access.owner
        if self.is_local(owner) or isinstance(access.statement, ir.RngOp):
            return
        if not self.is_invariant(owner) or self._aliasing.is_unknown(owner):
            raise StaysOnHost("which array it uses depends on the iteration")
        if access.array is None:
            if access.writes or self._aliasing.may_be_null(owner):
                raise StaysOnHost("it changes the length of a list that other iterations use")
            return
        self.owners[owner] = self.owners.get(owner, False) or access.writes
        for part in self._parts(access.array.data, set()):
            if part.kind is ScalarType.POINTER and self._owner_of.setdefault(part, owner) != owner:
                self.conditions[op("eq", self._owner_of[part], owner)] = None

    def _parts(self, pointer: Expr, seen: set[Expr]) -> Iterator[Expr]:
        """The host's pointers that it may start from, and the offsets that may be added."""
        match pointer:
            case ir.Op("offset", _, (base, distance)):
                yield distance
                yield from self._parts(base, seen)
            case ir.Op("select", _, (_, *arms)):
                for arm in arms:
                    yield from self._parts(arm, seen)
            case Var() if pointer in self._values:
                for value in () if pointer in seen else self._values[pointer]:
                    yield from self._parts(value, seen | {pointer})
            case ir.ListField(owner) if not self.is_local(owner):
                yield pointer
            case Var() if pointer not in self._local:
                yield pointer
            case ir.Load():
                raise StaysOnHost("it follows an address that it reads from memory")

    def is_aligned(self, array: ir.Array) -> bool:
        """Whether it is, given the conditions that this adds."""
        size, needed = array.kind.part.size, []
        for part in (*self._parts(array.data, set()), *array.strides) if size > 1 else ():
            terms, constant = ((), 0) if part.kind is ScalarType.POINTER else linear_terms(part)
            doubtful = [times(atom, factor) for atom, factor in terms if factor % size]
            if constant % size or not all(map(self.is_invariant, doubtful)):
                return False
            needed += [cast(part, ScalarType.I64)] if part.kind is ScalarType.POINTER else doubtful
        for number in needed:
            self.conditions[op("eq", op("and", number, integer(size - 1)), ZERO)] = None
        return True

    def is_for_the_host(self, expr: Expr) -> bool:
        """Comparisons of addresses are, since the device is given no owners."""
        return (
            expr.kind is ScalarType.BOOL
            and self.is_invariant(expr)
            and any(part.kind is ScalarType.POINTER for part in subexpressions(expr))
        )

    def name(self, expr: Expr, stem: str = "given") -> str:
        if expr not in self.names:
            if expr.kind is ScalarType.POINTER and expr not in self._owner_of:
                raise StaysOnHost("it passes arrays around, or asks which array it has")
            stem = identifier(expr.name) if isinstance(expr, Var) else stem
            self.names[expr] = f"{stem}_a{len(self.names)}"
        return self.names[expr]

    def is_read_only(self, pointer: Expr) -> bool:
        mine = self._owner_of[pointer]
        return not any(w and self._aliasing.may_overlap(o, mine) for o, w in self.owners.items())

    @property
    def pointers(self) -> list[tuple[int, int]]:
        """The position of each pointer among the arguments' words, and that of its owner."""
        found, position, owners = [], 0, list(self.owners)
        for expr in self.names:
            if expr.kind is ScalarType.POINTER:
                found.append((position, owners.index(self._owner_of[expr])))
            position += word_count(expr.kind)
        return found
