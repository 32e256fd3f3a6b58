"""Statement code generation: planned statements in one LLVM function."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import assert_never

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.dataflow.intervals import Intervals
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.algebra import (
    TRUE,
    all_of,
    conjuncts,
    is_op,
    linear_terms,
    op,
    product,
    subexpressions,
    times,
    usual_case,
)
from autopar.analysis.ir.operations import TABLE
from autopar.analysis.ir.parallel import ParallelFor
from autopar.analysis.ir.traversal import assigned, expressions, has_loop, is_pure, open_exits, walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import (
    directives,
    external_calls,
    fp_flags,
    helpers,
    prefetch,
    random,
)
from autopar.backends.cpu.codegen.expressions import SCALAR_PLAN, CodegenUnit, ExpressionWriter
from autopar.backends.cpu.codegen.root_table import RootTable
from autopar.backends.cpu.runtime import abi, undo_log
from autopar.backends.llvm.builder import (
    F32,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Function,
    Operand,
    Slot,
    SsaValue,
)
from autopar.backends.parallel.fork_join import Fork, FreeDead
from autopar.backends.plan import TimedNest
from autopar.backends.schedule.directives import Directive
from autopar.backends.schedule.loop_kinds import LoopKind
from autopar.backends.vector.vectorise import VectorPlan

_TICK_BITS = 5
_COST_OF_A_TICK = 1 << _TICK_BITS
_CHEAP_ITEM = 8
_VECTOR_BYTES, _WORTH_ALIGNING = 32, 1024
_MODEST = 1 << 56


class StatementWriter(ExpressionWriter, ABC):
    """The function ends at `exit`, with the reason in `status`."""

    appends_rarely = False
    looks_ahead = True
    prefetched: frozenset[Expr] = frozenset()  # the arrays whose rows a loop around has asked for
    outlined: Collection[Stmt] = ()  # the loops that get functions of their own

    def __init__(self, f: Function, task: SsaValue, unit: CodegenUnit) -> None:
        super().__init__(f, unit)
        self.task, self.exit = task, f.label()
        self.status = f.variable(I32, abi.OK)
        self.budget = f.variable(I64, abi.BUDGET(task).get())  # a copy that can live in a register
        self._labels: dict[ir.Label, str] = {}
        self._iteration: SsaValue | None = (
            None  # of the region's first statement, if that is a loop
        )
        self._kept_bits: dict[str, Slot] | None = None  # see `_keep`

    @abstractmethod
    def parallel_for(self, loop: ParallelFor) -> None: ...

    def recursive(self, statement: Stmt) -> None:
        self.unit.write_recursion(self, statement)

    def call_outlined(self, nest: Stmt) -> None:
        raise NotImplementedError("only the entry function and chunks are split")

    def finish(self, statement: ir.RegionExit) -> None:
        raise NotImplementedError("only the function that Python calls can end the region")

    def start_nest(self, nest: TimedNest) -> None:
        raise NotImplementedError("only the function that Python calls holds outermost loops")

    def in_step(self, wave: SsaValue) -> AbstractContextManager[None]:
        raise NotImplementedError("only a chunk can follow another")

    def direct(self, block: ir.Block) -> None:
        directives.write(self, block, None)

    def store_element(self, s: ir.Store) -> None:
        self.store(self.element(s.array, s.indices, writes=True), s.array.owner, s.value)

    def stop(self, status: Operand) -> None:
        self.status.set(status)
        self.f.jump(self.exit)

    def stop_unless_ok(self, status: SsaValue) -> None:
        with self.f.when(status.ne(abi.OK), rare=True):
            self.stop(status)

    @contextmanager
    def labelled(self, label: ir.Label) -> Iterator[None]:
        with self.f.block() as self._labels[label], self.scope():
            yield

    def place_of(self, label: ir.Label) -> str:
        return self._labels[label]

    def body(self, body: Iterable[Stmt]) -> None:
        with self.scope():
            self.each(body)

    def each(self, body: Iterable[Stmt]) -> None:
        """Writes the statements, and leaves their variables in scope."""
        body = tuple(body)
        kept = fp_flags.results_to_keep(body) if self.unit.reads_fp_flags else set()
        roots = RootTable(self, body)
        for s in body:
            match s:
                case _ if s in self.outlined:
                    self.call_outlined(s)
                case ir.Assign(target, value):
                    self.assign(target, value)
                    for part in self.parts(target) if target in kept else ():
                        self._keep(part)
                case ir.Store():
                    self._journal(s)
                    self.store_element(s)
                case ir.RecursiveFunction() | ir.Call() | ir.Return() | FreeDead() | Fork():
                    self.recursive(s)
                case ir.Allocate():
                    self._allocate(s, roots)
                case ir.Append():
                    self._append(s, TRUE)
                case ir.Resize(owner, length, item_size):
                    if item_size:
                        self.reserve(self.value(owner), self.value(length), item_size)
                    self.set_length(self.value(owner), self.value(length))
                case ir.RngOp():
                    random.write(self, s)
                case ir.ExternalCall():
                    self._call_external(s)
                case ir.Check():
                    self._check(s)
                case ir.If():
                    self._if(s)
                case ParallelFor():
                    with self.scope():
                        self.parallel_for(s)
                case ir.For():
                    self._for(s, s.plan if isinstance(s.plan, VectorPlan) else SCALAR_PLAN)
                case ir.While(inner):
                    with self.f.forever():
                        self.body(inner)
                        self.tick(inner)
                case ir.Block(plan=Directive()):
                    self.direct(s)
                case ir.Block(label, inner):
                    if isinstance(s.plan, TimedNest):
                        self.start_nest(s.plan)
                    with self.labelled(label):
                        self.each(inner)
                case ir.Exit(label):
                    self.f.jump(self._labels[label])
                case ir.RegionExit():
                    self.finish(s)
                case _:
                    assert_never(s)

    def words(self, values: Sequence[SsaValue]) -> SsaValue:
        """The address of a copy of some values on the stack, a word for each."""
        memory = self.f.reserve(f"[{max(len(values), 1)} x i64]")
        for k, value in enumerate(values):
            (memory + k * WORD).store(value)
        return memory

    def _keep(self, result: SsaValue) -> None:
        """Makes LLVM compute it. In a loop its bits join a reduction, which can be vectorised."""
        bits = result.convert("bitcast", I32 if result.type == F32 else I64)
        if self._kept_bits is None:
            self.f.do(f"store volatile {bits}, {self.f.reserve(bits.type)}")
            return
        if bits.type not in self._kept_bits:
            self._kept_bits[bits.type] = self.f.zeroed_variable(bits.type)
        self._kept_bits[bits.type].set(self._kept_bits[bits.type].get() | bits)

    def _journal(self, s: ir.Store) -> None:
        if not self.unit.journaled.isdisjoint(self.unit.aliasing.sources(s.array.owner)):
            address, size = self.address(s.array, s.indices), s.array.kind.size
            for offset in range(0, size, WORD):
                self.stop_unless_ok(undo_log.record(self.task, address + offset, min(size, WORD)))

    def _call_external(self, call: ir.ExternalCall) -> None:
        if call.extents:
            # Polling first lets other threads have the GIL during a long call, as NumPy does.
            left = self.budget.get() - (self.value(product(call.extents)) >> _TICK_BITS)
            self.budget.set(left)
            with self.f.when(left < 0, rare=True):
                self.poll()
        external_calls.write(self, call)

    def _allocate(self, s: ir.Allocate, table: RootTable) -> None:
        if s.place != "arena":
            assert isinstance(s.size, ir.Const)
            memory = self.scratch(s.owner if s.place == "stack" else s.place, s.size.value)
            if s.place == "stack":  # even for `np.empty`, as LLVM takes a read of garbage for a bug
                self.f.call("memset", PTR, memory, self.f.constant(I32, 0), s.size.value)
            self.bind(s.owner, (memory,))
            self.bind(s.data, (memory,))
            return
        f, roots = self.f, table.holding(s.roots)
        buffer = f.call(
            "autopar_allocate",
            PTR,
            self.task,
            self.value(s.size),
            int(s.zeroed),
            roots,
            len(s.roots),
        )
        with f.when(buffer.eq(0), rare=True):
            self.stop(abi.NO_MEMORY)
        self.bind(s.owner, (buffer,))
        self.bind(s.data, (self.head(buffer, abi.DATA),))

    def reserve(self, buffer: SsaValue, length: SsaValue, item_size: int) -> None:
        size, is_absurd = helpers.with_overflow("umul", length, length.like(item_size))
        with self.f.when(
            is_absurd | size.compare("ugt", self.head(buffer, abi.CAPACITY)), rare=True
        ):
            self.stop_unless_ok(
                self.f.call("autopar_grow", I32, buffer, is_absurd.select(size.like(-1), size))
            )

    def _append(self, s: ir.Append, condition: Expr) -> None:
        """Always writes the item, and counts it if the condition holds: no branch to mispredict."""
        buffer, item_size = self.value(s.owner), sum(field.kind.size for field in s.fields)
        length = self.head(buffer, abi.LENGTH)
        end = (length + 1) * item_size
        with self.f.when(end > self.head(buffer, abi.CAPACITY), rare=True):
            self.stop_unless_ok(self.f.call("autopar_grow", I32, buffer, end))
        address = self.head(buffer, abi.DATA) + length * item_size
        for field in s.fields:
            self.store(address, s.owner, field)
            address += field.kind.size
        self.set_length(buffer, length + self.value(condition).convert("zext", I64))

    def _check(self, check: ir.Check) -> None:
        condition, f = check.condition, self.f
        if not (
            isinstance(condition, ir.Op)
            and condition.name == "within"
            and is_op(condition.operands[0], "wrap")
        ):
            self._require(check)
            return
        # One comparison settles an index that is in bounds as it stands.
        wrapped, length = condition.operands
        assert isinstance(wrapped, ir.Op)
        index = f.variable(I64, self.value(wrapped.operands[0]))
        is_plain = self.value(ir.Op("within", condition.kind, (wrapped.operands[0], length)))
        with f.when(~is_plain, rare=True), self.scope():
            self._require(check)
            index.set(self.value(wrapped))
        self.bind(wrapped, (index.get(),))

    def _require(self, check: ir.Check) -> None:
        is_unusual = ~self.value(usual_case(check.condition))
        with (
            self.f.when(is_unusual, rare=True),
            self.scope(),
            self.f.when(~self.value(check.condition)),
            self.f.block() as resumed,
        ):
            if check.resumable:
                place = self.value(check.operands[0]) + check.failure * abi.WARNING_KINDS
                self.f.jump_if(self.f.call("autopar_warn", I32, self.task, place).eq(0), resumed)
            if check.replays:
                iteration = self.f.constant(I64, -1) if self._iteration is None else self._iteration
                (self.task + (abi.FAILURE_WORDS + abi.FAILED_ITERATION * WORD)).store(iteration)
            abi.FAILURE_SITE(self.task).set(check.failure)
            for k, operand in enumerate(check.operands):
                (self.task + (abi.FAILURE_WORDS + k * WORD)).store(self.value(operand))
            self.stop(abi.FAILED)

    def _if(self, branch: ir.If) -> None:
        match branch:
            case ir.If(condition, (*before, ir.Append(owner) as append), ()) if (
                not self.appends_rarely
            ):
                if _is_cheap(before) and not self.unit.aliasing.may_be_null(owner):
                    with self.scope():
                        self.each(before)
                        self._append(append, condition)
                    return
        is_taken = self.value(branch.condition)
        conditions = [s.condition for s in branch.then if isinstance(s, ir.Check)]
        with self.f.block() as end:
            if not branch.otherwise and len(conditions) == len(branch.then):
                # That no check fails is easier to predict than whether the checks apply.
                failing, is_modest = (
                    self.f.label(),
                    all_of(_sufficient(c, self.unit.intervals) for c in conditions),
                )
                is_doubtful = ~self.value(is_modest)
                if not set(conditions).isdisjoint(conjuncts(is_modest)):
                    is_doubtful &= is_taken
                self.f.jump_if(is_doubtful, failing, rare=True, whole=True)
                self.f.jump(end)
                self.f.place(failing)
                self.f.call("llvm.sideeffect", VOID)  # or LLVM would merge the two tests again
            with self.f.when(is_taken):
                self.body(branch.then)
                self.f.jump(end)
            self.body(branch.otherwise)

    def _for(self, loop: ir.For, vector_plan: VectorPlan) -> None:
        f, module, hints = self.f, self.f.module, []
        start, stop = self.value(loop.start), self.value(loop.stop)
        if vector_plan.hides_length:
            stop = self._opaque(stop)
        zero = self._opaque(stop.like(0)) if vector_plan.hides_index else None
        if vector_plan.aligned:
            start = self._run_to_boundary(loop, vector_plan.aligned, start, stop)
        outer = self.vector_plan, self.access_group, self._iteration, self._kept_bits
        self.vector_plan = vector_plan
        self._kept_bits = None if has_loop(loop.body) or open_exits(loop.body) else {}
        if vector_plan.is_independent:
            group = module.distinct_metadata(names_itself=False)
            self.access_group = f", !llvm.access.group {group}"
            hints.append(module.metadata('!"llvm.loop.parallel_accesses"', group))
        if vector_plan.vectors is not None:
            count = f"i32 {max(vector_plan.vectors, 1)}"
            hints.append(module.metadata('!"llvm.loop.interleave.count"', count))
            if not vector_plan.vectors:
                hints.append(module.metadata('!"llvm.loop.vectorize.width"', "i32 1"))
        elif vector_plan.hides_length:
            hints.append(module.metadata('!"llvm.loop.interleave.count"', "i32 1"))
        elif vector_plan.is_wide and (size := _elementary_size(loop.body, self.unit.from_libm)):
            # Their long chains of dependent steps overlap only if LLVM lays two side by side.
            hints.append(module.metadata('!"llvm.loop.interleave.count"', "i32 2"))
            if size < WORD:
                hints.append(
                    module.metadata('!"llvm.loop.vectorize.width"', f"i32 {_VECTOR_BYTES // size}")
                )
        if vector_plan.is_rare or vector_plan is SCALAR_PLAN:
            hints.append(module.metadata('!"llvm.loop.vectorize.width"', "i32 1"))
            hints.append(module.metadata('!"llvm.loop.interleave.count"', "i32 1"))
            hints.append(module.metadata('!"llvm.loop.unroll.disable"'))
        counts_each = (
            vector_plan is SCALAR_PLAN or vector_plan.is_rare or bool(open_exits(loop.body))
        )
        if not counts_each:
            self.budget.set(
                self.budget.get() - f.intrinsic("smax", stop - start, 0) * _ticks(loop.body)
            )
        with (
            f.count(start, stop, f", !llvm.loop {module.distinct_metadata(*hints)}") as index,
            self.scope(),
        ):
            self.bind(loop.index, (index if zero is None else index.binary("add nsw", zero),))
            if loop.span.number == 0 and not loop.from_numpy:
                self._iteration = index
            with self.in_step(index) if loop.plan is LoopKind.IN_STEP else nullcontext():
                if self.looks_ahead and not (vector_plan.is_wide or vector_plan.is_rare):
                    prefetch.write_body(self, loop)
                else:
                    self.body(loop.body)
            if counts_each:
                self.tick(loop.body)
        for bits in self._kept_bits.values() if self._kept_bits else ():
            f.do(f"store volatile {bits.get()}, {f.reserve(bits.type)}")
        self.vector_plan, self.access_group, self._iteration, self._kept_bits = outer

    def _opaque(self, value: SsaValue) -> SsaValue:
        """The same value, of which LLVM knows nothing."""
        slot = self.f.reserve(value.type)
        self.f.do(f"store volatile {value}, {slot}")
        return self.f.emit(value.type, f"load volatile {value.type}, {slot}")

    def _run_to_boundary(
        self, loop: ir.For, store: ir.Store, start: SsaValue, stop: SsaValue
    ) -> SsaValue:
        """Runs the iterations before the store is aligned for a vector, if many are to follow."""
        reached, size = self.f.variable(I64, start), store.array.kind.size
        with self.f.when(stop - start > _WORTH_ALIGNING // size), self.scope():
            self.bind(loop.index, (start,))
            address = self.address(store.array, store.indices).convert("ptrtoint", I64)
            reached.set(start + (-address & (_VECTOR_BYTES - 1)) / size)
        with self.scope():
            head, end = Var("low", ScalarType.I64), Var("high", ScalarType.I64)
            self.bind(head, (start,))
            self.bind(end, (reached.get(),))
            self._for(replace(loop, start=head, stop=end, plan=None), VectorPlan(is_rare=True))
        return reached.get()

    def tick(self, body: ir.Body) -> None:
        """Charges for one pass through the statements, and now and then asks whether to stop."""
        left = self.budget.get() - (1 if has_loop(body) else _ticks(body))
        self.budget.set(left)
        with self.f.when(left < 0, rare=True):
            self.poll()

    def poll(self) -> None:
        self.budget.set(abi.FULL_BUDGET)
        self.stop_unless_ok(self.f.call("autopar_poll", I32, self.task))


def _elementary_size(body: ir.Body, from_libm: frozenset[str]) -> int:
    """The size of the widest float that an inlined elementary function works on, or zero."""
    parts = [part for s in walk(body) for e in expressions(s) for part in subexpressions(e)]
    calls = [part for part in parts if isinstance(part, ir.Op) and TABLE[part.name].in_libm]
    return (
        0
        if any(call.name in from_libm for call in calls)
        else max((call.kind.size for call in calls), default=0)
    )


def _ticks(body: ir.Body) -> int:
    return 1 + int(sum(map(cost_of, walk(body)))) // _COST_OF_A_TICK


def _sufficient(condition: Expr, intervals: Intervals) -> Expr:
    """For an overflow check on a linear form, a cheaper test that its neighbours can share."""
    match condition:
        case ir.Op("add_fits" | "sub_fits", _, operands) if operands[0].kind is ScalarType.I64:
            forms = list(operands)
        case ir.Op(
            "mul_fits", _, (ir.Const() as factor, other) | (other, ir.Const() as factor)
        ) if other.kind is ScalarType.I64:
            forms = [times(other, factor)]
        case _:
            return condition
    parts = [linear_terms(form) for form in forms]
    reach = sum(abs(offset) + _MODEST * sum(abs(f) for _, f in terms) for terms, offset in parts)
    atoms = [atom for terms, _ in parts for atom, _ in terms]
    above = (op("le", -_MODEST, atom) for atom in atoms if intervals.of(atom)[0] < -_MODEST)
    below = (op("le", atom, _MODEST) for atom in atoms)
    return all_of([*above, *below]) if reach < ScalarType.I64.most else condition


def _is_cheap(statements: Sequence[Stmt]) -> bool:
    """Whether running them needlessly does no harm, and costs less than a mispredicted branch."""
    is_harmless = all(map(is_pure, statements)) and not any(v.is_cell for v in assigned(statements))
    return is_harmless and sum(map(cost_of, statements)) <= _CHEAP_ITEM
