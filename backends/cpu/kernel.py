"""CPU kernels: a region's object code, and that code loaded as a Python callable."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from autopar.analysis.common.reasons import NO_REASON, Reason
from autopar.backends.cpu.runtime import state
from autopar.backends.cpu.runtime.abi import ENTRY_NAME
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import WORD, Field
from autopar.backends.schedule.options import LARGEST_NUMBER, LoopNote, Schedule

if TYPE_CHECKING:
    from autopar.analysis import ir
    from autopar.analysis.ir.decisions import Locus

_FEWEST_FORCED_CHUNKS = 4
_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))
_keep_for_ever = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))


def optimise(program: ir.Program, schedule: Schedule) -> ir.Program:
    # Imported here so that a start from the disk cache never loads the passes.
    from autopar.backends import pipeline

    return pipeline.optimise(program, schedule)


def translate(
    program: ir.Program, schedule: Schedule, writer: Callable[..., Any] | None = None
) -> tuple[str, list[LoopNote]]:
    """The LLVM IR of an optimised program, and what became of its loops."""
    from autopar.backends import pipeline
    from autopar.backends.cpu.codegen import entry

    planned = pipeline.plan(program, schedule)
    return entry.module_text(program, planned, writer), planned.notes


def link(object_code: bytes, *names: str) -> tuple[int, ...]:
    """Loads a region's code, and gives the addresses of some of its functions."""
    if b"random_" in object_code:
        from autopar.analysis.host import numpy_rng_symbols

        jit.provide(numpy_rng_symbols.addresses())
    if b"ufunc." in object_code:
        from autopar.analysis.host import inner_loops

        jit.provide(inner_loops.addresses(object_code))
    return jit.load(object_code, *names)


@cache
def _definition(object_code: bytes) -> _MethodDefinition:
    (address,) = link(object_code, ENTRY_NAME)
    definition = _MethodDefinition(b"autopar kernel", address, _METH_FASTCALL, None)
    _keep_for_ever(definition)  # a builtin reads it even as the interpreter shuts down
    return definition


def _free_what_is_kept(words: np.ndarray[Any, Any]) -> None:
    first = state.ADAPTIVE_CHOICES + state.PERSISTENT_BUFFER
    for offset in range(first, state.NESTS, state.ADAPTIVE_CHOICE_BYTES):
        if address := int(words[offset // WORD]):
            ctypes.CDLL(None).free(ctypes.c_void_p(address))


class Kernel:
    """`run` is described in `entry`. The runtime must have been installed."""

    def __init__(self, object_code: bytes, loops: Sequence[LoopNote], schedule: Schedule) -> None:
        self.loops = loops
        nests = 1 + max((loop.nest for loop in loops), default=0)
        self._words = np.zeros((state.NESTS + nests * state.NEST_BYTES) // WORD, np.int64)
        fewest = _FEWEST_FORCED_CHUNKS if schedule.force_parallel else 1
        self.set_threads(schedule.threads)
        settings = {
            state.GRAIN: schedule.grain,
            state.FEWEST_CHUNKS: fewest,
        }
        for field, value in settings.items():
            self._words[field.offset // WORD] = value
        self.run: Callable[..., Any] = _new_builtin(
            ctypes.addressof(_definition(object_code)), self._words, None
        )
        weakref.finalize(self.run, _free_what_is_kept, self._words).atexit = False

    def set_threads(self, threads: int) -> None:
        self._words[state.THREADS.offset // WORD] = min(threads, 1 << 30)

    def set_runtime_params(self, runtime_params: Sequence[Locus], schedule: Schedule) -> None:
        genes = schedule.genes
        for number, locus in enumerate(runtime_params):
            value = min(max(genes.get(locus, 0), 0), LARGEST_NUMBER)
            self._words[state.runtime_param(number).offset // WORD] = value

    def _read(self, field: Field, base: int = 0) -> int:
        return int(self._words[(base + field.offset) // WORD])

    @property
    def calls(self) -> int:
        return self._read(state.CALLS)

    def nest_calls(self, nest: int) -> int:
        return self._read(state.NEST_CALLS, state.NESTS + nest * state.NEST_BYTES)

    def nest_seconds(self, nest: int) -> float:
        return self._read(state.NEST_NANOSECONDS, state.NESTS + nest * state.NEST_BYTES) / 1e9

    def was_threaded(self, loop: LoopNote) -> bool:
        return loop.threaded_bit is not None and bool(
            self._read(state.THREADED) >> loop.threaded_bit & 1
        )

    def placement(self, loop: LoopNote) -> tuple[Any, Reason]:
        """The target that a loop ran on and, if that is not the one asked for, why."""
        return "cpu", NO_REASON
