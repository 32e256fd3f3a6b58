"""Alias analysis: which memory each array or list can lie in, and so which can overlap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import combinations
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.must_not_alias import MustNotAlias
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import ONE, integer
from autopar.analysis.ir.traversal import bodies, summary, targets
from autopar.analysis.ir.types import ScalarType

# The inputs and the allocating statements, each named by its owner variable. A constant stands
# for the null pointer of a value that is None.
Origins = frozenset[Expr]
# The origin of a pointer that cannot be traced, such as one loaded from memory. It always comes
# with every other origin, so it overlaps everything and is never private, dead or unshared.
UNKNOWN = Var("unknown", ScalarType.POINTER, "input")
# What a recursive call accesses. It may overlap anything, yet it alone has no origins: the
# function's own statements, which are around the call, name all the memory.
ANYWHERE = Var("anywhere", ScalarType.POINTER, "input")
_POINTER = ScalarType.POINTER
_READS = (ir.Load, ir.ListField)
_NOTHING: Origins = frozenset()
_UNTRACED: Origins = frozenset({UNKNOWN})


_Definition = tuple[ir.Stmt, tuple[Var, ...]]


def _pointer_definitions(body: Iterable[ir.Stmt]) -> list[_Definition]:
    """Each statement that gives values to pointers, with those, in the order of `walk`."""
    found: list[_Definition] = []
    for statement in body:
        if type(statement) is not ir.Assign or statement.target.kind is _POINTER:
            found += _pointers_defined_in(statement)
    return found


@summary
def _pointers_defined_in(statement: ir.Stmt) -> tuple[_Definition, ...]:
    own = tuple(target for target in targets(statement) if target.kind is _POINTER)
    inner = (each for body in bodies(statement) for each in _pointer_definitions(body))
    return ((statement, own), *inner) if own else tuple(inner)


class Aliasing:
    def __init__(self, program: ir.Program) -> None:
        self._origins: dict[Expr, Origins] = {}
        self._position: dict[Expr, int] = {}
        self._allocated: set[Expr] = set()
        self.inputs = [given for given in program.inputs if isinstance(given, ir.ArrayInput)]
        for given in self.inputs:
            self._origins[given.array.owner] = frozenset({given.array.owner})
            self._origins[given.array.data] = _NOTHING
        self._overlaps = {given.array.owner: given.overlaps for given in self.inputs}
        copies = []
        for position, (statement, defined) in enumerate(_pointer_definitions(program.body)):
            self._position.update(dict.fromkeys(defined, position))
            if isinstance(statement, ir.Allocate):
                self._origins[statement.owner] = frozenset({statement.owner})
                self._origins[statement.data] = _NOTHING
                self._allocated.add(statement.owner)
                continue
            for target in defined:
                self._origins.setdefault(target, _NOTHING)
                if isinstance(statement, ir.Assign):
                    copies.append(statement)
                elif not isinstance(statement, ir.Call):  # whose results the function assigns
                    self._origins[target] = _UNTRACED
        changed = True
        while changed:
            changed = False
            for copy in copies:
                found = self._traced(copy.value)
                if not found <= self._origins[copy.target]:
                    self._origins[copy.target] |= found
                    changed = True
        self._body = program.body
        self._known_origins: dict[Expr, Origins] = {}
        self._known_overlaps: dict[tuple[Expr, Expr], bool] = {}
        self._owners = {v for v, found in self._origins.items() if found and UNKNOWN not in found}

    @cached_property
    def _apart(self) -> MustNotAlias:
        owners = [given.array.owner for given in self.inputs]
        shared = (p for p in combinations(owners, 2) if self._may_ever_overlap(*p))
        return MustNotAlias(self._body, self._owners, owners, shared)

    def origins(self, owner: Expr) -> Origins:
        """Its sources, and the inputs that overlap those."""
        if (found := self._known_origins.get(owner)) is None:
            sources = self.sources(owner)
            found = sources.union(*(self._overlaps.get(source, ()) for source in sources))
            self._known_origins[owner] = found
        return found

    def sources(self, owner: Expr) -> Origins:
        """What the owner can be."""
        if owner is ANYWHERE:
            return _NOTHING
        return self._completed(self._traced(owner) or _UNTRACED)

    def held_by(self, pointer: Expr) -> Origins:
        """The sources of any pointer: none if it is no owner, but the address of some items."""
        if isinstance(pointer, Var) and pointer not in self._origins:
            return _NOTHING  # a pass has made it since, and passes note their owners
        return self._completed(self._traced(pointer))

    def reached_by(self, pointer: Expr) -> Origins:
        """The origins of any pointer."""
        return self.origins(pointer) if self.held_by(pointer) else _NOTHING

    def _traced(self, pointer: Expr) -> Origins:
        if (known := self._origins.get(pointer)) is not None:
            return known
        match pointer:
            case ir.Op("select", _, (_, first, second)):
                return self._traced(first) | self._traced(second)
            case ir.Const():
                return frozenset({pointer})
            case ir.ListField() | ir.Op("offset"):
                return _NOTHING
        return _UNTRACED if pointer.kind is ScalarType.POINTER else _NOTHING

    def _completed(self, found: Origins) -> Origins:
        return found.union(self._overlaps, self._allocated) if UNKNOWN in found else found

    def is_unknown(self, owner: Expr) -> bool:
        """Whether it may overlap anything."""
        return owner is ANYWHERE or UNKNOWN in self.origins(owner)

    def adopt(self, variable: Var, value: Expr) -> None:
        """Takes note of a variable that a pass has made since."""
        found = self._traced(value)
        if self._origins.get(variable) != found:
            self._origins[variable] = found
            self._forget_answers()

    def note_allocation(self, owner: Var) -> None:
        """Takes note of memory that a plan has added since."""
        self._origins[owner], self._position[owner] = frozenset({owner}), -1
        self._allocated.add(owner)
        self._forget_answers()

    def _forget_answers(self) -> None:
        self._known_origins.clear()
        self._known_overlaps.clear()

    def may_be_null(self, owner: Expr) -> bool:
        return any(isinstance(o, ir.Const) or o is UNKNOWN for o in self.sources(owner))

    def is_allocated(self, origin: Expr) -> bool:
        return origin in self._allocated

    def is_shared(self, owner: Expr) -> bool:
        """Whether other threads may be using it, so that no element may be stored in vain."""
        return not all(o in self._allocated or isinstance(o, ir.Const) for o in self.sources(owner))

    def may_overlap(self, first: Expr, second: Expr) -> bool:
        """Whether they can share memory, with the values that they have at the same time."""
        if first is second:
            return True
        if (found := self._known_overlaps.get((first, second))) is None:
            found = self._may_ever_overlap(first, second)
            found = found and not self._apart.are_apart(first, second)
            self._known_overlaps[first, second] = found
        return found

    def _may_ever_overlap(self, first: Expr, second: Expr) -> bool:
        one, other = self.origins(first), self.origins(second)
        if first == second or ANYWHERE in (first, second) or UNKNOWN in one or UNKNOWN in other:
            return True
        if one.isdisjoint(other) or self._is_newer(first, second) or self._is_newer(second, first):
            return False
        return any(not isinstance(o, ir.Const) for o in one & other)

    def _is_newer(self, allocation: Expr, other: Expr) -> bool:
        """Memory made after a variable got its value cannot be what that variable points to."""
        if allocation not in self._allocated or other not in self._position:
            return False
        return self._position[other] < self._position[allocation]


@dataclass(frozen=True)
class MemoryAccess:
    """A statement's use of memory. `array` is None for a list's length, or an opaque write."""

    statement: ir.Stmt
    owner: Expr
    array: ir.Array | None
    indices: tuple[Expr, ...]
    writes: bool


def memory_accesses_of(statement: ir.Stmt) -> Iterator[MemoryAccess]:
    match statement:
        case ir.Store(array, indices):
            yield MemoryAccess(statement, array.owner, array, indices, True)
        case ir.Assign(_, ir.Load(array, indices)):
            yield MemoryAccess(statement, array.owner, array, indices, False)
        case ir.Assign(_, ir.ListField(owner)):
            yield MemoryAccess(statement, owner, None, (), False)
        case ir.Append(owner) | ir.Resize(owner) | ir.RngOp(owner=owner):
            yield MemoryAccess(statement, owner, None, (), True)
        case ir.ExternalCall():
            for array in (each for each in statement.inputs if isinstance(each, ir.Array)):
                indices = (statement.cursor,) * (len(array.shape) + 1)
                yield MemoryAccess(statement, array.owner, _as_bytes(array), indices, False)
            yield from (MemoryAccess(statement, a.owner, None, (), True) for a in statement.outputs)
        case ir.Call():
            yield MemoryAccess(statement, ANYWHERE, None, (), statement.writes)
        case ir.RegionExit(arrays=escapes):
            yield from (MemoryAccess(statement, e.array.owner, e.array, (), False) for e in escapes)
        case ir.Assign() | ir.Allocate() | ir.Check() | ir.Exit():
            pass
        case ir.If() | ir.For() | ir.While() | ir.Block():
            pass
        case _:
            assert_never(statement)


def _as_bytes(array: ir.Array) -> ir.Array:
    """No load or store uses this form, so no pass takes the access for one that it can redirect."""
    shape, strides = (*array.shape, integer(array.kind.size)), (*array.strides, ONE)
    return ir.Array(array.name, ScalarType.U8, array.owner, array.data, shape, strides)


def memory_accesses(body: Iterable[ir.Stmt]) -> list[MemoryAccess]:
    found: list[MemoryAccess] = []
    for statement in body:
        if type(statement) is not ir.Assign or isinstance(statement.value, _READS):
            found += _all_accesses(statement)
    return found


@summary
def _all_accesses(statement: ir.Stmt) -> tuple[MemoryAccess, ...]:
    inner = (access for body in bodies(statement) for access in memory_accesses(body))
    return (*memory_accesses_of(statement), *inner)
