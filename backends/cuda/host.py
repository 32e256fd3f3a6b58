"""Host code generation: the CPU's entry function, with launches and data transfers in it.

After the inputs it takes the session, which it calls with messages, and the table of places.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from autopar.analysis import ir
from autopar.analysis.dataflow.alias import memory_accesses_of
from autopar.analysis.ir import Expr, Stmt, Var
from autopar.analysis.ir.traversal import walk
from autopar.analysis.ir.types import ScalarType
from autopar.backends.cpu.codegen import arithmetic, entry
from autopar.backends.cpu.codegen.expressions import CodegenUnit
from autopar.backends.cpu.runtime import abi, cpython_abi
from autopar.backends.cuda import protocol
from autopar.backends.cuda.expressions import word_count
from autopar.backends.cuda.placement import Offload, OnHost
from autopar.backends.cuda.protocol import HostRequest, Residence
from autopar.backends.llvm.builder import (
    F64,
    I1,
    I32,
    I64,
    PTR,
    VOID,
    WORD,
    Function,
    Slot,
    SsaValue,
)

_RAISED, _DECLINED, _ANSWERED = range(3)


def _word_kind(kind: ScalarType) -> ScalarType:
    return ScalarType.F64 if kind.is_inexact else ScalarType.I64


def _define_ask(caller: Function) -> None:
    """Sends a message, and copies the reply's bytes if it has any."""
    attributes = "noinline minsize"
    with caller.module.function("ask", I32, [PTR, PTR, PTR, I64, PTR], attributes=attributes) as f:
        task, session, words, count, replied = f.arguments
        f.call("autopar_resume", VOID, task)
        message = f.call("PyBytes_FromStringAndSize", PTR, words, count * WORD)
        with f.when(message.eq(0)):
            f.ret(_RAISED)
        reply = f.call("PyObject_CallOneArg", PTR, session, message)
        f.call("Py_DecRef", VOID, message)
        with f.when(reply.eq(0)):
            f.ret(_RAISED)
        has_bytes = reply.ne(cpython_abi.python_constant(f, "_Py_NoneStruct"))
        with f.when(has_bytes):
            size = f.call("PyBytes_Size", I64, reply)
            f.call("memcpy", PTR, replied, f.call("PyBytes_AsString", PTR, reply), size)
        f.call("Py_DecRef", VOID, reply)
        f.ret(has_bytes.select(f.constant(I32, _ANSWERED), _DECLINED))


class Driver(entry.EntryWriter):
    may_split = False  # only this function knows where the data is

    def __init__(self, f: Function, program: ir.Program, unit: CodegenUnit) -> None:
        super().__init__(f, program, unit)
        _define_ask(f)
        extra = (f.arguments[1] + (len(program.inputs) + k) * WORD for k in (1, 2))
        self._session, table = (address.load(PTR) for address in extra)
        self._table = cpython_abi.ARRAY_DATA(table).get()
        self._inputs: dict[Expr, int] = {
            given.array.owner: protocol.FIRST_INPUT_PLACE + k
            for k, given in enumerate(program.inputs)
            if isinstance(given, ir.ArrayInput)
        }
        plans = (s.plan for s in walk(program.body) if isinstance(s, ir.Block))
        used = (owner for plan in plans if isinstance(plan, Offload) for owner in plan.owners)
        # Any input may be a CuPy array. Of the rest, only what a kernel uses can leave the host.
        self._movable = frozenset(self._inputs).union(*map(unit.aliasing.sources, used))
        self._set_driving(True)

    def _set_driving(self, is_driving: bool) -> None:
        """While it drives, each access must see to its own data."""
        self._is_driving, self.looks_ahead = is_driving, not is_driving

    def _may_move(self, owner: Expr) -> bool:
        aliasing = self.unit.aliasing
        return aliasing.is_unknown(owner) or not self._movable.isdisjoint(aliasing.sources(owner))

    def _place(self, owner: Expr) -> Slot:
        value, sources = self.value(owner), self.unit.aliasing.sources(owner)
        address = value.eq(0).select(
            self._table + protocol.NULL_PLACE * WORD, value + abi.PLACE.offset
        )
        for given, position in self._inputs.items():
            if given in sources or not sources:
                address = value.eq(self.value(given)).select(self._table + position * WORD, address)
        return Slot(address, I64)

    def _ask(
        self, request: HostRequest, words: Sequence[SsaValue], replied: SsaValue | None = None
    ) -> SsaValue:
        f = self.f
        message = self.words([f.constant(I64, request), *words])
        replied = f.constant(PTR, 0) if replied is None else replied
        outcome = f.call("ask", I32, self.task, self._session, message, 1 + len(words), replied)
        with f.when(outcome.eq(_RAISED), rare=True):
            self.stop(abi.INTERRUPTED)
        return outcome.eq(_ANSWERED)

    def _as_words(self, exprs: Iterable[Expr]) -> list[SsaValue]:
        return [
            arithmetic.convert((part,), expr.kind.part, _word_kind(expr.kind))[0]
            for expr in exprs
            for part in self.parts(expr)
        ]

    def _take(self, owner: Expr, *, writes: bool, unless: Residence | None = None) -> None:
        if not self._may_move(owner):
            return
        place = self._place(owner).get()
        is_away = place > (Residence.HOST if writes else Residence.BOTH)
        with self.f.when(is_away & place.ne(unless) if unless else is_away, rare=True):
            self._ask(HostRequest.TAKE, [self.value(owner), self.f.constant(I64, writes)])

    def each(self, body: Iterable[Stmt]) -> None:
        for s in body:
            for access in memory_accesses_of(s) if self._is_driving else ():
                if access.array is None and access.writes and not isinstance(s, ir.Append):
                    is_resize = isinstance(s, ir.Resize)
                    self._take(
                        access.owner, writes=True, unless=Residence.NOWHERE if is_resize else None
                    )
                elif isinstance(s, ir.ExternalCall):
                    self._take(access.owner, writes=False)
            if self._is_driving and isinstance(s, ir.Allocate) and s.owner in self._movable:
                # Its host memory is never accessed unless the host comes to need it.
                super().each([ir.Allocate(s.owner, s.data, s.size, False, s.span, s.roots)])
                abi.PLACE(self.value(s.owner)).set(
                    Residence.ZEROED if s.zeroed else Residence.NOWHERE
                )
            else:
                super().each([s])

    def _append(self, s: ir.Append, condition: Expr) -> None:
        if self._is_driving:
            self._take(s.owner, writes=True)
        super()._append(s, condition)

    def element(self, array: ir.Array, indices: tuple[Expr, ...], *, writes: bool) -> SsaValue:
        address = super().element(array, indices, writes=writes)
        if self._is_driving and not writes and self._may_move(array.owner):
            with self.f.when(self._place(array.owner).get() > Residence.BOTH, rare=True):
                size = self.f.constant(I64, array.kind.size)
                self._ask(HostRequest.READ, [self.value(array.owner), address, size])
        return address

    def store_element(self, s: ir.Store) -> None:
        f, owner = self.f, s.array.owner
        if self._is_driving and self._may_move(owner):
            with f.when(self._place(owner).get().ne(Residence.HOST), rare=True), self.scope():
                value, size = self.words([f.constant(I64, 0)] * 2), s.array.kind.size
                for k, part in enumerate(self.parts(s.value)):
                    stored = part.convert("zext", I64) if part.type == I1 else part
                    (value + k * s.array.kind.part.size).store(stored)
                address = self.address(s.array, s.indices)
                words = ((value + k * WORD).load(I64) for k in range(2))
                self._ask(
                    HostRequest.WRITE, [self.value(owner), address, f.constant(I64, size), *words]
                )
        super().store_element(s)

    def direct(self, block: ir.Block) -> None:
        if isinstance(block.plan, OnHost):
            self._on_host(block.plan, block.body)
        elif isinstance(block.plan, Offload):
            with self.scope():
                self._offload(block.plan)
                self.each(block.body)
        else:
            super().direct(block)

    def _on_host(self, plan: OnHost, body: ir.Body) -> None:
        # What follows a failure might never end.
        with self.f.when((self._table + protocol.UNCHECKED * WORD).load(I64).ne(0), rare=True):
            self._ask(HostRequest.CHECK, [])
        for owner, writes in plan.owners.items():
            self._take(owner, writes=writes)
        self._set_driving(False)
        self.body(body)
        self._set_driving(True)

    def _is_wanted(self, plan: Offload) -> SsaValue:
        """A little work goes to the device too, if the host would have to move much to do it."""
        f = self.f
        is_wanted = f.variable(I1, self.value(plan.is_worthwhile))
        for owner, writes in plan.owners.items():
            place = self._place(owner).get()
            is_away = place.eq(Residence.DEVICE) | (place.eq(Residence.BOTH) & writes)
            is_wanted.set(is_wanted.get() | is_away)
            with f.when(place >= Residence.NOWHERE), self.scope():
                is_large = abi.CAPACITY(self.value(owner)).get() > protocol.SMALL_BYTES
                is_wanted.set(is_wanted.get() | is_large)
        return is_wanted.get()

    def _offload(self, plan: Offload) -> None:
        f, is_done = self.f, self.f.variable(I1, 0)
        count = protocol.FIRST_RESULT + sum(word_count(cell.kind) for cell in plan.results)
        replied = self.words([f.constant(I64, 0)] * count)
        for variable in plan.unknown:
            self.bind(variable, (f.constant(PTR, 0),))
        with f.when(self.value(plan.is_possible) & self._is_wanted(plan)), self.scope():
            message = [
                f.constant(I64, plan.number),
                *self._as_words([*plan.sizes, plan.is_worthwhile]),
                f.symbol("autopar_grow"),
                *self._as_words([*plan.lengths, *plan.owners, *plan.arguments]),
            ]
            f.module.declare("autopar_grow", I32, [PTR, I64])
            f.call("autopar_lap", VOID, self._stopwatch, f.constant(PTR, 0))
            with f.when(self._ask(HostRequest.LAUNCH, message, replied)):
                is_done.set(1)
                self._bind_results(plan.results, replied + protocol.FIRST_RESULT * WORD)
        self.bind(plan.is_done, (is_done.get(),))
        if plan.hit:
            self.bind(plan.hit, (replied.load(I64),))

    def _bind_results(self, cells: list[Var], words: SsaValue) -> None:
        for cell in cells:
            kind, parts = cell.kind, list[SsaValue]()
            for _ in range(word_count(kind)):
                word = words.load(F64 if kind.is_inexact else I64)
                parts += arithmetic.convert((word,), _word_kind(kind), kind.part)
                words += WORD
            self.bind(cell, tuple(parts))

    def finish(self, statement: ir.RegionExit) -> None:
        if statement.arrays:
            owners = (self.value(escape.array.owner) for escape in statement.arrays)
            self._ask(HostRequest.FINISH, [self.f.constant(I64, statement.outcome), *owners])
        super().finish(statement)
