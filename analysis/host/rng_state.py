"""Copy-in and write-back of a random generator's state, through its public interface.

A kernel draws from the record. So a region that is undone has nothing to restore: its record is
just not handed back. NumPy's own locks are not held meanwhile, or a forked child would inherit
them.
"""

from __future__ import annotations

import _random
import operator
import os
import random
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeAlias

import numpy as np

from autopar.analysis.common.lock import generator_lock
from autopar.analysis.host import commits
from autopar.analysis.ir import rng_ops
from autopar.analysis.ir.rng_ops import CORE, RngEngine

_WORD = 8
_HEAD = struct.Struct("=3Qd")  # from HAS_HALF to GAUSSIAN
_TWISTER = struct.Struct(f"=Q{rng_ops.TWISTER_LENGTH}I")
_LOW = (1 << 64) - 1

# By the id of a stream. These only spare two kernels that share one a rollback.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_locks.clear)
_Words: TypeAlias = "np.ndarray[Any, Any]"


class RngRecord(np.ndarray[Any, Any]):
    """Is filled only once a kernel is about to run."""

    holders: Sequence[Any]  # the generator, or the generator of each row

    @property
    def nanoseconds_to_lend(self) -> float:
        return len(self.holders) * (90_000 if self.shape[-1] == rng_ops.MT19937.words else 25_000)


def record_for(given: Any, words: int) -> RngRecord:
    """For a generator, a list of them, or a seed sequence, whose record counts its children."""
    is_list = type(given) in (list, tuple)
    record = np.zeros((len(given), words) if is_list else words, np.uint64).view(RngRecord)
    record.holders = tuple(given) if is_list else (given,)
    return record


def bits_of(generator: Any) -> Any:
    """The object that holds the stream, which several generators may share."""
    if type(generator) is random.Random:
        return generator
    is_legacy = type(generator) is np.random.RandomState
    return generator._bit_generator if is_legacy else generator.bit_generator


def engine_of(generator: Any) -> RngEngine | None:
    if type(generator) is random.Random:
        return rng_ops.MT19937
    kind = type(bits_of(generator))
    is_numpys = getattr(np.random, kind.__name__, None) is kind
    return rng_ops.ENGINES.get(kind.__name__) if is_numpys else None


class Lease:
    """Lends generators to a kernel. Whether other code has used them is checked at the commit."""

    def __init__(self, records: Sequence[RngRecord], *, is_exclusive: bool) -> None:
        self._rows = [
            pair
            for record in records
            for pair in zip(
                np.asarray(record).reshape(-1, record.shape[-1]), record.holders, strict=True
            )
        ]
        self._is_exclusive, self._held = is_exclusive, ExitStack()
        self._returns: list[Callable[[], object]] = []
        self._before: list[bytes] = []

    def open(self) -> None:
        streams = (id(_stream_of(holder)) for _, holder in self._rows if self._is_exclusive)
        for stream in sorted(streams):
            self._held.enter_context(_locks.setdefault(stream, threading.RLock()))
        with generator_lock, self._locked():
            self._returns = [_fill(row, holder) for row, holder in self._rows]
        self._before = [row.tobytes() for row, _ in self._rows]

    def hand_back(self, *, validates: bool) -> None:
        """Joins the write-back that follows. Raises `CommitConflict` if a stream was used."""
        self._held.enter_context(generator_lock)
        self._held.enter_context(self._locked())
        if validates and not all(map(_is_unchanged, self._rows, self._before)):
            raise commits.CommitConflict
        for (_, holder), hand_back in zip(self._rows, self._returns, strict=True):
            if type(holder) is random.Random:  # which has no lock, and so needs the atomic step
                hand_back()
            else:
                commits.write_last(hand_back)
        commits.write_last(self.close)

    def close(self) -> None:
        self._held.close()

    def _locked(self) -> ExitStack:
        locks = (getattr(_stream_of(holder), "lock", None) for _, holder in self._rows)
        with ExitStack() as held:
            for lock in sorted(filter(None, locks), key=id):
                held.enter_context(lock)
            return held.pop_all()


def _stream_of(holder: Any) -> Any:
    return holder if type(holder) is np.random.SeedSequence else bits_of(holder)


def _is_unchanged(pair: tuple[_Words, Any], before: bytes) -> bool:
    now = np.zeros_like(pair[0])
    _fill(now, pair[1])
    return now.tobytes() == before


def _fill(record: _Words, generator: Any) -> Callable[[], object]:
    """Gives the function that hands the state back."""
    if type(generator) is np.random.SeedSequence:
        record[0] = before = generator.n_children_spawned
        return lambda: generator.spawn(int(record[0]) - before)
    if type(generator) is random.Random:
        return _fill_from_python(record, generator)
    is_legacy = type(generator) is np.random.RandomState
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    names = ("has_uint32", "uinteger", "has_gauss", "gauss")
    _HEAD.pack_into(record.data, 0, *(state.get(name, 0) for name in names))
    read_core = _CORES[state["bit_generator"]](record, state)

    def hand_back() -> None:
        head = zip(names, _HEAD.unpack_from(record.data), strict=True)
        state.update((name, value) for name, value in head if name in state)
        read_core()
        if is_legacy:
            generator.set_state(state)
        else:
            generator.bit_generator.state = state

    return hand_back


def _fill_from_python(record: _Words, generator: random.Random) -> Callable[[], None]:
    _, words, gaussian = generator.getstate()
    _HEAD.pack_into(record.data, 0, 0, 0, gaussian is not None, 0 if gaussian is None else gaussian)
    _TWISTER.pack_into(record.data, CORE * _WORD, words[-1], *words[:-1])

    def hand_back() -> None:
        *_, has_gaussian, left = _HEAD.unpack_from(record.data)
        position, *key = _TWISTER.unpack_from(record.data, CORE * _WORD)
        commits.require(map(operator.eq, map(_random.Random.getstate, [generator]), [words]))
        commits.write(_random.Random.setstate, generator, (*key, position))
        commits.write(setattr, generator, "gauss_next", left if has_gaussian else None)

    return hand_back


def _pcg(record: _Words, state: dict[str, Any]) -> Callable[[], None]:
    core, names = state["state"], ("state", "inc")
    record[CORE:] = [part for name in names for part in (core[name] & _LOW, core[name] >> 64)]

    def read() -> None:
        low, high, step_low, step_high = record[CORE:].tolist()
        core.update(state=high << 64 | low, inc=step_high << 64 | step_low)

    return read


def _sfc(record: _Words, state: dict[str, Any]) -> Callable[[], None]:
    record[CORE:] = state["state"]["state"]
    return lambda: state["state"].update(state=np.array(record[CORE:]))


def _philox(record: _Words, state: dict[str, Any]) -> Callable[[], None]:
    core = state["state"]
    record[CORE:-1] = np.concatenate([core["counter"], core["key"], state["buffer"]])
    record[-1] = state["buffer_pos"] & _LOW

    def read() -> None:
        core["counter"] = np.array(record[CORE : CORE + 4])
        state.update(buffer=np.array(record[-5:-1]), buffer_pos=int(record.view(np.int64)[-1]))

    return read


def _twister(record: _Words, state: dict[str, Any]) -> Callable[[], None]:
    core, key = state["state"], record[CORE + 1 : rng_ops.TEMPERED].view(np.uint32)
    record[CORE], key[:] = core["pos"] & _LOW, core["key"]
    # NumPy takes a list many times sooner than an array.
    return lambda: core.update(pos=int(record.view(np.int64)[CORE]), key=key.tolist())


_CORES = {
    "PCG64": _pcg,
    "PCG64DXSM": _pcg,
    "SFC64": _sfc,
    "Philox": _philox,
    "MT19937": _twister,
}
