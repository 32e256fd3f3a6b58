"""Lowers as many of a region's statements as will compile."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import FunctionType
from typing import Any, NoReturn

from autopar.analysis import ir, regions
from autopar.analysis.lowering import control, rebinding, snapshots
from autopar.analysis.lowering.builder import Failure, Lessons, Scope
from autopar.analysis.lowering.calls import closed_over, nonlocal_names
from autopar.analysis.lowering.containers.outside import Outside
from autopar.analysis.lowering.inputs import Inputs
from autopar.analysis.lowering.outcomes import Packer
from autopar.analysis.lowering.outside_stops import OutsideStops
from autopar.analysis.lowering.refusals import MixedTypes, TooLarge, Unsupported
from autopar.analysis.lowering.statements import FLOWS, lives_in
from autopar.analysis.lowering.values import (
    NONE,
    Host,
    PathEnded,
    Retry,
    TupleValue,
    Unread,
    Value,
)
from autopar.analysis.name_flow import Live
from autopar.analysis.names import Names, NestedScope, assigned_names, walk_scope
from autopar.analysis.regions import RegionStart
from autopar.analysis.traversal import rewrite
from autopar.analysis.undo import written_inputs

_MAX_ATTEMPTS = 200
_CLOSING = NestedScope | ast.GeneratorExp


@dataclass(frozen=True)
class Request:
    start: RegionStart
    function: FunctionType
    exact: bool
    watchful: bool
    objection_to: Callable[[FunctionType], str | None]
    takes_options: bool = True  # else the strings among its own inputs are data
    takes_device_arrays: bool = False


@dataclass(frozen=True)
class Recipe:
    """Python source that acts on what a kernel returned; see `outcomes`."""

    format: str
    lines: Sequence[str]
    validations: Sequence[str] = ()  # see `Packer`


@dataclass
class Lowered:
    inputs: Inputs
    count: int  # of the start's statements that it covers
    body: ir.Body = ()
    spans: Sequence[ir.Span] = ()
    outcomes: list[Recipe] = field(default_factory=list)  # each ends by setting `result`
    failures: list[tuple[Failure, Recipe]] = field(default_factory=list)  # these set `operands`
    has_awaited: bool = False
    refusal: Unsupported | None = None  # why the next statement is not covered
    pranges: set[ast.AST] = field(default_factory=set)  # see `Builder`
    has_work: bool = True  # see `Builder`
    temporaries: dict[int, int] = field(default_factory=dict)  # see `Builder`


def lower_region(
    request: Request, arguments: Sequence[Any], kind: Callable[..., RegionLowering] | None = None
) -> Lowered:
    """The result covers no statement at all if the first one has to run in CPython."""
    count, lessons, refusal = len(request.start.statements), Lessons(), None
    conversions: dict[Hashable, Any] = {}
    texts = [] if request.takes_options else [a for a in arguments if type(a) is str]
    for _ in range(_MAX_ATTEMPTS):
        lessons.facts.update(("text", id(text)) for text in texts)
        inputs = Inputs(arguments, lessons.facts, conversions)
        inputs.takes_device_arrays = request.takes_device_arrays
        lowering = (kind or RegionLowering)(request, inputs, lessons, count)
        try:
            return replace(lowering.run(), refusal=refusal)
        except Retry:
            inputs.release()
            continue
        except (Unsupported, RecursionError) as error:
            inputs.release()
            # What the dropped statements taught about containers would only cost the rest.
            refusal = (
                error.bare() if isinstance(error, Unsupported) else TooLarge("it nests too deeply")
            )
            count = lowering.position
            lessons = Lessons(recursive=lessons.recursive)
        if count == 0:
            break
    return Lowered(inputs, 0, refusal=refusal or MixedTypes("its types do not settle"))


class RegionLowering(OutsideStops):
    def __init__(self, request: Request, inputs: Inputs, lessons: Lessons, count: int) -> None:
        super().__init__(inputs, lessons, exact=request.exact, watchful=request.watchful)
        start = self.start = request.start
        self.outside = Outside(self)
        self.objection_to = request.objection_to
        self.expects_interrupt, self.captured = start.expects_interrupt, start.captured
        self.position = 0  # of the statement being lowered
        self.statements = start.statements[:count]
        self.assigned = assigned_names(self.statements)
        self.rebound_cells = self.assigned & start.captured
        if start.source.is_module_level:
            inputs.rebound_globals = request.function.__globals__, self.assigned
        function = Host(inputs.constant(request.function), request.function)
        self.scope = Scope(start.source, function, start.variables, None, None)
        self.scope.always_live = closed_over(self.statements) | start.captured
        self.scope.leave = lambda value: self._leave(regions.RETURN, start.visible_on_return, value)
        self.scope.loops.append(
            {
                ast.Break: lambda: self._leave(regions.BREAK, start.visible_on_break),
                ast.Continue: lambda: self._leave(regions.CONTINUE, start.visible_on_continue),
            }
        )
        self.scope.nonlocals = nonlocal_names(self.statements) & self.assigned
        self._last_statement = start.source.node.body[-1]
        self.root = self.scope
        self.span = self.span_of(self.statements[0])
        self.failures.append(Failure(self.span, None, (), "a product of floats is not finite"))
        self.env = {(self.scope, name): Unread(k) for k, name in enumerate(start.inputs)}
        self._exits: list[tuple[control.Meeting, int, int, Names]] = []
        self._unseen_failures = 0
        self._outcomes: list[Recipe] = []

    def run(self) -> Lowered:
        self._with_exits()
        raised = self._count_raised_natively()
        self.failures[raised:] = [
            replace(f, action=None, operands=()) for f in self.failures[raised:]
        ]
        packers = [Packer(self) for _ in self.failures]
        failures = []
        for failure, packer in zip(self.failures, packers, strict=True):
            operands = packer.source(TupleValue(failure.operands))
            failures.append((failure, Recipe(packer.format, [f"operands = {operands}"])))

        def completed(statement: ir.Stmt) -> list[ir.Stmt]:
            if isinstance(statement, ir.Check):
                replays = not self.failures[statement.failure].action
                operands = () if replays else tuple(packers[statement.failure].scalars)
                return [replace(statement, operands=operands, replays=replays)]
            return [statement]

        body = rewrite((*self.prologue, *self.body), completed)
        snapshots.verify(self, body)
        writes = self.outside.close(
            ir.Program(tuple(self.inputs.native.values()), (), body, self.exact)
        )
        self._outcomes = [replace(o, lines=[*writes, *o.lines]) for o in self._outcomes]
        count = len(self.statements)
        if self.start.is_whole_await and self.outside.is_untouched:
            # With no `await` in sight, what it writes may count on not being interleaved.
            program = ir.Program(tuple(self.inputs.native.values()), (), body, self.exact)
            self.has_awaited |= not written_inputs(program)
        # Off the event loop, other tasks could take its turn at a generator.
        self.has_awaited &= not (self.inputs.lent or self.exact)
        return Lowered(
            self.inputs,
            count,
            body,
            self.spans,
            self._outcomes,
            failures,
            self.has_awaited,
            pranges=self.pranges,
            has_work=self.has_work,
            temporaries=self.temporaries,
        )

    def _count_raised_natively(self) -> int:
        """How many of the failures need no replay, as nothing would see what they leave behind."""
        if self.leaves_errors_to_cpython or self.exact:
            return 0
        if not self.start.handled:
            return len(self.failures)
        inputs = tuple(self.inputs.native.values())
        writes = written_inputs(ir.Program(inputs, (), (*self.prologue, *self.body), self.exact))
        return 0 if writes or self.inputs.lent else self._unseen_failures

    def _note_if_unseen(self) -> None:
        """Called after each statement, to find those that change nothing for a handler to see."""
        assigned = assigned_names(self.statements[: self.position + 1])
        if self.outside.is_untouched and assigned.isdisjoint(self.start.visible_on_exception):
            self._unseen_failures = len(self.failures)

    def _with_exits(self) -> None:
        """Lowers the statements, and after them the ending of each jump out of the region."""
        start, before, horizon = self.start, self.env, ir.next_serial()
        after = start.visible_after[len(self.statements) - 1]
        live = Live(
            after, start.visible_on_return, start.visible_on_break, start.visible_on_continue
        )
        self.env = dict(before)
        with self.nested() as body, suppress(PathEnded):
            if result := self.as_first_call(start, self.statements):
                self._return(result)
            for position, around in enumerate(lives_in(self.statements, live)):
                self.position = position
                try:
                    self.statement(self.statements[self.position], around)
                finally:
                    self._note_if_unseen()
            self._finish(None, after, NONE)
        for meeting, position, kind, visible in self._exits:
            self.position = position
            with self.nested() as outer, suppress(PathEnded):
                self._finish(kind, visible, control.close(self, meeting, body, [], before, horizon))
            body = outer
        self.body += body

    def _return(self, result: Value) -> NoReturn:
        """Ends the whole function, through any statement that can."""
        returning = [k for k, s in enumerate(self.statements) if ast.Return in FLOWS.of(s).exits]
        self.position = returning[0] if returning else len(self.statements) - 1
        self._finish(regions.RETURN if returning else None, frozenset(), result)

    def _leave(self, kind: int, visible: Names, value: Value = NONE) -> NoReturn:
        meeting = control.Meeting(self.root, visible)
        is_nested = self.span.node is not self.statements[self.position]
        if not is_nested:
            self._finish(kind, visible, value)
        self._exits.append((meeting, self.position, kind, visible))
        control.jump(self, meeting, value)

    def _finish(self, kind: int | None, visible: Names, value: Value) -> NoReturn:
        packer = Packer(self)
        self.outside.hand_back_residents(packer)
        entries = [f"{regions.STOP}: {self.start.first + self.position}"]
        if kind:
            entries.append(f"{regions.EXIT}: {kind}, {regions.VALUE}: {packer.source(value)}")
        is_over = kind == regions.RETURN or self.statements[self.position] is self._last_statement
        if is_over and self._makes_every_closure():
            visible -= self.start.captured.intersection(self.start.source.code.co_cellvars)
        named, later = rebinding.variables(self, packer, self.assigned, visible, is_over=is_over)
        entries += named
        later += self.outside.last_writes(packer)
        later += [self.held.source(packer)] if self.held else []
        lines = [*packer.definitions, f"result = {{{', '.join(entries)}}}", *later]
        self.emit(
            ir.Finish(len(self._outcomes), tuple(packer.scalars), tuple(packer.arrays), self.span)
        )
        self._outcomes.append(Recipe(packer.format, lines, packer.validations))
        raise PathEnded

    def _makes_every_closure(self) -> bool:
        """If so, nothing is left to read the function's own cells once it has returned."""
        start = self.start
        made = set(walk_scope(self.statements))
        nested = (n for n in walk_scope(start.source.node.body) if isinstance(n, _CLOSING))
        is_watched = start.handled or start.in_loop or start.visible_on_return != start.captured
        return not is_watched and made.issuperset(nested)
