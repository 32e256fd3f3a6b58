"""Race instrumentation: one serial run reports some loops' accesses to shadow memory."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import field, replace
from enum import Enum, auto

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.dataflow.alias import (
    Aliasing,
    MemoryAccess,
    memory_accesses,
    memory_accesses_of,
)
from autopar.analysis.ir import Assign, Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import ZERO, byte_offset, cast, integer, minus, op, plus
from autopar.analysis.ir.traversal import assigned, bodies, map_bodies
from autopar.analysis.ir.types import ScalarType
from autopar.backends.schedule.builder import IrBuilder

_WORD = 8
# Nothing lies this low in memory, so variables can have their shadows here.
_FIRST_VARIABLE = _WORD


@dataclass(frozen=True)
class Mention(ir.Annotation):
    """The plan of an empty block, which stands where one of the user's variables is used."""

    variable: int  # its number
    name: str
    writes: bool
    is_reducing: bool = False  # it writes the next value of a reduction


@dataclass(frozen=True)
class Counting(ir.Annotation):
    """The plan of a block before a loop. It assigns the start and the step of the user's index."""


class LocationKind(Enum):
    ELEMENT = auto()
    VARIABLE = auto()
    LENGTH = auto()  # of a list
    GENERATOR = auto()


@dataclass(frozen=True, eq=False)
class AccessSite:
    """One access in the code."""

    statement: Stmt
    subject: LocationKind
    name: str
    writes: bool
    loop: ir.For | None  # None for a read of a variable after the loop
    access: MemoryAccess | None = None
    is_reducing: bool = False


@dataclass
class Watched:
    """The program takes the address of a `Shadow` as its last input."""

    program: ir.Program
    aliasing: Aliasing
    sites: list[AccessSite] = field(default_factory=list)
    loops: list[ir.For] = field(default_factory=list)


def without_markers(s: Stmt) -> Body:
    """For `rewrite`."""
    return () if isinstance(s, ir.Block) and isinstance(s.plan, Mention | Counting) else (s,)


def depth_of(body: Body, spans: Collection[int]) -> int:
    """How deeply the loops at these spans nest."""
    return max(
        (
            (isinstance(s, ir.For) and _is_among(s, spans)) + depth_of(inner, spans)
            for s in body
            for inner in bodies(s)
        ),
        default=0,
    )


def _is_among(loop: ir.For, spans: Collection[int]) -> bool:
    return loop.span.number in spans


def watch(program: ir.Program, spans: Collection[int], depth: int) -> Watched:
    """Watches those of the loops at the spans that have `depth` others around them."""
    watcher = _Instrumenter(program, spans)
    body = watcher.outside(program.body, depth)
    inputs = (*program.inputs, ir.ScalarInput(watcher.context, int))
    watched = replace(program, inputs=inputs, body=body)
    return Watched(watched, watcher.aliasing, watcher.sites, watcher.loops)


def _place_of(mention: Mention) -> Expr:
    return integer(_FIRST_VARIABLE + _WORD * mention.variable)


class _Instrumenter:
    def __init__(self, program: ir.Program, spans: Collection[int]) -> None:
        self.context, self.aliasing = Var("shadow", ScalarType.I64, "input"), Aliasing(program)
        self.sites: list[AccessSite] = []
        self.loops: list[ir.For] = []
        self._spans = spans
        self._shared: set[Stmt] = set()  # the accesses of the present loop that could race
        self._origins: set[Expr] = set()  # and their memory

    def _call(self, w: IrBuilder, helper: str, *arguments: Expr) -> Var:
        words = (cast(argument, ScalarType.I64) for argument in arguments)
        return w.call(f"shadow_{helper}", ScalarType.I64, self.context, *words)

    def _site(self, site: AccessSite) -> Expr:
        self.sites.append(site)
        return integer(len(self.sites) - 1)

    def outside(self, body: Body, depth: int) -> Body:
        return tuple(new for s in body for new in self._outside(s, depth))

    def _outside(self, s: Stmt, depth: int) -> Body:
        w = IrBuilder(s.span, self.aliasing, None)
        with w.collecting() as result:
            match s:
                case ir.For() if _is_among(s, self._spans) and depth == 0:
                    self._loop(w, s)
                case ir.Block(plan=Counting()):
                    numbers = (step.value for step in s.body if isinstance(step, Assign))
                    self._call(w, "count_from", *numbers)
                case ir.Block(plan=Mention(writes=True) as mention):
                    self._call(w, "forget", _place_of(mention), integer(_WORD))
                case ir.Block(plan=Mention(name=name) as mention):
                    site = self._site(AccessSite(s, LocationKind.VARIABLE, name, False, None))
                    self._call(w, "outlive", _place_of(mention), site)
                case _:
                    inner = depth - (isinstance(s, ir.For) and _is_among(s, self._spans))
                    w.emit(map_bodies(s, lambda body: self.outside(body, inner)))
        return tuple(result)

    def _loop(self, w: IrBuilder, loop: ir.For) -> None:
        aliasing, varying = self.aliasing, assigned(loop.body)
        every = [
            access
            for access in memory_accesses(loop.body)
            if not isinstance(access.statement, ir.Call | ir.RegionExit)
            if not (origins := aliasing.origins(access.owner)) or not origins <= varying
        ]
        written = {access.owner for access in every if access.writes}
        shared = [t for t in every if any(aliasing.may_overlap(t.owner, o) for o in written)]
        self._shared = {access.statement for access in shared}
        self._origins = {origin for t in shared for origin in aliasing.origins(t.owner)}
        self._call(w, "begin", integer(len(self.loops)), minus(loop.stop, loop.start))
        self.loops.append(loop)
        with w.collecting() as opening:
            self._call(w, "next")
        w.emit(replace(loop, body=(*opening, *self._inside(loop.body))))

    def _inside(self, body: Body) -> Body:
        result: list[Stmt] = []
        for s in body:
            w = IrBuilder(s.span, self.aliasing, None)
            with w.collecting() as statements:
                self._statement(w, s)
            result += statements
        return tuple(result)

    def _statement(self, w: IrBuilder, s: Stmt) -> None:
        match s:
            case ir.Block(plan=Mention(_, name, writes, is_reducing) as mention):
                site = AccessSite(
                    s, LocationKind.VARIABLE, name, writes, self.loops[-1], None, is_reducing
                )
                self._record_access(w, site, _place_of(mention), _WORD)
            case ir.Block(plan=Counting()):
                pass
            case ir.Allocate() if s.owner in self._origins:
                w.emit(s)
                self._call(w, "forget", s.owner, integer(_WORD))
                self._call(w, "forget", s.data, s.size)
            case ir.ExternalCall() if s in self._shared:
                for array in (each for each in s.inputs if isinstance(each, ir.Array)):
                    self._read_all(w, s, array)
                w.emit(s)
            case _ if s in self._shared:
                self._access(w, next(memory_accesses_of(s)))
                w.emit(s)
            case _:
                w.emit(map_bodies(s, self._inside))

    def _read_all(self, w: IrBuilder, s: Stmt, array: ir.Array, *indices: Expr) -> None:
        if len(indices) == len(array.shape):
            self._access(w, MemoryAccess(s, array.owner, array, indices, False))
            return
        with w.count(ZERO, array.shape[len(indices)]) as index:
            self._read_all(w, s, array, *indices, index)

    def _access(self, w: IrBuilder, access: MemoryAccess) -> None:
        s, array, loop = access.statement, access.array, self.loops[-1]
        if array:
            site = AccessSite(s, LocationKind.ELEMENT, array.name, access.writes, loop, access)
            address = plus(cast(array.data, ScalarType.I64), byte_offset(array, access.indices))
            fresh = self._record_access(w, site, address, array.kind.size)
            with w.when(op("ne", fresh, ZERO)):
                for axis, index in enumerate(access.indices):
                    self._call(w, "note", fresh, integer(axis), index)
            return
        subject = LocationKind.GENERATOR if isinstance(s, ir.RngOp) else LocationKind.LENGTH
        site = AccessSite(
            s, subject, getattr(access.owner, "name", "items"), access.writes, loop, access
        )
        self._record_access(w, site, s.state if isinstance(s, ir.RngOp) else access.owner, _WORD)

    def _record_access(self, w: IrBuilder, site: AccessSite, address: Expr, size: int) -> Var:
        return self._call(
            w, "access", address, integer(size), self._site(site), integer(site.writes)
        )
