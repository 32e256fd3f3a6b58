"""Statement code generation for CUDA C: the work of one item.

The lanes of a team all run them and hold the same values, but for the loops that they share.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.dependence.array_reductions import MARK, ArrayReduction
from autopar.analysis.dependence.recurrences import Recurrence
from autopar.analysis.ir import Body, Expr, Stmt, Var
from autopar.analysis.ir.algebra import TRUE, byte_offset, op
from autopar.analysis.ir.traversal import assigned, in_order, open_exits
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cuda import expressions
from autopar.backends.cuda.captures import Captures
from autopar.backends.cuda.expressions import StaysOnHost, identifier, type_of
from autopar.backends.cuda.grid_mapping import RUN, Grid
from autopar.backends.cuda.protocol import SLOT_HEAD_BYTES
from autopar.backends.cuda.scratch import Slab
from autopar.backends.parallel.reductions import regroup

_PASSES_BETWEEN_POLLS = 1024


class CudaWriter:
    def __init__(
        self, grid: Grid, captures: Captures, slab: Slab, from_libm: frozenset[str]
    ) -> None:
        self.grid, self.captures, self.slab, self._from_libm = grid, captures, slab, from_libm
        self.lines: list[str] = []
        self.cells: dict[Var, None] = {}  # those that the lines so far assign or read
        self.is_finding = False  # a failure only ends the search here, for the host to meet again
        self.may_fail = self.polls = False
        self.jumps: dict[ir.Label, str] = {}  # what an exit to each label does
        self.accumulators: dict[ir.Array, str] = {}  # the pointers that stand for their data
        self.streams: dict[Expr, str] = {}  # by the address of a generator's state
        self._names: dict[object, str] = {RUN: "run"}
        self._depth = 1
        self._array_reductions = {
            reduction.array: reduction
            for reduction in grid.array_reductions
            if reduction.operation != MARK
        }
        self._leave, self._step = "goto stopped;", "0"
        self._is_in_shared_loop = False

    @property
    def _is_uniform(self) -> bool:
        return bool(self.grid.shared) and not self._is_in_shared_loop

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, head: str = "", tail: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + tail)

    def fresh(self, stem: str, key: object = None) -> str:
        return self._names.setdefault(key or object(), f"{identifier(stem)}_{len(self._names)}")

    def name(self, variable: Var) -> str:
        """Of a variable that the kernel itself assigns."""
        if variable.is_cell:
            self.cells[variable] = None
        return self.fresh(variable.name, variable)

    def text(self, expr: Expr) -> str:
        captures = self.captures
        match expr:
            case ir.Const():
                return expressions.literal(expr)
            case Var():
                is_own = expr in captures.varying or expr in self._names
                return self.name(expr) if is_own else captures.name(expr)
            case ir.Affine(terms, constant):
                atoms = [self.text(atom) for atom, _ in terms]
                return expressions.linear_form(atoms, [factor for _, factor in terms], constant)
            case ir.Load(array, indices):
                return self._load(array, indices)
            case ir.ListField(owner, kind) if captures.is_local(owner):
                head = self.text(owner)
                is_data = kind is ScalarType.POINTER
                return f"({head} + {SLOT_HEAD_BYTES})" if is_data else f"ap::load<i64>({head})"
            case ir.ListField():
                return captures.name(expr, "list")
        assert isinstance(expr, ir.Op)
        return self._operation(expr)

    def _operation(self, expr: ir.Op) -> str:
        captures, kind = self.captures, expr.operands[-1].kind
        is_invariant = captures.is_invariant(expr) and self._names.keys().isdisjoint(expr.variables)
        if is_invariant and (expr.name in self._from_libm or captures.is_for_the_host(expr)):
            return captures.name(expr)
        if expr.name in self._from_libm:
            raise StaysOnHost(f"its `{expr.name}` must give the very bits of the host's C library")
        if expr.name == "cast":
            return expressions.converted(self.text(expr.operands[0]), kind, expr.kind)
        operands = expr.operands[2:] if expr.name == "disjoint" else expr.operands
        return expressions.operation(expr.name, kind, list(map(self.text, operands)))

    def _address(self, array: ir.Array, indices: Sequence[Expr]) -> str:
        data = self.accumulators.get(array) or self.text(array.data)
        return f"{data} + {self.text(byte_offset(array, indices))}"

    def _load(self, array: ir.Array, indices: Sequence[Expr]) -> str:
        helper = "load" if self.captures.is_aligned(array) else "load_packed"
        return f"ap::{helper}<{type_of(array.kind)}>({self._address(array, indices)})"

    def define(self, variable: Var, text: str) -> None:
        declaration = "" if variable.is_cell else f"{type_of(variable.kind)} const "
        self.line(f"{declaration}{self.name(variable)} = {text};")

    def body(self, body: Iterable[Stmt]) -> None:
        for s in body:
            match s:
                case ir.Assign(target, value):
                    self.define(target, self.text(value))
                case ir.Store():
                    self._store(s)
                case ir.Check(condition) if condition != TRUE:
                    with self.braces(f"if (!{self.text(condition)})"):
                        self.fail(s)
                case ir.Check():
                    pass
                case ir.If(condition, then, otherwise):
                    with self.braces(f"if ({self.text(condition)})"):
                        self.body(then)
                    if otherwise:
                        with self.braces("else"):
                            self.body(otherwise)
                case ir.For() if s.index in self.grid.shared and not self._is_in_shared_loop:
                    self._shared_loop(s, self.grid.shared[s.index])
                case ir.For(index, start, stop, inner):
                    i, bounds = self.name(index), (self.text(start), self.text(stop))
                    with self.braces(f"for (i64 {i} = {bounds[0]}; {i} < {bounds[1]}; ++{i})"):
                        self.body(inner)
                case ir.While(inner):
                    self._while(inner)
                case ir.Block(label, inner):
                    with self.labelled(label, is_used=label in open_exits(inner)):
                        self.body(inner)
                case ir.Exit(label) if label is self.grid.hit:
                    self._hit()
                case ir.Exit(label):
                    self.line(self.jumps[label])
                case ir.Allocate():
                    self._allocate(s)
                case ir.Append():
                    self._append(s)
                case ir.Resize(owner, length):
                    self.line(f"ap::store<i64>({self.text(owner)}, {self.text(length)});")
                case ir.RngOp(target, state=state):
                    self.define(target, f"{self.streams[state]}.unit()")
                case ir.ExternalCall():
                    raise StaysOnHost("it calls a library that runs on the CPU only")
                case ir.RegionExit() | ir.Call():
                    raise StaysOnHost("it may end the region")
                case _:
                    assert_never(s)

    @contextmanager
    def labelled(self, label: ir.Label, *, is_used: bool = True) -> Iterator[None]:
        name = self.fresh(label.name)
        self.jumps[label] = f"goto {name};"
        with self.braces(tail=f" {name}:;" * is_used):
            yield

    @contextmanager
    def leaving_by(self, leave: str) -> Iterator[None]:
        outer, self._leave = self._leave, leave
        yield
        self._leave = outer

    def _hit(self) -> None:
        if self.is_finding:
            self.line("ap::note_hit(results, item);")
        self.line(self._leave)

    def fail(self, check: ir.Check) -> None:
        if self.is_finding:
            self._hit()
            return
        self.may_fail = True
        operands = () if check.replays else check.operands
        words = [word for e in operands for word in expressions.to_words(e.kind, self.text(e))]
        if words:
            self.line(f"const i64 operands[] = {{{', '.join(words)}}};")
        given = f"operands, {len(words)}" if words else "0, 0"
        self.line(f"ap::fail(status, parity, item, {self._step}, {check.failure}, {given});")
        if self._leave:
            self.line(self._leave)

    def _while(self, body: Body) -> None:
        self.polls, passes = True, self.fresh("passes")
        is_pointless = "ap::is_pointless(status, parity, item)"
        if self.is_finding:
            is_pointless += " || ap::is_past_hit(results, item)"
        if self._is_uniform:
            is_pointless = f"team.any({is_pointless})"
        with self.braces(f"for (u32 {passes} = 1;; ++{passes})"):
            with self.braces(f"if ({passes} % {_PASSES_BETWEEN_POLLS} == 0 && ({is_pointless}))"):
                self.line(self._leave)
            self.body(body)

    def _store(self, s: ir.Store) -> None:
        address, value = self._address(s.array, s.indices), self.text(s.value)
        if reduction := self._array_reductions.get(s.array):
            self.combine(reduction, address, value, is_uniform=self._is_uniform)
            return
        helper = "store" if self.captures.is_aligned(s.array) else "store_packed"
        store = f"ap::{helper}<{type_of(s.array.kind)}>({address}, {value});"
        self.line(
            f"team.sync(); if (!team.lane) {store} team.sync();" if self._is_uniform else store
        )

    def combine(
        self, reduction: ArrayReduction, address: str, value: str, *, is_uniform: bool
    ) -> None:
        kind = reduction.array.kind
        if not self.captures.is_aligned(reduction.array) or (
            kind.is_complex and reduction.operation != "add"
        ):
            raise StaysOnHost("no atomic instruction can update its accumulators")
        change = expressions.operation(reduction.operation, kind, ["old", value])
        changing = f"[&]({type_of(kind)} old) {{ return {change}; }}"
        text = f"ap::update<{type_of(kind)}>({address}, {changing})"
        if reduction.operation == "add" and kind is not ScalarType.BOOL:
            text = f"ap::add_to({address}, ({type_of(kind)}){value})"
        mine = "!team.lane" if is_uniform else "true"
        if reduction.overflow is None:
            self.line(f"if ({mine}) {text};" if is_uniform else f"{text};")
            return
        # Nothing reads the accumulator in this launch, so the team may as well go on.
        with self.braces(f"if ({mine} && !ap::add_fits({text}, {value}))"), self.leaving_by(""):
            self.fail(reduction.overflow)

    def _allocate(self, s: ir.Allocate) -> None:
        slots, slot = self.slab.slots[s.owner], self.fresh("slot")
        self.line(f"char* {slot} = slab + {self.captures.name(slots.offset, 'offset')};")
        if slots.rivals:
            is_held = " || ".join(f"{slot} == {self.text(rival)}" for rival in slots.rivals)
            self.line(f"while ({is_held}) {slot} += {self.captures.name(slots.size, 'size')};")
        self.define(s.owner, slot)
        self.define(s.data, f"{slot} + {SLOT_HEAD_BYTES}")
        cleared = f"{SLOT_HEAD_BYTES} + {self.text(s.size)}" if s.zeroed else "8"
        self.line(f"team.clear({slot}, {cleared});")

    def _append(self, s: ir.Append) -> None:
        head, size, offset = self.text(s.owner), sum(f.kind.size for f in s.fields), SLOT_HEAD_BYTES
        with self.braces():
            self.line(f"const i64 length = ap::load<i64>({head});")
            for part in s.fields:
                address = f"{head} + length * {size} + {offset}"
                self.line(f"ap::store_packed<{type_of(part.kind)}>({address}, {self.text(part)});")
                offset += part.kind.size
            self.line(f"ap::store<i64>({head}, length + 1);")

    def _shared_loop(self, loop: ir.For, recurrences: list[Recurrence]) -> None:
        partials, i = regroup(loop.body, recurrences, loop.span), self.name(loop.index)
        has_stopped, end = self.fresh("has_stopped"), self.fresh("shared_end")
        with self.braces():
            self.line(f"const i64 first = {self.text(loop.start)}, stop = {self.text(loop.stop)};")
            self.line(f"bool {has_stopped} = false;")
            if recurrences:
                with self.leaving_by(f"{has_stopped} = true;"):
                    state = self.state(partials.results, partials.merge)
                self.line(f"const auto before = {state.packed()};")
                self.body(partials.opening)
            head = f"for (i64 {i} = first + team.lane; {i} < stop; {i} += team.size)"
            if any(r.form != "associative" for r in recurrences):
                self.line("const i64 each = (ap::max(stop - first, 0LL) + lanes - 1) / lanes;")
                self.line("const i64 from = first + team.lane * each;")
                head = f"for (i64 {i} = from; {i} < ap::min(from + each, stop); ++{i})"
            self.line("team.sync();")
            written = len(self.lines)
            self._is_in_shared_loop, self._step = True, f"{i} - first"
            with self.leaving_by(f"{has_stopped} = true; goto {end};"), self.braces(head):
                self.body(partials.body)
            self._is_in_shared_loop, self._step = False, "0"
            if any(end in line for line in self.lines[written:]):
                self.line(f"{end}:")
            self.line("team.sync();")
            if recurrences:
                total = f"ap::across_lanes(team.mask, {state.packed()}, 1, team.size, {state.join})"
                state.unpack(f"{state.join}(before, {total})", state.updated)
            if any(f"{has_stopped} = true" in line for line in self.lines):
                self.line(f"if (team.any({has_stopped})) {{ {self._leave} }}")

    def state(
        self, results: dict[Var, Var], merge: Sequence[Stmt], *, gives_up: bool = False
    ) -> SharedCells:
        """Declares a record of the cells, and a function that joins two of them in order."""
        updated = [cell for cell in results if cell in assigned(merge)]
        state = SharedCells(self, self.fresh("State"), self.fresh("join"), list(results), updated)
        state.declare(gives_up=gives_up)
        with self.braces(f"const auto {state.join} = [&]({state.type} a, {state.type} b)", ";"):
            for k, (cell, partial) in enumerate(results.items()):
                self.line(f"{type_of(cell.kind)} {self.name(cell)} = a.v{k};")
                self.define(partial, f"b.v{k}")
            if gives_up:
                self.line("bool gave_up = a.gave_up || b.gave_up;")
            self.body(merge)
            for flag in in_order(results.keys() - updated):
                self.define(flag, self.text(op("or", flag, results[flag])))
            self.line(f"return {state.packed()};")
        return state


class SharedCells:
    """A record that holds some cells, and that threads can pass to one another."""

    def __init__(
        self, writer: CudaWriter, type: str, join: str, cells: list[Var], updated: list[Var]
    ) -> None:
        self.type, self.join, self.cells, self.updated = type, join, cells, updated
        self._writer, self._gives_up = writer, False

    @property
    def most_bytes(self) -> int:
        return 8 * (self._gives_up + sum(expressions.word_count(c.kind) for c in self.cells))

    def declare(self, *, gives_up: bool) -> None:
        self._gives_up = gives_up
        fields = [f"{type_of(cell.kind)} v{k};" for k, cell in enumerate(self.cells)]
        self._writer.line(
            f"struct {self.type} {{ {' '.join(fields)}{' bool gave_up;' * gives_up} }};"
        )

    def load(self, records: str, number: str) -> str:
        return f"ap::load<{self.type}>({records} + {number} * sizeof({self.type}))"

    def store(self, records: str, number: str, value: str) -> str:
        return f"ap::store({records} + {number} * sizeof({self.type}), {value});"

    def packed(self) -> str:
        values = [*map(self._writer.name, self.cells), *["gave_up"] * self._gives_up]
        return f"{self.type}{{{', '.join(values)}}}"

    def unpack(
        self, text: str, cells: Iterable[Var], name: Callable[[Var], Var] | None = None
    ) -> None:
        writer, held = self._writer, self._writer.fresh("state")
        writer.line(f"const {self.type} {held} = {text};")
        for cell in cells:
            writer.define(name(cell) if name else cell, f"{held}.v{self.cells.index(cell)}")
