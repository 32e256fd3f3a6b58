"""Source ranges: where a function's loops and statements lie, and how they nest."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, TypeAlias

from autopar.analysis.source.functions import FunctionSource
from autopar.analysis.source.scopes import Comprehension, Loop, NestedFunction, walk_scope

if TYPE_CHECKING:
    from autopar.analysis.ir import Span

Kind: TypeAlias = Literal["loop", "comprehension", "expression"]
Position: TypeAlias = tuple[int, int]


@dataclass(frozen=True)
class SourceRange:
    """The extent of one statement or expression in a file.

    Ranges compare by position, since a nested function has two trees: its own, and a part of the
    one around it.
    """

    file: str
    start: Position
    end: Position
    kind: Kind
    source: FunctionSource = field(compare=False, repr=False)
    node: ast.stmt | ast.expr = field(compare=False, repr=False)

    @classmethod
    def of(cls, source: FunctionSource, node: ast.stmt | ast.expr) -> SourceRange:
        kind: Kind = "expression"
        if isinstance(node, Loop | Comprehension):
            kind = "loop" if isinstance(node, Loop) else "comprehension"
        return cls(source.filename, _start(node), _end(node), kind, source, node)

    @property
    def line(self) -> int:
        return self.start[0]

    @property
    def last_line(self) -> int:
        return self.end[0]

    @property
    def text(self) -> str:
        """Its first line as the user wrote it, private names unmangled."""
        line = self.source.lines[self.line - 1].encode()  # columns count bytes
        if self.line == self.last_line:
            return line[self.start[1] : self.end[1]].decode()
        rest = "" if hasattr(self.node, "body") else " ..."
        return line[self.start[1] :].decode().rstrip() + rest

    def holds(self, other: SourceRange) -> bool:
        return self.file == other.file and self.start <= other.start and other.end <= self.end

    def repeats(self, other: SourceRange) -> bool:
        """Whether `other` is inside this loop. The `else` of a loop runs once, so it is not."""
        orelse = self.node.orelse if isinstance(self.node, Loop) else []
        in_else = bool(orelse) and other.start >= _start(orelse[0])
        return self != other and self.holds(other) and not in_else


def place_of(span: Span) -> SourceRange:
    return SourceRange.of(span.source, span.node)


def whole(source: FunctionSource) -> SourceRange:
    return SourceRange.of(source, source.node)


@functools.lru_cache(maxsize=256)
def loops_in(source: FunctionSource) -> tuple[SourceRange, ...]:
    """Every loop and comprehension, those of nested functions too, outer before inner."""
    nodes = (node for node in ast.walk(source.node) if isinstance(node, Loop | Comprehension))
    return tuple(sorted((SourceRange.of(source, node) for node in nodes), key=reading_order))


def reading_order(place: SourceRange) -> tuple[str, Position, Position]:
    return place.file, place.start, (-place.end[0], -place.end[1])


def loops_around(place: SourceRange, caller: Span | None = None) -> list[SourceRange]:
    """The loops around a place and around the calls that led to it, outermost first."""
    outer = loops_around(place_of(caller), caller.caller) if caller else []
    own = [loop for loop in loops_in(place.source) if loop.repeats(place)]
    return list(dict.fromkeys([*outer, *own]))


def statement_around(place: SourceRange) -> SourceRange:
    """The simple statement that holds a place, or else the header of a compound one."""
    holders = (
        node
        for node in ast.walk(place.source.node)
        if isinstance(node, ast.stmt) and _start(node) <= place.start and place.end <= _end(node)
    )
    statement = max(holders, key=lambda node: (_start(node), node is not place.source.node))
    if isinstance(statement, NestedFunction):
        return place
    return header_of(SourceRange.of(place.source, statement))


def header_of(statement: SourceRange) -> SourceRange:
    """What a statement evaluates itself, without the statements under it."""
    match statement.node:
        case ast.For(iter=header) | ast.While(test=header) | ast.If(test=header):
            return SourceRange.of(statement.source, header)
        case ast.With([ast.withitem(header), *_]) | ast.Match(header):
            return SourceRange.of(statement.source, header)
    return statement


def own_loops(statement: SourceRange) -> Iterator[SourceRange]:
    """The statement if it is a loop, and the comprehensions that it evaluates itself."""
    if statement.kind == "loop":
        yield statement
    if not isinstance(statement.node, NestedFunction):
        header = header_of(statement)
        yield from (loop for loop in loops_in(statement.source) if header.holds(loop))


def last_write_and_first_read(
    loop: SourceRange, names: Collection[str]
) -> tuple[SourceRange, SourceRange] | None:
    """The last statement in a loop that assigns one of the names, and the first that reads one."""
    mentions = [n for n in walk_scope([loop.node]) if isinstance(n, ast.Name) and n.id in names]
    writes = [node for node in mentions if isinstance(node.ctx, ast.Store)]
    reads = [node for node in mentions if isinstance(node.ctx, ast.Load)]
    if not (writes and reads):
        return None
    last, first = max(writes, key=_start), min(reads, key=_start)
    return (
        statement_around(SourceRange.of(loop.source, last)),
        statement_around(SourceRange.of(loop.source, first)),
    )


def _start(node: ast.stmt | ast.expr) -> Position:
    return node.lineno, node.col_offset


def _end(node: ast.stmt | ast.expr) -> Position:
    return node.end_lineno or node.lineno, node.end_col_offset or 0
