"""Entry function generation: a region as a function that Python calls directly.

It takes a control record (see `abi`) or None, and the inputs, whose types the caller has
checked. It returns None if an assumption fails, and otherwise `(code, words, *arrays)`. The code is
the number of an outcome, or one of the negative codes in `abi`.
"""

from __future__ import annotations

from collections.abc import Callable

from autopar.analysis import ir
from autopar.analysis.ir.algebra import any_of, between, cast, op
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import outlining, recursion
from autopar.backends.cpu.codegen.arithmetic import Parts
from autopar.backends.cpu.codegen.expressions import CodegenUnit, ExpressionWriter, part_types
from autopar.backends.cpu.codegen.parallel_for import LaunchWriter
from autopar.backends.cpu.runtime import abi, cpython_abi, state
from autopar.backends.cpu.runtime.cpython_abi import python_constant
from autopar.backends.llvm.builder import (
    I1,
    I8,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Function,
    Module,
    SsaValue,
)
from autopar.backends.plan import Plan, TimedNest
from autopar.backends.schedule.loop_kinds import THREADS


def module_text(
    program: ir.Program,
    plan: Plan,
    writer: Callable[[Function, ir.Program, CodegenUnit], EntryWriter] | None = None,
) -> str:
    module = Module()
    # A poll changes nothing that a kernel reads, so loops may keep values in registers across it.
    module.declare(
        "autopar_poll",
        I32,
        [PTR],
        "cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)",
    )
    unit = CodegenUnit(module, program, plan.dependences, recursion.write)
    with module.function(abi.ENTRY_NAME, PTR, [PTR, PTR, I64], exported=True) as f:
        (writer or EntryWriter)(f, program, unit).write(plan.body)
    return module.text()


def _argument(f: Function, position: int) -> SsaValue:
    return (f.arguments[1] + position * WORD).load(PTR)


def _unbox(
    values: ExpressionWriter, program: ir.Program, declined: str, *, is_guarded: bool
) -> None:
    f = values.f
    for position, given in enumerate(program.inputs, 1):
        thing = _argument(f, position)
        if isinstance(given, ir.ScalarInput):
            values.bind(given.variable, _scalar(thing, given, declined))
            continue
        array = given.array
        values.bind(array.owner, (thing,))
        values.bind(array.data, (cpython_abi.ARRAY_DATA(thing).get(),))
        flags = cpython_abi.ARRAY_FLAGS(thing).get()
        values.bind(given.writeable, ((flags & cpython_abi.WRITEABLE).ne(0),))
        for field, variables in (
            (cpython_abi.ARRAY_SHAPE, array.shape),
            (cpython_abi.ARRAY_STRIDES, array.strides),
        ):
            words = field(thing).get()
            for axis, variable in enumerate(variables):
                limits = variable.limits if is_guarded and isinstance(variable, ir.Var) else None
                ends = limits and f.module.metadata(f"i64 {limits[0]}", f"i64 {limits[1] + 1}")
                word = (words + axis * WORD).load(I64, f", !range {ends}" if ends else "")
                values.bind(variable, (word,))


def _limits(given: ir.ScalarInput | ir.ArrayInput) -> list[tuple[ir.Var, tuple[int, int]]]:
    parts = (given.variable,) if isinstance(given, ir.ScalarInput) else given.array.parts
    return [(v, v.limits) for v in parts if isinstance(v, ir.Var) and v.limits]


def _write_guard(f: Function, program: ir.Program, unit: CodegenUnit) -> None:
    """Whether the inputs meet the assumptions, which can outnumber the region's statements."""
    values, declined = ExpressionWriter(f, unit), f.label()
    f.is_glue = True
    _unbox(values, program, declined, is_guarded=False)
    limits = (between(low, v, high) for g in program.inputs for v, (low, high) in _limits(g))
    for condition in (*limits, *program.assumptions):
        f.jump_if(~values.value(condition), declined, rare=True)
    f.ret(1)
    f.place(declined)
    f.ret(0)


def _scalar(thing: SsaValue, given: ir.ScalarInput, declined: str) -> Parts:
    f, kind = thing.function, given.variable.kind
    if given.type is bool:
        return (thing.eq(python_constant(f, "_Py_TrueStruct")),)
    if given.type is int:
        overflow = f.variable(I32)
        number = f.call("PyLong_AsLongLongAndOverflow", I64, thing, overflow.address)
        f.jump_if(overflow.get().ne(0), declined, rare=True)
        return (number,)
    # Python's float and complex, like NumPy's scalars, keep their value right after the header.
    if kind is ScalarType.BOOL:
        return ((thing + cpython_abi.HEADER).load(I8).ne(0),)
    return tuple(
        (thing + (cpython_abi.HEADER + k * kind.part.size)).load(type)
        for k, type in enumerate(part_types(kind))
    )


class EntryWriter(LaunchWriter):
    may_split = True

    def __init__(self, f: Function, program: ir.Program, unit: CodegenUnit) -> None:
        task, shared_state = (
            f.reserve(f"[{abi.TASK_BYTES} x i8]"),
            cpython_abi.ARRAY_DATA(f.arguments[0]).get(),
        )
        given, control = _argument(f, 0), f.variable(PTR, 0)
        with f.when(given.ne(python_constant(f, "_Py_NoneStruct"))):
            control.set(cpython_abi.ARRAY_DATA(given).get())
        f.call("autopar_begin", VOID, task, state.THREADS(shared_state).get(), control.get())
        with f.when(control.get().ne(0)), f.when(abi.RUNS_HANDLERS(control.get()).get().eq(0)):
            abi.NEXT_SIGNAL_CHECK(task).set(abi.NEVER)
        super().__init__(f, task, shared_state, unit)
        self._program, self._returning = program, f.label()
        self._result = f.variable(PTR, 0)
        self._stopwatch = self.words([f.constant(PTR, 0), f.constant(I64, 0)])

    def write(self, body: ir.Body) -> None:
        f, task, declined = self.f, self.task, self.f.label()
        with f.module.function("guard", I32, [PTR, PTR]) as guard:
            _write_guard(guard, self._program, self.unit)
        f.jump_if(f.call("guard", I32, *f.arguments[:2]).eq(0), declined, rare=True)
        _unbox(self, self._program, declined, is_guarded=True)
        is_worth_it = self._program.is_coarse or outlining.is_large(self._program.body)
        self.is_split = self.may_split and is_worth_it
        self.outlined = outlining.to_outline(body) if self.is_split else set()
        f.is_glue = outlining.is_glue(body, self.outlined)
        self.bind(THREADS, (abi.THREADS(task).get(),))
        for number, variable in enumerate(self.unit.decisions.runtime_params.values()):
            self.bind(variable, (state.runtime_param(number)(self.state).get(),))
        self.body(body)
        f.terminate("unreachable")

        f.place(self.exit)
        status, null = self.status.get(), f.constant(PTR, 0)
        is_flagged = self._has_fp_flags(task) & status.eq(abi.FAILED)
        self._leave_native_code()
        with f.when(status.ne(abi.INTERRUPTED)):
            other = status.eq(abi.CANCELLED).select(
                f.constant(I64, abi.WAS_CANCELLED), abi.OUT_OF_MEMORY
            )
            code = status.eq(abi.FAILED).select(
                abi.FIRST_FAILURE - abi.FAILURE_SITE(task).get(), other
            )
            self._result.set(
                f.call(
                    "autopar_result",
                    PTR,
                    is_flagged.select(code.like(abi.FP_FLAGS_RAISED), code),
                    task + abi.FAILURE_WORDS,
                    abi.FAILURE_WORD_COUNT,
                    null,
                    0,
                )
            )
        f.place(self._returning)
        state.CALLS(self.state).set(state.CALLS(self.state).get() + 1)
        state.THREADED(self.state).set(state.THREADED(self.state).get() | abi.THREADED(task).get())
        f.call("autopar_end", VOID, task)
        f.ret(self._result.get())

        f.place(declined)
        f.ret(cpython_abi.new_reference(python_constant(f, "_Py_NoneStruct")))

    def start_nest(self, nest: TimedNest) -> None:
        self.f.call(
            "autopar_lap",
            VOID,
            self._stopwatch,
            self.state + (state.NESTS + nest.number * state.NEST_BYTES),
        )

    def _has_fp_flags(self, results: SsaValue) -> SsaValue:
        if not self._program.reads_fp_flags:
            return self.f.constant(I1, 0)
        return self.f.call("autopar_has_fp_flags", I32, results).ne(0)

    def _leave_native_code(self) -> None:
        self.f.call("autopar_lap", VOID, self._stopwatch, self.f.constant(PTR, 0))
        self.f.call("autopar_resume", VOID, self.task)

    def finish(self, statement: ir.RegionExit) -> None:
        f = self.f
        words = self.words([self.value(scalar) for scalar in statement.scalars])
        escapes = self.words(
            [field for escape in statement.arrays for field in self._describe(escape)]
        )
        with f.when(self._has_fp_flags(words), rare=True):
            self.stop(abi.FAILED)
        self._leave_native_code()
        counts = len(statement.scalars), len(statement.arrays)
        self._result.set(
            f.call("autopar_result", PTR, statement.outcome, words, counts[0], escapes, counts[1])
        )
        f.jump(self._returning)

    def _describe(self, escape: ir.ReturnedArray) -> list[SsaValue]:
        """The fields that `objects.ESCAPE_FIELDS` lists."""
        array, aliasing = escape.array, self.unit.aliasing
        inputs = [
            g.array.owner for g in aliasing.inputs if g.array.owner in aliasing.sources(array.owner)
        ]
        is_input = any_of(op("eq", array.owner, owner) for owner in inputs)
        numbers = (array.kind.dtype.num, array.kind.size, len(array.shape))
        return [
            *map(
                self.value,
                (
                    array.owner,
                    cast(is_input, ScalarType.I64),
                    cast(escape.whole, ScalarType.I64),
                    array.data,
                ),
            ),
            *(self.f.constant(I64, number) for number in numbers),
            self.words([self.value(extent) for extent in (*array.shape, *array.strides)]),
        ]
