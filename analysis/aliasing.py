"""Which memory each array or list can lie in, and so which of them can overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from autopar.analysis import ir
from autopar.analysis.ir import Expr, Var
from autopar.analysis.kinds import Kind
from autopar.analysis.pairings import Pairs, always_apart
from autopar.analysis.traversal import targets, walk

# The inputs and the allocating statements, each named by its owner variable. A constant stands
# for the null pointer of a value that is None.
Origins = frozenset[Expr]
# What a recursive call touches. Having no origins, it may overlap anything.
ANYWHERE = Var("anywhere", Kind.POINTER, "input")


class Aliasing:
    def __init__(self, program: ir.Program) -> None:
        self._origins: dict[Expr, Origins] = {}
        self._position: dict[Expr, int] = {}
        self._allocated: set[Expr] = set()
        self.inputs = [given for given in program.inputs if isinstance(given, ir.ArrayInput)]
        for given in self.inputs:
            self._origins[given.array.owner] = frozenset({given.array.owner})
        self._overlaps = {given.array.owner: given.overlaps for given in self.inputs}
        copies = []
        for position, statement in enumerate(walk(program.body)):
            self._position.update(dict.fromkeys(targets(statement), position))
            if isinstance(statement, ir.Allocate):
                self._origins[statement.owner] = frozenset({statement.owner})
                self._allocated.add(statement.owner)
            elif isinstance(statement, ir.Assign) and statement.target.kind is Kind.POINTER:
                self._origins.setdefault(statement.target, frozenset())
                copies.append(statement)
        changed = True
        while changed:
            changed = False
            for copy in copies:
                found = self.sources(copy.value)
                if not found <= self._origins[copy.target]:
                    self._origins[copy.target] |= found
                    changed = True
        self._body = program.body
        self._owners = {variable for variable, origins in self._origins.items() if origins}

    @cached_property
    def _apart(self) -> Pairs:
        owners = [given.array.owner for given in self.inputs]
        shared = (frozenset(p) for p in combinations(owners, 2) if self._may_ever_overlap(*p))
        return always_apart(self._body, self._owners, owners, frozenset(shared))

    def origins(self, owner: Expr) -> Origins:
        """Its sources, and the inputs that overlap those."""
        sources = self.sources(owner)
        return sources.union(*(self._overlaps.get(source, ()) for source in sources))

    def sources(self, owner: Expr) -> Origins:
        """What the owner can be."""
        if isinstance(owner, ir.Op) and owner.name == "select":
            return self.sources(owner.operands[1]) | self.sources(owner.operands[2])
        if isinstance(owner, ir.Const):
            return frozenset({owner})
        return self._origins.get(owner, frozenset())

    def adopt(self, variable: Var, value: Expr) -> None:
        """Takes note of a variable that a pass has made since."""
        self._origins[variable] = self.sources(value)

    def note_allocation(self, owner: Var) -> None:
        """Takes note of memory that a plan has added since."""
        self._origins[owner], self._position[owner] = frozenset({owner}), -1
        self._allocated.add(owner)

    def may_be_null(self, owner: Expr) -> bool:
        return any(isinstance(origin, ir.Const) for origin in self.origins(owner))

    def is_allocated(self, origin: Expr) -> bool:
        return origin in self._allocated

    def may_overlap(self, first: Expr, second: Expr) -> bool:
        """Whether they can share memory, with the values that they have at the same time."""
        if not self._may_ever_overlap(first, second):
            return False
        return first == second or frozenset((first, second)) not in self._apart

    def _may_ever_overlap(self, first: Expr, second: Expr) -> bool:
        if first == second or not (self.origins(first) and self.origins(second)):
            return True
        if self._is_newer(first, second) or self._is_newer(second, first):
            return False
        return any(not isinstance(o, ir.Const) for o in self.origins(first) & self.origins(second))

    def _is_newer(self, allocation: Expr, other: Expr) -> bool:
        """Memory made after a variable got its value cannot be what that variable points to."""
        if allocation not in self._allocated or other not in self._position:
            return False
        return self._position[other] < self._position[allocation]


@dataclass(frozen=True)
class Touch:
    """A statement's use of memory. `array` is None for a use of a list's length, or a draw."""

    statement: ir.Stmt
    owner: Expr
    array: ir.Array | None
    indices: tuple[Expr, ...]
    writes: bool


def touches_of(statement: ir.Stmt) -> Iterator[Touch]:
    match statement:
        case ir.Store(array, indices):
            yield Touch(statement, array.owner, array, indices, True)
        case ir.Assign(_, ir.Load(array, indices)):
            yield Touch(statement, array.owner, array, indices, False)
        case ir.Assign(_, ir.Peek(owner)):
            yield Touch(statement, owner, None, (), False)
        case ir.Append(owner) | ir.Resize(owner) | ir.Draw(owner=owner):
            yield Touch(statement, owner, None, (), True)
        case ir.Call():
            yield Touch(statement, ANYWHERE, None, (), statement.writes)
        case ir.Finish(arrays=escapes):
            yield from (Touch(statement, e.array.owner, e.array, (), False) for e in escapes)


def touches(body: Iterable[ir.Stmt]) -> list[Touch]:
    return [touch for statement in walk(body) for touch in touches_of(statement)]
