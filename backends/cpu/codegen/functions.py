"""Function code generation: a recursive function as a native one.

The function takes the task, a record of what it needs from outside, the budget and the parameters.
It gives back the budget, or else a status as a negative number, and then the results. Each run
allocates from an arena of its own, and hands its caller only the buffers that it returns.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autopar.analysis import ir
from autopar.analysis.dataflow.cost import cost_of
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.calls import free_variables, open_calls
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen.arithmetic import Parts
from autopar.backends.cpu.codegen.expressions import part_types
from autopar.backends.cpu.codegen.parallel_for import LaunchWriter
from autopar.backends.cpu.codegen.statements import StatementWriter
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import (
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    Function,
    Module,
    SsaValue,
)
from autopar.backends.parallel.fork_join import Fork

# The head of the record. The variables follow.
FLOOR, STATE, IS_PROBE, TEAM = Field(0, PTR), Field(8, PTR), Field(16, I64), Field(24, PTR)
_HEAD_BYTES = 32

# Statuses that never leave the statement that calls the function.
TOO_LONG, _FIRST_JUMP = 99, 100
_MOST_INLINED = 80  # statements
_MOST_IN_A_BASE_CASE = 20  # simple instructions
_REPEATABLE = ir.Assign | ir.Check | ir.If | ir.Block | ir.Exit


def types_of(cells: Sequence[Var]) -> list[str]:
    return [type for cell in cells for type in part_types(cell.kind)]


def read_cells(values: StatementWriter, cells: Sequence[Var]) -> list[SsaValue]:
    return [part for cell in cells for part in values.parts(cell)]


def write_cells(values: StatementWriter, cells: Sequence[Var], parts: Sequence[SsaValue]) -> None:
    for slot, part in zip((s for cell in cells for s in values.slots(cell)), parts, strict=True):
        slot.set(part)


class Callee:
    """One recursive function, as those who call it see it."""

    def __init__(self, function: ir.RecursiveFunction, caller: StatementWriter) -> None:
        self.function, self.unit = function, caller.unit
        self.name = f"function.{caller.f.name}.{caller.f.label()}"
        self.record = Var("record", ScalarType.POINTER)
        outer = caller.callee if isinstance(caller, FunctionWriter) else None
        self.visible: dict[str, Callee] = {**(outer.visible if outer else {}), function.name: self}
        self.jumps: dict[ir.Label, int] = outer.jumps if outer else {}  # the status for each
        self.result_types = [I64, *types_of(function.results)]
        self.offsets: dict[Var, int] = {}
        self.size = _HEAD_BYTES

    @property
    def result_type(self) -> str:
        return f"{{ {', '.join(self.result_types)} }}"

    def offset_of(self, variable: Var) -> int:
        if variable not in self.offsets:
            self.offsets[variable] = self.size
            self.size += WORD * len(part_types(variable.kind))
        return self.offsets[variable]

    def status_for(self, label: ir.Label) -> int:
        return self.jumps.setdefault(label, _FIRST_JUMP + len(self.jumps))

    def define(self, module: Module) -> None:
        """Two things halve the calls: a small function is inlined once, and so is a base case."""
        statements = list(walk(self.function.body))
        is_small = len(statements) <= _MOST_INLINED and not any(
            isinstance(s, ir.For | ir.RecursiveFunction | ir.Allocate) for s in statements
        )
        signature = self.result_type, [PTR, PTR, I64, *types_of(self.function.parameters)]
        twin, base_case = f"{self.name}.twin", f"{self.name}.base_case"
        with module.function(self.name, *signature, attributes="noinline") as f:
            FunctionWriter(f, self, twin if is_small else base_case).write(looks_around=True)
        if is_small:
            with module.function(twin, *signature, attributes="alwaysinline") as f:
                FunctionWriter(f, self, base_case).write(looks_around=False)
        with module.function(base_case, *signature, attributes="alwaysinline") as f:
            _InlinedBaseCase(f, self, self.name).write(looks_around=False)

    def fill_record(self, caller: StatementWriter) -> SsaValue:
        """Must come after the functions, which find out what they need as they are written."""
        f = caller.f
        record = f.reserve(f"[{self.size} x i8]")
        FLOOR(record).set(f.call("autopar_stack_floor", PTR))
        STATE(record).set(caller.state if isinstance(caller, LaunchWriter) else 0)
        IS_PROBE(record).set(
            IS_PROBE(caller.record).get() if isinstance(caller, FunctionWriter) else 0
        )
        for variable, offset in self.offsets.items():
            for k, part in enumerate(caller.parts(variable)):
                (record + (offset + k * WORD)).store(part)
        return record

    def invoke(self, f: Function, name: str, *arguments: SsaValue) -> list[SsaValue]:
        returned = f.call(name, self.result_type, *arguments)
        fields = enumerate(self.result_types)
        return [f.emit(type, f"extractvalue {returned}, {k}") for k, type in fields]


class FunctionWriter(LaunchWriter):
    """Writes the body of a function. Its own calls go to the function `following`."""

    def __init__(self, f: Function, callee: Callee, following: str) -> None:
        task, self.record, budget = f.arguments[:3]
        super().__init__(f, task, STATE(self.record).get(), callee.unit)
        self.callee, self.following, function = callee, following, callee.function
        self.budget.set(budget)
        self.bind(callee.record, (self.record,))
        self._outer_cells = free_variables(function.body) - set(function.parameters)
        self._fetched: dict[Var, Parts] = {}
        self._labels = self._jumps = _Jumps(f)
        self._returning = f.label()

    def parts(self, expr: Expr, flags: str = "") -> Parts:
        if not isinstance(expr, Var) or (
            expr not in self._outer_cells if expr.is_cell else expr in self._known
        ):
            return super().parts(expr, flags)
        if expr not in self._fetched:
            offset, types = self.callee.offset_of(expr), enumerate(part_types(expr.kind))
            with self.f.at_entry():
                self._fetched[expr] = tuple(
                    (self.record + (offset + k * WORD)).load(type) for k, type in types
                )
        return self._fetched[expr]

    def write(self, *, looks_around: bool) -> None:
        f, function = self.f, self.callee.function
        count = len(types_of(function.parameters))
        write_cells(self, function.parameters, f.arguments[3 : 3 + count])
        outer = abi.ARENA(self.task).get() if self._allocates() else None
        if outer is not None:
            abi.ARENA(self.task).set(0)
        if looks_around:
            here = f.call("llvm.stacksave.p0", PTR)
            with f.when(here.compare("ult", FLOOR(self.record).get()), rare=True):
                self.fail(function.too_deep)
            self.tick(function.body)
        self.body(function.body)
        f.terminate("unreachable")
        for label, place in self._jumps.outward.items():
            f.place(place)
            self.stop(self.callee.status_for(label))
        f.place(self.exit)
        self.wind_up(has_failed=True)
        self._leave(-self.status.get().convert("sext", I64), [], outer)
        f.place(self._returning)
        self.wind_up(has_failed=False)
        left = f.intrinsic("smax", self.budget.get(), 0) if self._may_overspend() else None
        self._leave(self.budget.get() if left is None else left, function.results, outer)

    def _allocates(self) -> bool:
        return any(isinstance(s, ir.Allocate) for s in walk(self.callee.function.body)) or any(
            call.name != self.callee.function.name for call in open_calls(self.callee.function.body)
        )

    def _may_overspend(self) -> bool:
        return any(
            isinstance(s, ir.For | ir.RecursiveFunction) for s in walk(self.callee.function.body)
        )

    def wind_up(self, *, has_failed: bool) -> None:
        """Ends whatever the run has begun."""

    def _leave(self, code: SsaValue, results: Sequence[Var], outer: SsaValue | None) -> None:
        f, parts = self.f, read_cells(self, results)
        if outer is not None:
            keep_only(self, [part for part in parts if part.type == PTR])
            adopt(f, self.task, outer)
        packed = SsaValue(f, self.callee.result_type, "zeroinitializer")
        for k, part in enumerate([code, *parts]):
            packed = f.emit(packed.type, f"insertvalue {packed}, {part}, {k}")
        f.ret(packed)

    def fail(self, failure: int) -> None:
        abi.FAILURE_SITE(self.task).set(failure)
        self.stop(abi.FAILED)

    def poll(self) -> None:
        with self.f.when(IS_PROBE(self.record).get().ne(0)):
            self.stop(TOO_LONG)
        super().poll()

    def recursive(self, statement: Stmt) -> None:
        match statement:
            case ir.Return():
                self.f.jump(self._returning)
            case ir.Call(name):
                callee = self.callee.visible[name]
                self.call(callee, self.following if callee is self.callee else callee.name)
            case Fork():
                pass
            case _:
                super().recursive(statement)

    def call(self, callee: Callee, name: str, *extra: SsaValue) -> None:
        arguments = read_cells(self, callee.function.parameters)
        record, budget = self.value(callee.record), self.budget.get()
        code, *results = callee.invoke(self.f, name, self.task, record, budget, *arguments, *extra)
        with self.f.when(code < 0, rare=True):
            self.stop((-code).convert("trunc", I32))
        self.budget.set(code)
        write_cells(self, callee.function.results, results)


class _InlinedBaseCase(FunctionWriter):
    """Writes the start of a function. At the first effect, or much work, it calls the whole."""

    _cost = 0.0

    def _allocates(self) -> bool:
        return False

    def each(self, body: Iterable[Stmt]) -> None:
        cost = self._cost
        for s in body:
            self._cost += cost_of(s)
            if self._cost > _MOST_IN_A_BASE_CASE or not isinstance(s, _REPEATABLE):
                self._call_the_whole()
                break
            super().each([s])
        self._cost = cost

    def _append(self, s: ir.Append, condition: Expr) -> None:
        with self.f.when(self.value(condition)):
            self._call_the_whole()

    def _call_the_whole(self) -> None:
        self.f.ret(self.f.call(self.following, self.f.result, *self.f.arguments))


class _Jumps(dict[ir.Label, str]):
    """A function's labels. One that it lacks lies outside the function."""

    def __init__(self, f: Function) -> None:
        self._f = f
        self.outward: dict[ir.Label, str] = {}

    def __missing__(self, label: ir.Label) -> str:
        return self.outward.setdefault(label, self._f.label())


def keep_only(values: StatementWriter, roots: Sequence[SsaValue]) -> None:
    """Frees every buffer of the task's arena but the roots."""
    module = values.f.module
    if not module.defines("keep_only"):
        with module.function("keep_only", VOID, [PTR, PTR, I64], attributes="noinline") as f:
            task, kept, count = f.arguments
            link = f.variable(PTR, abi.ARENA(task).address)
            with f.forever() as end, f.block() as following:
                buffer = link.get().load(PTR)
                f.jump_if(buffer.eq(0), end)
                with f.count(0, count) as k, f.when((kept + k * WORD).load(PTR).eq(buffer)):
                    link.set(abi.NEXT_BUFFER(buffer).address)
                    f.jump(following)
                link.get().store(abi.NEXT_BUFFER(buffer).get())
                f.call("autopar_discard", VOID, buffer)
                f.call("free", VOID, buffer)
    with values.f.when(abi.ARENA(values.task).get().ne(0)):
        values.f.call("keep_only", VOID, values.task, values.words(roots), len(roots))


def adopt(f: Function, task: SsaValue, buffers: SsaValue) -> None:
    """Puts a list of buffers at the end of the task's arena."""
    link = f.variable(PTR, abi.ARENA(task).address)
    with f.forever() as end:
        f.jump_if(link.get().load(PTR).eq(0), end)
        link.set(abi.NEXT_BUFFER(link.get().load(PTR)).address)
    link.get().store(buffers)
