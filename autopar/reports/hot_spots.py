"""Hot spots: the costly places that lie in no region, as autopar has no site there."""

from __future__ import annotations

import ast
import linecache
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from autopar.analysis.common.reasons import Code
from autopar.analysis.source.functions import FunctionSource, blank_def, plain_code, source_of
from autopar.jit.function import blank_function
from autopar.reports.activity import activity_of, is_importing, is_users, owner_of
from autopar.reports.outline import SourceRange, loops_in, statement_around
from autopar.reports.profiler import Frame, Sample
from autopar.reports.records import LoopRecord
from autopar.reports.static.reach import Body
from autopar.reports.static.uses_autopar import parse


class HotSpot(NamedTuple):
    body: Body
    place: SourceRange
    loop: LoopRecord
    samples: list[Sample]


def hot_spots(samples: Iterable[Sample]) -> Iterator[HotSpot]:
    """Groups samples by the user's loop that they are in, or else by the statement."""
    finder = _Finder()
    groups: dict[SourceRange, list[Sample]] = defaultdict(list)
    for sample in samples:
        if not is_importing(sample.stack) and (place := finder.place_for(sample)):
            groups[place].append(sample)
    for place, group in groups.items():
        name = place.source.code.co_qualname
        in_libraries = sum(s.seconds for s in group if activity_of(s.stack) == "libraries")
        if place.kind != "expression":
            where = "the top level of the module" if name == "<module>" else f"`{name}`"
            reason = Code.UNWATCHED(f"autopar was not at work in {where}")
        elif place in finder.drivers:
            reason = Code.CALLBACK(f"{finder.drivers[place]} has the loop, and calls your code")
        elif 2 * in_libraries > sum(sample.seconds for sample in group):
            reason = Code.LIBRARY("its time is spent inside a library")
        else:
            reason = Code.LIBRARY("it is in no loop, and CPython does it in one step")
        record = replace(LoopRecord.bare(place, 0, "python", reason), pattern="statement")
        yield HotSpot(finder.bodies[place.source], place, record, group)


class _Finder:
    def __init__(self) -> None:
        self.bodies: dict[FunctionSource, Body] = {}
        self.drivers: dict[SourceRange, str] = {}  # the calls into libraries that call back
        self._sources: dict[int, FunctionSource | None] = {}
        self._places: dict[int, SourceRange | None] = {}

    def place_for(self, sample: Sample) -> SourceRange | None:
        """The outermost loop of the innermost function that is in one."""
        frames = [(frame, self._place(frame)) for frame in sample.stack if is_users(frame)]
        places = [(frame, place) for frame, place in frames if place]
        for _, place in places:
            if loop := next((each for each in loops_in(place.source) if each.holds(place)), None):
                return loop
        stack = sample.stack
        for k in reversed(range(1, len(stack))):
            calls_back = owner_of(stack[k - 1]) == "libraries" and any(map(is_users, stack[:k]))
            if calls_back and is_users(stack[k]) and (call := self._place(stack[k])):
                statement = statement_around(call)
                self.drivers.setdefault(statement, self._callee(call))
                return statement
        return statement_around(places[0][1]) if places else None

    def _callee(self, call: SourceRange) -> str:
        if not isinstance(call.node, ast.Call):
            return "a library"
        function = call.node.func
        name = self.bodies[call.source].full_name(function)
        if not name and isinstance(function, ast.Attribute):
            name = f".{function.attr}"
        return f"`{name or ast.unparse(function)}`"

    def _place(self, frame: Frame) -> SourceRange | None:
        """The smallest statement or call that holds the frame's instruction."""
        if id(frame) not in self._places:
            source = self._source(frame)
            nodes = ast.walk(source.node) if source else ()
            places = (
                SourceRange.of(source, node)
                for node in nodes
                if source and isinstance(node, ast.stmt | ast.Call) and node is not source.node
            )
            holders = [p for p in places if p.start <= frame.start and frame.end <= p.end]
            self._places[id(frame)] = holders[-1] if holders else None
        return self._places[id(frame)]

    def _source(self, frame: Frame) -> FunctionSource | None:
        """None for a comprehension or a lambda, whose time counts for the code around it."""
        code = plain_code(frame.code)
        if id(code) not in self._sources:
            source = None
            if code.co_name == "<module>":
                source = _module_source(frame)
            elif not code.co_name.startswith("<"):
                source = source_of(blank_function(code, frame.namespace))
            self._sources[id(code)] = source
            if source:
                self.bodies[source] = Body(source, frame.namespace)
        return self._sources[id(code)]


def _module_source(frame: Frame) -> FunctionSource | None:
    lines = tuple(linecache.getlines(frame.file))
    try:
        statements = parse("".join(lines).encode(), frame.file).body
    except (SyntaxError, ValueError, RecursionError):
        return None
    own = [s for s in statements if not isinstance(s, ast.FunctionDef | ast.ClassDef)]
    node = blank_def("<module>", ast.arguments([], [], None, [], [], None, []), own)
    node.lineno, node.col_offset, node.end_lineno, node.end_col_offset = 1, 0, len(lines) + 1, 0
    return FunctionSource(frame.code, node, frame.file, lines, is_module_level=True)
