"""The code cache: a bounded table of compilation units, shared by the closures of one def."""

from __future__ import annotations

import atexit
import dataclasses
import functools
from collections.abc import Hashable, Iterable
from types import FunctionType
from typing import Unpack

from autopar.analysis.common.lock import compiler_lock
from autopar.analysis.source.functions import original_of
from autopar.base.options import Options, OptionValues, is_enabled
from autopar.jit import verdicts
from autopar.jit.decorated import compilation_units
from autopar.jit.function import CompilationUnit

MOST_UNITS = 4096
MOST_COPIES = 64
"""How many loadings of one def stay compiled, as when a file is run again and again."""

# Both are oldest first. Each unit holds the code and the globals whose ids are in its key.
_units: dict[Hashable, CompilationUnit] = {}
_copies: dict[Hashable, list[Hashable]] = {}
has_ended = False  # only exit handlers and finalisers run now, for which nothing is rewritten


def decorate(function: FunctionType, /, **given: Unpack[OptionValues]) -> FunctionType:
    """A copy that runs under the JIT; or the function itself, if it has these options already."""
    earlier = compilation_units.get(function)
    if earlier and earlier.is_automatic:
        earlier = None
    options = dataclasses.replace(earlier.options, **given) if earlier else Options(**given)
    if earlier and earlier.options == options:
        return function
    plain = original_of(function)
    unit = unit_for(plain, options, enabled=is_enabled())
    decorated = unit.root.decorate(plain)
    functools.update_wrapper(decorated, function)
    decorated.__dict__["__wrapped__"] = plain
    compilation_units[decorated] = unit
    return decorated


def unit_for(
    plain: FunctionType, options: Options, *, enabled: bool = True, is_automatic: bool = False
) -> CompilationUnit:
    key = (id(plain.__code__), id(plain.__globals__), options, enabled, is_automatic)
    if unit := _units.get(key):
        return unit
    with compiler_lock:
        if key not in _units:
            _add(
                key,
                CompilationUnit(
                    plain, options, decorate, enabled=enabled, is_automatic=is_automatic
                ),
            )
        return _units[key]


def register(unit: CompilationUnit) -> None:
    """Keeps an unshared unit, so that reports list it and eviction closes it."""
    with compiler_lock:
        _add(id(unit), unit)


def all_units() -> list[CompilationUnit]:
    return list(_units.values())


def forget_specialisations(names: Iterable[str], loaded: str = "") -> None:
    """Makes the functions with these qualified names specialise anew at their next calls.

    `loaded` describes any schedules that are not on disk.
    """
    wanted = set(names)
    with compiler_lock:
        verdicts.note_schedules(loaded)
        for unit in all_units():
            for site in list(unit.sites):
                if site.start.source.code.co_qualname in wanted:
                    site.forget()


def _place(unit: CompilationUnit) -> Hashable:
    code = unit.root_function.__code__
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _add(key: Hashable, unit: CompilationUnit) -> None:
    _units[key] = unit
    copies = _copies.setdefault(_place(unit), [])
    copies.append(key)
    if len(copies) > MOST_COPIES:
        _drop(copies[0])
    if len(_units) > MOST_UNITS:
        # Those that do nothing go first, so that a stream of them does not push out the rest.
        for old in sorted(_units, key=lambda k: _units[k].root.live)[: MOST_UNITS // 4]:
            if old != key:
                _drop(old)


def _drop(key: Hashable) -> None:
    unit = _units.pop(key)
    copies = _copies[_place(unit)]
    copies.remove(key)
    if not copies:
        del _copies[_place(unit)]
    unit.close()


@atexit.register
def _drop_all() -> None:
    """Or the program's globals would outlive it, and a file left open in one never be flushed."""
    global has_ended
    has_ended = True
    # Without the lock, which a daemon thread may hold for a long compile.
    for unit in all_units():
        unit.close(is_exit=True)
    _units.clear()
    _copies.clear()
