"""The families that exist, so that closures of one def share one, and their number has a limit."""

from __future__ import annotations

import atexit
from collections.abc import Hashable
from types import FunctionType

from autopar.analysis.common.lock import compiler_lock
from autopar.base.options import Options
from autopar.jit.function import CompilationUnit

MOST_FAMILIES = 4096
MOST_COPIES = 64
"""How many loadings of one def stay compiled, as when a file is run again and again."""

# Both are oldest first. Each family holds the code and the globals whose ids are in its key.
_families: dict[Hashable, CompilationUnit] = {}
_copies: dict[Hashable, list[Hashable]] = {}


def family_for(
    plain: FunctionType, options: Options, *, enabled: bool = True, is_automatic: bool = False
) -> CompilationUnit:
    key = (id(plain.__code__), id(plain.__globals__), options, enabled, is_automatic)
    if family := _families.get(key):
        return family
    with compiler_lock:
        if key not in _families:
            _add(key, CompilationUnit(plain, options, enabled=enabled, is_automatic=is_automatic))
        return _families[key]


def register(family: CompilationUnit) -> None:
    """Keeps a family that nothing else will share, for reports and to be closed in its turn."""
    with compiler_lock:
        _add(id(family), family)


def all_families() -> list[CompilationUnit]:
    return list(_families.values())


def _place(family: CompilationUnit) -> Hashable:
    code = family.home.__code__
    return code.co_filename, code.co_firstlineno, code.co_qualname


def _add(key: Hashable, family: CompilationUnit) -> None:
    _families[key] = family
    copies = _copies.setdefault(_place(family), [])
    copies.append(key)
    if len(copies) > MOST_COPIES:
        _drop(copies[0])
    if len(_families) > MOST_FAMILIES:
        # Those that do nothing go first, so that a stream of them does not push out the rest.
        for old in sorted(_families, key=lambda k: _families[k].root.live)[: MOST_FAMILIES // 4]:
            if old != key:
                _drop(old)


def _drop(key: Hashable) -> None:
    family = _families.pop(key)
    copies = _copies[_place(family)]
    copies.remove(key)
    if not copies:
        del _copies[_place(family)]
    family.close()


@atexit.register
def _drop_all() -> None:
    """Or the program's globals would outlive it, and a file left open in one never be flushed."""
    # Without the lock, which a daemon thread may hold for a long compile.
    for family in all_families():
        family.close()
    _families.clear()
    _copies.clear()
