"""Shared accesses: atomics, owner-computes filters and shadow marks in a chunk's code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, TypeVar

from autopar.analysis import ir
from autopar.analysis.ir.algebra import substitute
from autopar.analysis.ir.parallel import Atomics, Owners, Shadows
from autopar.backends.cpu.runtime import abi
from autopar.backends.llvm.builder import I1, I8, PTR, Module, SsaValue

if TYPE_CHECKING:
    from autopar.backends.cpu.codegen.statements import StatementWriter

_Entry = TypeVar("_Entry")

# Others' updates go to several slots, so that each need not wait for the one before it.
_SCRATCH_SLOTS, _SLOT_BYTES = 32, 16
# A shadow holds one of these, or else twice the chunk's number from one, plus one if it wrote.
_FREE, _READ_BY_MANY = 0, 1


def _entry(table: Mapping[ir.Array, _Entry], array: ir.Array) -> _Entry | None:
    """By where the array lies, since a fast version may have simplified its shape."""
    found = (
        entry for key, entry in table.items() if (key.data, key.kind) == (array.data, array.kind)
    )
    return next(found, None)


class SharedAccess:
    def __init__(
        self, writer: StatementWriter, rule: Atomics | Owners | Shadows, chunk: SsaValue
    ) -> None:
        self._writer, self._rule, self._chunk = writer, rule, chunk
        size = _SCRATCH_SLOTS * _SLOT_BYTES
        self._scratch = {
            array: writer.f.reserve(f"[{size} x i8]")
            for array in (rule.axes if isinstance(rule, Owners) else ())
        }
        for memory in self._scratch.values():
            memory.store(SsaValue(writer.f, f"[{size} x i8]", "zeroinitializer"))

    def address(self, array: ir.Array, indices: tuple[ir.Expr, ...], *, writes: bool) -> SsaValue:
        writer, rule = self._writer, self._rule
        address = writer.address(array, indices)
        if isinstance(rule, Shadows) and (shadow := _entry(rule.of, array)):
            with writer.f.when(writer.value(rule.is_watching)), writer.scope():
                self._reserve(writer.address(shadow, indices), writes=writes)
        elif isinstance(rule, Owners) and (axis := _entry(rule.axes, array)) is not None:
            index, scratch = writer.value(indices[axis]), _entry(self._scratch, array)
            assert scratch is not None
            is_own = writer.value(substitute(rule.is_own, {rule.index: indices[axis]}))
            elsewhere = scratch + (index & (_SCRATCH_SLOTS - 1)) * _SLOT_BYTES
            hint = writer.f.module.metadata()
            return writer.f.emit(
                PTR, f"select {is_own}, {address}, {elsewhere}, !unpredictable {hint}"
            )
        return address

    def has_combined(self, store: ir.Store) -> bool:
        """Writes the store if it is an atomic one."""
        rule = self._rule
        name = _entry(rule.operations, store.array) if isinstance(rule, Atomics) else None
        if name:
            writer = self._writer
            name = f"u{name}" if name in ("min", "max") and store.array.kind.is_unsigned else name
            address, value = writer.address(store.array, store.indices), writer.value(store.value)
            writer.f.emit(value.type, f"atomicrmw {name} {address}, {value} monotonic")
        return bool(name)

    def _reserve(self, shadow: SsaValue, *, writes: bool) -> None:
        f = self._writer.f
        reader, seen = ((self._chunk + 1) * 2).convert("trunc", I8), _look_at(shadow)
        is_mine = seen.eq(reader | 1)
        is_allowed = is_mine if writes else is_mine | seen.eq(reader) | seen.eq(_READ_BY_MANY)
        with f.when(~is_allowed):
            _define_reserve(f.module)
            with f.when(~f.call("reserve", I1, shadow, reader, f.constant(I1, writes)), rare=True):
                self._writer.stop(abi.FAILED)


def _look_at(shadow: SsaValue) -> SsaValue:
    return shadow.function.emit(I8, f"load atomic i8, {shadow} monotonic, align 1")


def _define_reserve(module: Module) -> None:
    """False if another chunk has written the element or, for a write, has read it."""
    if module.defines("reserve"):
        return
    with module.function("reserve", I1, [PTR, I8, I1], attributes="noinline") as f, f.forever():
        shadow, reader, writes = f.arguments
        seen = _look_at(shadow)
        is_free = seen.eq(_FREE) | seen.eq(reader)
        is_only_read = seen.eq(_READ_BY_MANY) | (seen & 1).eq(0)
        with f.when(~is_free & (writes | ~is_only_read)):
            f.ret(0)
        wanted = is_free.select(reader | writes.convert("zext", I8), _READ_BY_MANY)
        outcome = f.emit("{ i8, i1 }", f"cmpxchg {shadow}, {seen}, {wanted} monotonic monotonic")
        with f.when(f.emit(I1, f"extractvalue {outcome}, 1")):
            f.ret(1)
