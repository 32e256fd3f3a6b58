"""CUDA code generation: the kernels of one launch.

    NAME_find    in a search: the first item at which the loop may end
    NAME_sum     in a scan: what each block, or each thread, does to the running values
    NAME_carry   the running values with which each of those begins
    NAME         the items themselves
    NAME_join    in a reduction: the blocks' states, joined in order

They all take the same arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from autopar.analysis import ir
from autopar.analysis.dependence.array_reductions import MARK, ArrayReduction
from autopar.analysis.dependence.query import Dependences
from autopar.analysis.ir import Expr, Var
from autopar.analysis.ir.algebra import ZERO, dense_strides, integer, op, plus, product, times
from autopar.analysis.ir.parallel import ScanPlan
from autopar.analysis.ir.rng_ops import CORE, PCG64
from autopar.analysis.ir.traversal import assigned, has_loop, open_exits
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cuda import expressions, protocol
from autopar.backends.cuda.captures import Captures
from autopar.backends.cuda.expressions import StaysOnHost, type_of, word_count
from autopar.backends.cuda.grid_mapping import Grid, identity_of
from autopar.backends.cuda.protocol import KernelLaunch, Shape
from autopar.backends.cuda.scratch import Slab
from autopar.backends.cuda.statements import CudaWriter, SharedCells

# CUDA allows a kernel 4 KiB of arguments.
_MOST_ARGUMENTS = 512 - len(protocol.COMMON_PARAMETERS)
_ITEMS_BETWEEN_LOOKS = 8


class Kernels:
    """Raises StaysOnHost if the grid holds something that the device cannot do."""

    def __init__(
        self, name: str, grid: Grid, dependences: Dependences, from_libm: frozenset[str]
    ) -> None:
        self._name, self._grid, body = name, grid, grid.partials.body
        self.captures = Captures(body, {loop.index for loop in grid.loops}, dependences.aliasing)
        self.captures.varying |= assigned(grid.scan.summary) if grid.scan else set()
        self.slab = Slab(body, grid.loops, self.captures, dependences)
        self._w = CudaWriter(grid, self.captures, self.slab, from_libm)
        # The host knows these. The other cells are assigned before they are read.
        self._given = {*grid.results}
        self._copied = [
            reduction for reduction in grid.array_reductions if _is_worth_a_copy(reduction)
        ]
        self._bodies: dict[str, list[str]] = {}
        self._state_bytes = self._scan_bytes = 0
        self.shape = self._shape()
        if grid.hit:
            self._write_find()
        if grid.scan:
            self._write_sum(grid.scan)
            self._write_carry(grid.scan)
        if not grid.hit or grid.reduced:
            self._write_main()
        if grid.reduced:
            self._write_join()
        if sum(word_count(expr.kind) for expr in self.captures.names) > _MOST_ARGUMENTS:
            raise StaysOnHost("it uses more values than a kernel can be given")
        if protocol.WARP * max(self._state_bytes, self._scan_bytes) > protocol.SHARED_BYTES:
            raise StaysOnHost("it carries more values than a block can join")

    def _shape(self) -> Shape:
        grid = self._grid
        if grid.scan:
            # The product of some other stretch than a thread's own might overflow unnoticed.
            is_joinable = all(
                scan.form != "linear"
                and not (scan.operation == "mul" and scan.cells[0].kind.is_inexact)
                for scan in grid.verdict.scans
            )
            return "scan" if is_joinable else "linear"
        if grid.reduced:
            return (
                "reduction"
                if all(r.form == "associative" for r in grid.verdict.recurrences)
                else "ordered"
            )
        is_bare = not (grid.shared or grid.array_reductions or grid.generators or self.slab.slots)
        return "tiles" if is_bare and len(grid.loops) > 1 else "map"

    @property
    def copied_bytes(self) -> Expr:
        return plus(*map(_bytes_of, self._copied))

    def launch(self) -> KernelLaunch:
        grid, owners = self._grid, list(self.captures.owners)
        return KernelLaunch(
            name=self._name,
            span=grid.loops[0].span.number,
            shape=self.shape,
            is_search=bool(grid.hit),
            depth=len(grid.loops),
            writes=list(self.captures.owners.values()),
            pointers=self.captures.pointers,
            lists=[(owners.index(cursor.owner), cursor.item_size) for cursor in grid.cursors],
            result_words=sum(word_count(cell.kind) for cell in grid.results),
            state_bytes=self._state_bytes,
            scan_bytes=self._scan_bytes,
            may_give_up=bool(grid.scan and open_exits((*grid.scan.summary, *grid.scan.advance))),
            may_fail=self._w.may_fail or self._w.polls,
            may_share=bool(grid.shared),
            prefers_teams=grid.prefers_teams,
            has_loops=has_loop(grid.partials.body),
            draws=bool(grid.generators),
        )

    def text(self) -> str:
        parameters, unpacking = list(protocol.COMMON_PARAMETERS), []
        for expr, name in self.captures.names.items():
            if expr.kind is ScalarType.POINTER:
                parameters.append(
                    f"char* {'__restrict__ ' * self.captures.is_read_only(expr)}{name}"
                )
            elif expr.kind is ScalarType.I64:
                parameters.append(f"i64 {name}")
            else:
                words = [f"{name}_{k}" for k in range(word_count(expr.kind))]
                parameters += (f"i64 {word}" for word in words)
                value = expressions.from_words(expr.kind, words)
                unpacking.append(f"    const {type_of(expr.kind)} {name} = {value};")
        rows = (", ".join(parameters[k : k + 5]) for k in range(0, len(parameters), 5))
        listed = ",\n    ".join(rows)
        return "\n".join(
            f'extern "C" __global__ void __launch_bounds__({protocol.MOST_THREADS}) {name}(\n'
            f"    {listed}\n) {{\n" + "\n".join([*unpacking, *lines]) + "\n}\n"
            for name, lines in self._bodies.items()
        )

    @contextmanager
    def _kernel(self, suffix: str) -> Iterator[None]:
        w = self._w
        w.lines, w.cells = [], {}
        yield
        lines, w.lines = w.lines, []
        w.line("if (status && ap::is_skipped(status, parity)) return;")
        w.line("const ap::Team team(lanes);")
        if self.slab.slots:
            w.line("char* const slab = slabs + team.number * slab_bytes;")
        w.line("i64 item = ap::LAST;")
        if self._grid.scan:
            w.line("bool gave_up = false;")
        for cell in list(w.cells):
            value = self.captures.name(cell) if cell in self._given else "{}"
            w.line(f"{type_of(cell.kind)} {w.name(cell)} = {value};")
        self._bodies[self._name + suffix] = w.lines + lines

    @contextmanager
    def _each_item(self, *, in_runs: bool) -> Iterator[None]:
        """A team takes its items in increasing order, so it meets its first failure first."""
        w, loops, given = self._w, self._grid.loops, self.captures.name
        lengths = self._grid.lengths
        written = len(w.lines)

        def set_indices(number: str, count: int) -> None:
            w.line(f"i64 rest = {number};")
            for k in reversed(range(count)):
                position = f"ap::peel(rest, {given(lengths[k], 'length')})" if k else "rest"
                w.define(loops[k].index, f"{w.text(loops[k].start)} + {position}")

        if self.shape == "tiles":
            rows = "(i64)blockIdx.y * blockDim.y + threadIdx.y"
            width = given(lengths[-1], "length")
            with w.braces(f"for (i64 row = {rows}; row < run; row += (i64)gridDim.y * blockDim.y)"):
                set_indices("row", len(loops) - 1)
                steps = f"column < {width}; column += ap::thread_count()"
                with w.braces(f"for (i64 column = ap::thread_number(); {steps})"):
                    w.line(f"item = row * {width} + column;")
                    w.define(loops[-1].index, f"{w.text(loops[-1].start)} + column")
                    yield
        else:
            head = "for (item = team.number; item < items; item += team.count)"
            if in_runs:
                end = "ap::min((team.number + 1) * run, items)"
                head = f"for (item = team.number * run; item < {end}; ++item)"
            with w.braces(head):
                set_indices("item", len(loops))
                yield
        if any("goto stopped;" in line for line in w.lines[written:]):
            w.line("stopped:")
        w.line("item = ap::LAST;")

    def _write_find(self) -> None:
        w, partials = self._w, self._grid.partials
        with self._kernel("_find"):
            w.is_finding = True
            w.body(partials.opening)
            w.line("u32 taken = 0;")
            with self._each_item(in_runs=False):
                is_due = f"taken++ % {1 if has_loop(partials.body) else _ITEMS_BETWEEN_LOOKS} == 0"
                w.line(f"if ({is_due} && team.any(ap::is_past_hit(results, item))) break;")
                w.body(partials.body)
            w.is_finding = False

    def _scan_state(self, scan: ScanPlan) -> SharedCells:
        w = self._w
        if self.shape == "scan":
            w.jumps[scan.give_up] = "gave_up = true;"
            state = w.state(scan.results, scan.advance, gives_up=True)
        else:
            state = SharedCells(w, w.fresh("Summary"), "", list(scan.results), [])
            state.declare(gives_up=True)
        self._scan_bytes = max(state.most_bytes, 8 * sum(word_count(c.kind) for c in scan.cells))
        return state

    def _summarise(self, scan: ScanPlan) -> None:
        """Leaves in the summary's cells what this thread's items do."""
        w, loop, end = self._w, scan.summary[-1], self._w.fresh("summed")
        assert isinstance(loop, ir.For)
        w.jumps[scan.give_up] = f"gave_up = true; goto {end};"
        with w.braces():
            w.body(scan.summary[:-1])
            with w.leaving_by(f"goto {end};"), self._each_item(in_runs=True):
                w.body(loop.body)
        if any(end in line for line in w.lines):
            w.line(f"{end}:;")

    def _write_sum(self, scan: ScanPlan) -> None:
        w = self._w
        with self._kernel("_sum"):
            state = self._scan_state(scan)
            self._summarise(scan)
            if self.shape == "linear":
                w.line(state.store("partials", "team.number", state.packed()))
                return
            self._hand_over(state)

    def _hand_over(self, state: SharedCells) -> None:
        w = self._w
        w.line(f"const auto total = ap::across_block({state.packed()}, team.size, {state.join});")
        w.line(f"if (!threadIdx.x) {state.store('partials', 'blockIdx.x', 'total')}")

    def _write_carry(self, scan: ScanPlan) -> None:
        with self._kernel("_carry"):
            state = self._scan_state(scan)
            if self.shape == "linear":
                self._carry_in_order(scan, state)
            else:
                self._carry_together(scan, state)

    def _carry_together(self, scan: ScanPlan, state: SharedCells) -> None:
        w = self._w
        w.line(f"const auto initial = {state.packed()};")
        w.body(scan.summary[:-1])
        w.line(f"const auto nothing = {state.packed()};")
        each = self._join_own_partials(state, "nothing")
        w.line(f"own = ap::before_thread(initial, own, nothing, {state.join});")
        with w.braces(each):
            w.line(state.store("starts", "k", "own"))
            w.line(f"own = {state.join}(own, {state.load('partials', 'k')});")
        w.line("if (own.gave_up) ap::store<i64>(results, 1);")
        with w.braces("if (threadIdx.x == blockDim.x - 1)"):
            state.unpack("own", scan.cells)
            self._report(self._grid.scanned)

    def _join_own_partials(self, state: SharedCells, nothing: str) -> str:
        """Leaves in `own` the join of a thread's stretch of them. Gives the head of its loop."""
        w = self._w
        w.line(
            "const i64 each = (blocks + blockDim.x - 1) / blockDim.x, from = threadIdx.x * each;"
        )
        head = "for (i64 k = from; k < ap::min(from + each, blocks); ++k)"
        w.line(f"auto own = {nothing};")
        w.line(f"{head} own = {state.join}(own, {state.load('partials', 'k')});")
        return head

    def _carry_in_order(self, scan: ScanPlan, summary: SharedCells) -> None:
        w, start = self._w, self._start_state()
        w.jumps[scan.give_up] = "ap::store<i64>(results, 1); return;"
        with w.braces("for (i64 k = 0; k * run < items; ++k)"):
            w.line(start.store("starts", "k", start.packed()))
            w.line(f"const auto summary = {summary.load('partials', 'k')};")
            w.line(f"if (summary.gave_up) {{ {w.jumps[scan.give_up]} }}")
            summary.unpack("summary", scan.results, scan.results.__getitem__)
            w.body(scan.advance)
        self._report(self._grid.scanned)

    def _start_state(self) -> SharedCells:
        start = SharedCells(self._w, self._w.fresh("Start"), "", self._grid.scanned, [])
        start.declare(gives_up=False)
        return start

    def _begin_scan(self, scan: ScanPlan) -> None:
        w, scanned = self._w, self._grid.scanned
        if self.shape == "linear":
            start = self._start_state()
            with w.braces("if (team.number * run < items)"):
                start.unpack(start.load("starts", "team.number"), scanned)
            return
        state = self._scan_state(scan)
        with w.braces():
            w.body(scan.summary[:-1])
        w.line(f"const auto nothing = {state.packed()};")
        self._summarise(scan)
        first = state.load("starts", "blockIdx.x")
        state.unpack(
            f"ap::before_thread({first}, {state.packed()}, nothing, {state.join})", scanned
        )

    def _reduction_state(self) -> SharedCells:
        with self._w.leaving_by(""):
            state = self._w.state(self._grid.partials.results, self._grid.partials.merge)
        self._state_bytes = state.most_bytes
        return state

    def _write_main(self) -> None:
        w, grid = self._w, self._grid
        with self._kernel(""):
            if grid.scan:
                self._begin_scan(grid.scan)
            state = self._reduction_state() if grid.reduced else None
            w.body(grid.partials.opening)
            self._open_copies()
            seeks = self._open_streams()
            with self._each_item(in_runs=self.shape in ("ordered", "scan", "linear")):
                for seek in seeks:
                    w.line(seek)
                w.body(grid.partials.body)
            self._merge_copies()
            if grid.scan:
                # So that a total has the bits of the last running value.
                with w.braces("if (team.number == (items - 1) / run)"):
                    self._report(grid.scanned)
            if state:
                self._hand_over(state)

    def _write_join(self) -> None:
        w = self._w
        with self._kernel("_join"):
            state = self._reduction_state()
            w.line(f"const auto initial = {state.packed()};")
            w.body(self._grid.partials.opening)
            self._join_own_partials(state, state.packed())
            w.line(f"own = ap::across_block(own, 1, {state.join});")
            with w.braces("if (!threadIdx.x)"):
                state.unpack(f"{state.join}(initial, own)", self._grid.reduced)
                self._report(self._grid.reduced)

    def _report(self, cells: Sequence[Var]) -> None:
        position = protocol.FIRST_RESULT
        for cell in self._grid.results:
            for word in expressions.to_words(cell.kind, self._w.name(cell)):
                if cell in cells:
                    self._w.line(f"ap::store(results + {8 * position}, {word});")
                position += 1

    def _open_streams(self) -> list[str]:
        w, seeks = self._w, []
        for draw, each in self._grid.generators.items():
            record = ir.Array(
                "generator", ScalarType.U64, draw.owner, draw.state, (ZERO,), (integer(8),)
            )
            core = (ir.Load(record, (integer(CORE + k),)) for k in range(PCG64.core_words))
            words = ", ".join(self.captures.name(word, "generator") for word in core)
            name = w.streams[draw.state] = w.fresh("stream")
            w.line(f"ap::Pcg<{str(draw.engine != PCG64.name).lower()}> {name}({words});")
            seeks.append(f"{name}.seek((u64)item * {self.captures.name(each, 'draws')});")
        return seeks

    def _for_each_copy(self, write: Callable[[ArrayReduction, str], None]) -> None:
        for reduction in self._copied:
            size, end = (
                reduction.array.kind.size,
                self._w.text(times(product(reduction.array.shape), reduction.array.kind.size)),
            )
            with self._w.braces(
                f"for (i64 k = threadIdx.x * {size}; k < {end}; k += blockDim.x * {size})"
            ):
                write(reduction, f"{self._w.accumulators[reduction.array]} + k")

    def _open_copies(self) -> None:
        """Each block accumulates in its shared memory, after the states of its warps."""
        w = self._w
        offset: Expr = integer(protocol.WARP * max(self._state_bytes, self._scan_bytes))
        for reduction in self._copied:
            name = w.fresh("accumulators")
            shared = f"(char*)shared_words + {w.text(offset)}"
            w.line(f"char* const {name} = has_copies ? {shared} : {w.text(reduction.array.data)};")
            w.accumulators[reduction.array], offset = name, plus(offset, _bytes_of(reduction))
        if self._copied:
            with w.braces("if (has_copies)"):
                self._for_each_copy(
                    lambda reduction, address: w.line(
                        f"ap::store({address}, {w.text(identity_of(reduction))});"
                    )
                )
                w.line("__syncthreads();")

    def _merge_copies(self) -> None:
        w = self._w

        def merge(reduction: ArrayReduction, address: str) -> None:
            kind = reduction.array.kind
            w.line(f"const auto part = ap::load<{type_of(kind)}>({address});")
            words = (
                expressions.to_words(kind, text)
                for text in ("part", w.text(identity_of(reduction)))
            )
            with w.braces(f"if ({' || '.join(map('{} != {}'.format, *words))})"):
                w.combine(
                    reduction, f"{w.text(reduction.array.data)} + k", "part", is_uniform=False
                )

        if self._copied:
            with w.braces("if (has_copies)"):
                w.line("__syncthreads();")
                self._for_each_copy(merge)


def _is_worth_a_copy(reduction: ArrayReduction) -> bool:
    array = reduction.array
    is_dense = array.strides == dense_strides(array.kind, array.shape, range(len(array.shape)))
    return is_dense and reduction.operation != MARK


def _bytes_of(reduction: ArrayReduction) -> Expr:
    """Rounded up to whole words."""
    return op("and", plus(times(product(reduction.array.shape), reduction.array.kind.size), 7), -8)
