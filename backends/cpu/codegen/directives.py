"""Directive lowering: adaptive choices, persistent buffers, epochs and library calls."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from autopar.analysis import ir
from autopar.backends.cpu.codegen.arithmetic import type_of
from autopar.backends.cpu.codegen.helpers import monotonic_nanoseconds
from autopar.backends.cpu.runtime import abi, state
from autopar.backends.llvm.builder import (
    F64,
    I1,
    I64,
    PTR,
    VOID,
    WORD,
    Field,
    SsaValue,
)
from autopar.backends.schedule import directives

if TYPE_CHECKING:
    from autopar.backends.cpu.codegen.statements import StatementWriter

# An adaptive choice's record. Concurrent calls may mix up its figures, which only costs time.
_KEPT, _STAMPS = abi.Atomic(state.PERSISTENT_BUFFER), abi.Atomic(WORD)
_RUNS, _WAIT, _LOSSES = (Field(k * WORD, I64) for k in (2, 3, 4))
_BEST_ALONE, _BEST_WITH_THREADS = (Field(k * WORD, F64) for k in (5, 6))

# The first runs of a cycle try both ways, and the faster has the rest. A bit says "with threads".
_CYCLE, _TRIES = 256, 5
_THREADS_FIRST, _THREADS_LAST = 0b10011, 0b11100
_CLEAR_GAIN = 1.05
_MOST_LOSSES = 20


def write(writer: StatementWriter, block: ir.Block, shared_state: SsaValue | None) -> None:
    plan, f = block.plan, writer.f
    assigns = [s for s in block.body if isinstance(s, ir.Assign)]

    def record_of(number: int) -> SsaValue:
        assert shared_state is not None
        return shared_state + (state.ADAPTIVE_CHOICES + number * state.ADAPTIVE_CHOICE_BYTES)

    match plan:
        case directives.LibraryCall(name):
            *arguments, result = assigns
            values = (writer.value(argument.value) for argument in arguments)
            writer.bind(result.target, (f.call(name, type_of(result.target.kind), *values),))
        case directives.Rethrow():
            writer.stop(abi.FAILED)
        case directives.Epoch(number):
            writer.bind(assigns[0].target, (_STAMPS.update(record_of(number), "add", 1) + 1,))
        case directives.PersistentBuffer():
            _write_persistent_buffer(writer, plan, block.body, record_of(plan.number))
        case directives.AdaptiveChoice():
            _write_adaptive_choice(writer, plan, block.body, record_of(plan.number))


def _write_persistent_buffer(
    writer: StatementWriter, plan: directives.PersistentBuffer, body: ir.Body, record: SsaValue
) -> None:
    """The call holds the memory in its arena meanwhile, so no other shares it and none leaks it."""
    f, buffer, is_wanted = writer.f, writer.value(plan.buffer), writer.value(plan.is_wanted)
    with f.when(is_wanted):
        kept = _KEPT.update(record, "xchg", 0, "acquire").convert("inttoptr", PTR)
        with f.when(kept.ne(0)):
            f.call("autopar_discard", VOID, buffer)
            abi.DATA(buffer).set(kept)
            abi.CAPACITY(buffer).set(kept.load(I64))
    writer.body(body)
    with f.when(is_wanted):
        data = abi.DATA(buffer).get()
        data.store(abi.CAPACITY(buffer).get())
        abi.DATA(buffer).set(0)
        abi.CAPACITY(buffer).set(0)
        other = _KEPT.update(record, "xchg", data.convert("ptrtoint", I64), "acq_rel")
        f.call("free", VOID, other.convert("inttoptr", PTR))


def _write_adaptive_choice(
    writer: StatementWriter, plan: directives.AdaptiveChoice, body: ir.Body, record: SsaValue
) -> None:
    f = writer.f
    is_on, is_judged, began = f.variable(I1, 0), f.variable(I1, 0), f.variable(I64, 0)
    has_threads = (abi.THREADS(writer.task).get() > 1) | plan.is_forced
    with f.when(writer.value(plan.is_eligible) & has_threads):
        wait = _WAIT(record).get()
        _WAIT(record).set(f.intrinsic("smax", wait - 1, 0))
        with f.when(wait <= 0):
            is_judged.set(1)
            is_on.set(1 if plan.is_forced else _choice(record, plan))
            began.set(monotonic_nanoseconds(f))
    with writer.scope():
        writer.bind(plan.is_on, (is_on.get(),))
        writer.each(body)
    with f.when(is_judged.get()), f.block() as judged, writer.scope():
        with f.when(writer.value(plan.lost)):
            losses = f.intrinsic("smin", _LOSSES(record).get() + 1, _MOST_LOSSES)
            _LOSSES(record).set(losses)
            _WAIT(record).set((losses.like(1) << losses) - 2)
            f.jump(judged)
        pace = (monotonic_nanoseconds(f) - began.get()).convert("sitofp", F64) / writer.value(
            plan.work
        )
        for best, applies in ((_BEST_WITH_THREADS, is_on.get()), (_BEST_ALONE, ~is_on.get())):
            with f.when(applies):
                best(record).set(f.intrinsic("minnum", best(record).get(), pace))
        with f.when(is_on.get()):
            _LOSSES(record).set(0)


def _choice(record: SsaValue, plan: directives.AdaptiveChoice) -> SsaValue:
    f, runs = record.function, _RUNS(record).get() & (_CYCLE - 1)
    _RUNS(record).set(runs + 1)
    with f.when(runs.eq(0)):
        _BEST_ALONE(record).set(math.inf)
        _BEST_WITH_THREADS(record).set(math.inf)
    tries = runs.like(_THREADS_LAST if plan.is_costly_at_first else _THREADS_FIRST)
    has_won = _BEST_WITH_THREADS(record).get() * _CLEAR_GAIN < _BEST_ALONE(record).get()
    return (runs < _TRIES).select(((tries >> (runs & 7)) & 1).ne(0), has_won)
