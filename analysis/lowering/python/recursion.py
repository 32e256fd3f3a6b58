"""Recursive functions: detection, and inference of their signatures to a fixed point."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace

from autopar.analysis import ir
from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.common.reasons import TOO_DEEP
from autopar.analysis.dataflow.alias import memory_accesses
from autopar.analysis.host.stack_depth import frames_left
from autopar.analysis.ir import Expr, Span, Stmt, Var
from autopar.analysis.ir.algebra import byte_limits, cast, integer, minus, op, plus
from autopar.analysis.ir.calls import free_variables, open_calls
from autopar.analysis.ir.traversal import in_order, rewrite, walk
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import control, scalars, variables, views
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.builder import Builder, Failure, InlinedScope
from autopar.analysis.lowering.core.layouts import (
    Fixed,
    Layout,
    ScalarLayout,
    TupleLayout,
    ViewLayout,
    aged,
    layout_of,
    widen,
)
from autopar.analysis.lowering.core.list_values import ItemType, ListValue
from autopar.analysis.lowering.core.refusals import MixedTypes, OddSyntax, Unsupported
from autopar.analysis.lowering.core.signals import PathEnded, Retry
from autopar.analysis.lowering.core.values import (
    NONE,
    Characters,
    Compound,
    ConflictingValue,
    Key,
    OptionalValue,
    PyObjectValue,
    Record,
    TupleValue,
    Unread,
    Value,
    origin_of,
    parts_in,
)
from autopar.analysis.lowering.python import calls, exceptions
from autopar.analysis.lowering.python.body_facts import facts_of
from autopar.analysis.source.regions import RegionStart, executable_body, without_declarations
from autopar.analysis.source.scopes import Comprehension, parameter_names, walk_scope

_NOT_IN_PARALLEL = "a recursive call that ran beside others failed, or reached into their range"
_MAX_ROUNDS = 16


@dataclass(eq=False)
class _InferredSignature:
    """What is known so far of a recursive function's parameters and results."""

    parameters: dict[str, Layout]  # those that change from call to call
    shared: dict[Key, Layout] = field(default_factory=dict)  # the outer variables that it assigns
    result: Layout | None = None
    resized: frozenset[ItemType] = frozenset()
    writes: bool = False
    is_fresh: bool = True  # no container holds an instance that it returns

    def state(self) -> tuple[object, ...]:
        lists = {items.places for items in self.resized}
        return (
            dict(self.parameters),
            dict(self.shared),
            self.result,
            lists,
            self.writes,
            self.is_fresh,
        )


class _LoweredBody:
    """One lowering of a recursive function's body, with the cells for its signature so far."""

    def __init__(
        self,
        name: str,
        scope: InlinedScope,
        bound: Mapping[str, Value],
        signature: _InferredSignature,
    ) -> None:
        self.name, self.scope, self.bound, self.signature = name, scope, bound, signature
        self.state = signature.state()
        self.horizon = ir.next_serial()
        self.room = Var("room", ScalarType.I64, "cell")
        self.given = {n: control.JoinCells(n, aged(own)) for n, own in signature.parameters.items()}
        self.before = {k: control.JoinCells(k[1], aged(own)) for k, own in signature.shared.items()}
        self.after = {k: control.JoinCells(k[1], aged(own)) for k, own in signature.shared.items()}
        self.result = signature.result and control.JoinCells("result", signature.result)
        rows = (*self.given.values(), *self.before.values())
        self.parameters = (self.room, *(cell for row in rows for cell in row.cells))
        rows = (*([self.result] if self.result else []), *self.after.values())
        self.results = tuple(cell for row in rows for cell in row.cells)

    @property
    def is_settled(self) -> bool:
        return self.signature.state() == self.state


@dataclass(frozen=True)
class Activation:
    """A recursive function whose body is being lowered."""

    body: Sequence[ast.stmt]
    attempt: _LoweredBody
    env: dict[Key, Value]  # where the function is defined
    room: Expr
    call_depth: int


def lower_call(
    b: Builder,
    callee: Value,
    arguments: Sequence[Value],
    keywords: Mapping[str, Value],
    is_awaited: bool,
) -> Value:
    """Counts the frames that CPython would use, for the sake of its recursion limit."""
    takes_a_frame = not hasattr(callee, "function")  # a bound method is called again
    b.call_depth += takes_a_frame
    try:
        return calls.lower_call(b, callee, arguments, keywords, is_awaited)
    finally:
        b.call_depth -= takes_a_frame


def inline_or_recur(
    b: Builder, scope: InlinedScope, body: Sequence[ast.stmt], bound: Mapping[str, Value]
) -> Value:
    if facts_of(body).is_generator:
        return calls.inline(b, scope, body, bound)  # each run has a consumer of its own
    for activation in b.activations:
        if activation.body is body:
            with exceptions.calling_recursive(b):
                return _recur(b, activation, scope, bound)
    if body[0] in b.inference.recursive:
        with exceptions.calling_recursive(b):
            return _lower_function(b, scope, body, bound)
    if any(body is active for active in b.inlined):
        b.inference.recursive[body[0]] = set()
        raise Retry
    return calls.inline(b, scope, body, bound)


def as_first_call(b: Builder, start: RegionStart, statements: Sequence[ast.stmt]) -> Value | None:
    """Lowers a region that is the whole of a recursive function as a call of it. Else None."""
    scope, node = b.scope, start.source.node
    if (
        node.body[0] not in b.inference.recursive
        or list(statements) != without_declarations(executable_body(start.source))
        or start.source.code.co_freevars
    ):
        return None
    bound = {
        name: control.value_of(b, b.env, (scope, name)) if name in start.inputs else NONE
        for name in start.source.code.co_varnames
        if name in parameter_names(node.args)
    }
    made = (n for n in walk_scope(statements) if isinstance(n, ast.Call))
    own = (c for c in made if ast.unparse(c.func).rpartition(".")[2] == node.name)
    with b.at(next(own, statements[0])):
        inner = InlinedScope(scope.source, scope.function, scope.names, None, b.span)
        return _lower_function(b, inner, node.body, bound)


def _lower_function(
    b: Builder, scope: InlinedScope, body: Sequence[ast.stmt], bound: Mapping[str, Value]
) -> Value:
    changing = b.inference.recursive[body[0]]
    signature = _InferredSignature({n: _first_layout(b, bound[n]) for n in bound if n in changing})
    b.recursive_count += 1
    b.has_work = True
    name = f"{scope.source.code.co_name.strip('<>')}.{b.recursive_count}"
    env, edges, resized, label = b.env, len(b.edges), len(b.resized), ir.Label("back")
    room, item_layouts = _room_left(b), dict(b.inference.item_layouts)
    shared_reads = b.inputs.shared_reads
    for _ in range(_MAX_ROUNDS):
        attempt = _LoweredBody(name, replace(scope, serial=ir.next_serial()), bound, signature)
        with b.nested() as statements:
            try:
                _attempt(b, attempt, body, env, label)
            except Unsupported:
                # What follows a call of unknown type was left out, which may be the cause.
                _note_returns(b, attempt, b.edges[edges:])
                if attempt.is_settled and b.inference.item_layouts == item_layouts:
                    raise
        if b.inference.item_layouts != item_layouts:
            raise Retry  # the signature holds lists from before they had such items
        signature.resized = frozenset(b.resized[resized:])
        signature.writes |= any(touch.writes for touch in memory_accesses(statements))
        del b.edges[edges:]
        b.env = dict(env)
        if attempt.is_settled:
            break
    else:
        raise MixedTypes("the types of its recursive calls keep changing")
    if attempt.result is None:
        if any(outer.attempt.result is None for outer in b.activations):
            raise PathEnded  # it needs a result of that one, which the next round may know
        raise OddSyntax("the function never returns")
    b.recursion_reads_shared |= b.inputs.shared_reads > shared_reads
    _pass(b, attempt, bound, room)
    b.emit(ir.Block(label, (_completed(b, attempt, tuple(statements), label),), b.span))
    return _receive(b, attempt)


def _first_layout(b: Builder, value: Value) -> Layout:
    layout = layout_of(b, value, ir.next_serial())
    # Guessing that a length stays as it is would only add guards on the inputs.
    if isinstance(layout, ViewLayout):
        return replace(layout, shape=(None, *layout.shape[1:]))
    return layout


def _attempt(
    b: Builder,
    attempt: _LoweredBody,
    body: Sequence[ast.stmt],
    env: dict[Key, Value],
    label: ir.Label,
) -> None:
    room = b.read(attempt.room, "room")
    with b.inside(attempt.scope), b.at(body[0]):
        b.replay_unless(op("le", 0, room), TOO_DEEP)
    b.env = env | {key: row.read(b) for key, row in attempt.before.items()}
    bound = {**attempt.bound, **{name: row.read(b) for name, row in attempt.given.items()}}
    activation = Activation(body, attempt, env, room, b.call_depth)
    outer, b.activations = b.activations, (*b.activations, activation)
    b.loop_depth += 1
    fresh, b.fresh = b.fresh, set()
    outer_start, b.pass_start = b.pass_start, ir.next_serial()
    try:
        with suppress(PathEnded):
            value = variables.storable(b, calls.inline(b, attempt.scope, body, bound), "result")
            _note_result(b, attempt, value)
            attempt.signature.is_fresh &= b.input_objects.identities.is_fresh(value)
            _note_shared(b, activation)
            if attempt.is_settled and attempt.result:
                attempt.result.write(b, value)
                for key, row in attempt.after.items():
                    row.write(b, control.value_of(b, b.env, key))
                pointers = (cell for cell in attempt.parameters if cell.kind is ScalarType.POINTER)
                cells = (*attempt.results, *pointers)
                b.emit(ir.Return(label, b.span, cells=cells, held=()))
    finally:
        b.activations = outer
        b.loop_depth -= 1
        b.fresh, b.pass_start = fresh, outer_start


def _recur(
    b: Builder, activation: Activation, scope: InlinedScope, bound: Mapping[str, Value]
) -> Value:
    attempt = activation.attempt
    _require_same_function(b, attempt.scope, scope)
    changing = b.inference.recursive[activation.body[0]]
    new = {n for n in bound if n not in changing and not _is_same(b, bound[n], attempt.bound[n])}
    if new:
        changing |= new
        raise Retry
    layouts = attempt.signature.parameters
    for name in layouts:
        layouts[name] = _widened(b, attempt, layouts[name], bound[name], f"`{name}`")
    _note_shared(b, activation)
    if attempt.result is None:
        raise PathEnded
    if attempt.is_settled:
        _pass(b, attempt, bound, _room_left(b))
        extents = (end for name in layouts for end in _extents(bound[name]))
        call = ir.Call(attempt.name, attempt.parameters, attempt.results, b.span)
        b.emit(replace(call, extents=tuple(extents), writes=attempt.signature.writes))
    b.resized += attempt.signature.resized
    return _receive(b, attempt)


def _is_same(b: Builder, one: Value, other: Value) -> bool:
    if (
        isinstance(one, PyObjectValue)
        and isinstance(other, PyObjectValue)
        and one.sample is other.sample
    ):
        if one.path != other.path:
            b.inputs.guard(f"{one.path} is {other.path}")
        return True
    pairs = zip(parts_in(one), parts_in(other), strict=True)
    return one == other and all(x.origin is origin_of(y) for x, y in pairs if isinstance(x, Record))


def _require_same_function(b: Builder, first: InlinedScope, again: InlinedScope) -> None:
    """Two closures of one `def` share their code, but not their variables."""
    one, other = first.function, again.function
    if first.parent is again.parent and _is_same(b, one, other):
        return
    if (
        first.parent
        or one.sample.__closure__
        or one.sample.__globals__ is not other.sample.__globals__
    ):
        raise OddSyntax("the function calls another closure of its own code")


def _widened(
    b: Builder, attempt: _LoweredBody, layout: Layout | None, value: Value, what: str
) -> Layout:
    wider = layout_of(b, value, attempt.horizon)
    wider = widen(b, layout, wider) if layout else wider
    for part in _parts(wider):
        if isinstance(part, Fixed) and isinstance(part.value, ConflictingValue):
            reason = part.value.reason
            raise MixedTypes(f"in its recursive calls, {what} has no one type: {reason}")
        if isinstance(part, Fixed) and hasattr(part.value, "scope"):
            raise OddSyntax(f"in its recursive calls, {what} is a function made anew")
    return wider


def _note_result(b: Builder, attempt: _LoweredBody, value: Value) -> None:
    signature = attempt.signature
    signature.result = _widened(b, attempt, signature.result, value, "the result")


def _note_returns(b: Builder, attempt: _LoweredBody, edges: Sequence[control.Edge]) -> None:
    for edge in edges:
        if edge.join_point.scope is attempt.scope and edge.join_point.live == ():
            _note_result(b, attempt, edge.value)


def _note_shared(b: Builder, activation: Activation) -> None:
    """Finds the variables outside the function that it has assigned so far."""
    attempt, shared = activation.attempt, activation.attempt.signature.shared
    for key, value in b.env.items():
        old = activation.env.get(key)
        if key[0].serial < attempt.scope.serial and value is not old:
            first = control.value_of(b, activation.env, key)
            if key in shared or not (isinstance(old, Unread) and value is first):
                layout = shared.get(key) or layout_of(b, first, attempt.horizon)
                shared[key] = _widened(b, attempt, layout, value, f"`{key[1]}`")


def _pass(b: Builder, attempt: _LoweredBody, bound: Mapping[str, Value], room: Expr) -> None:
    b.emit(ir.Assign(attempt.room, room, b.span))
    for name, row in attempt.given.items():
        row.write(b, bound[name])
    for key, row in attempt.before.items():
        row.write(b, control.value_of(b, b.env, key))


def _receive(b: Builder, attempt: _LoweredBody) -> Value:
    assert attempt.result
    b.epoch += 1
    b.env = b.env | {key: row.read(b) for key, row in attempt.after.items()}
    birth = object()
    if attempt.signature.is_fresh:
        b.fresh.add(birth)
    attempt.result.layout = aged(attempt.result.layout, frozenset({birth}))
    return attempt.result.read(b)


def _room_left(b: Builder) -> Expr:
    """How many frames are left in the function being called: at most as many as in CPython."""
    if b.activations:
        last = b.activations[-1]
        room, depth, entry = last.room, last.call_depth, last.attempt.scope.caller
    else:
        reads, source = b.inputs.shared_reads, f"{b.inputs.constant(frames_left)}()"
        room = scalars.as_index(b, b.inputs.fetch(source, frames_left(), "room"))
        b.inputs.shared_reads, depth, entry = reads, 0, None
    spans = list(itertools.takewhile(lambda span: span is not entry, _callers(b.span)))
    frames = max(b.call_depth - depth, len(spans)) + sum(map(_hidden_frames, spans))
    return minus(room, frames)


def _completed(
    b: Builder, attempt: _LoweredBody, body: ir.Body, label: ir.Label
) -> ir.RecursiveFunction:
    held = tuple(in_order(v for v in free_variables(body) if _is_plain_pointer(v)))

    def completed(s: Stmt) -> ir.Body:
        if isinstance(s, ir.Call) and s.name == attempt.name:
            return (replace(s, held=held),)
        if isinstance(s, ir.Return) and s.label is label:
            return (replace(s, held=held),)
        return _as_while(s) if isinstance(s, ir.For) and open_calls(s.body) else (s,)

    integers = [
        row.cells[0]
        for row in attempt.given.values()
        if isinstance(row.layout, ScalarLayout) and row.layout.kind is ScalarType.I64
    ]
    b.failures.append(Failure(b.span, None, (), _NOT_IN_PARALLEL))
    return ir.RecursiveFunction(
        rewrite(body, completed),
        b.span,
        name=attempt.name,
        parameters=attempt.parameters,
        results=attempt.results,
        integers=tuple(integers),
        undo=len(b.failures) - 1,
        too_deep=next(s.failure for s in walk(body) if isinstance(s, ir.Check)),
    )


def _is_plain_pointer(variable: Var) -> bool:
    return variable.kind is ScalarType.POINTER and not variable.is_cell


def _parts(layout: Layout) -> Iterator[Layout]:
    yield layout
    inside = layout.items if isinstance(layout, TupleLayout) else getattr(layout, "parts", ())
    for inner in inside:
        yield from _parts(inner)


def _callers(span: Span | None) -> Iterator[Span]:
    while span:
        yield span
        span = span.caller


def _hidden_frames(span: Span) -> int:
    """A comprehension may take a frame, and another for the builtin that consumes it."""
    around = (n for n in ast.walk(span.source.node) if isinstance(n, Comprehension))
    return 2 * sum(span.node in ast.walk(comprehension) for comprehension in around)


def _extents(value: Value) -> Iterator[Expr]:
    """Two addresses for each piece of memory that the value gives access to."""
    if isinstance(value, View):
        yield from byte_limits(views.flattened(value))
    elif isinstance(value, ListValue | Characters):
        for owner in filter(None, (value.owner, getattr(value, "characters", None))):
            yield from (cast(owner, ScalarType.I64), plus(cast(owner, ScalarType.I64), 1))
    elif isinstance(value, TupleValue | Compound | OptionalValue):
        for part in itertools.islice(parts_in(value), 1, None):
            if isinstance(part, View | ListValue | Characters):
                yield from _extents(part)


def _as_while(loop: ir.For) -> ir.Body:
    """The passes may split, merge and reorder a `For`, knowing nothing of the calls in it."""
    counter, done, span = Var("i", ScalarType.I64, "cell"), ir.Label("counted"), loop.span
    body = (
        ir.Assign(loop.index, counter, span),
        ir.If(op("le", loop.stop, loop.index), (ir.Exit(done, span),), (), span),
        ir.Assign(counter, plus(loop.index, integer(1)), span),
        *loop.body,
    )
    return ir.Assign(counter, loop.start, span), ir.Block(done, (ir.While(body, span),), span)
