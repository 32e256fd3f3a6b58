"""Propagation of thread-local settings from the caller's thread to the pool's."""

from __future__ import annotations

import copy
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from types import ModuleType
from typing import TypeAlias

from autopar.analysis.concurrency import pure_library, reachability

Settings: TypeAlias = list[tuple[threading.local, dict[str, object]]]

_in_libraries: dict[str, list[threading.local]] = {}  # by module


def of_this_thread(callees: Iterable[object]) -> Settings | None:
    """This thread's settings; or None if the user's code has a thread-local object.

    Of what libraries keep, plain data counts as settings, and the rest as the thread's own tools.
    """
    own = _among(reachability.Reach(callees).objects.values())
    settings = [(local, dict(vars(local))) for local in own]
    if not all(pure_library.is_value(value) for _, held in settings for value in held.values()):
        return None
    for name in sys.modules.keys() - _in_libraries.keys():
        _in_libraries[name] = _of_library(name)
    for local in {id(x): x for held in list(_in_libraries.values()) for x in held}.values():
        with suppress(TypeError):  # it cannot be copied
            plain = {
                name: value for name, value in vars(local).items() if reachability.is_plain(value)
            }
            settings.append((local, copy.deepcopy(plain)))
    return [(local, held) for local, held in settings if held]


def _of_library(name: str) -> list[threading.local]:
    module, package = sys.modules.get(name), name.partition(".")[0]
    if type(module) is not ModuleType or package == "autopar" or package in sys.stdlib_module_names:
        return []
    found = _among(vars(module).values())
    return [] if found and reachability.is_users(module) else found


def _among(things: Iterable[object]) -> list[threading.local]:
    # `isinstance` would ask a lazy proxy for its class.
    return [x for x in list(things) if issubclass(type(x), threading.local)]  # type: ignore[misc]


@contextmanager
def applied(settings: Settings) -> Iterator[None]:
    before = [dict(vars(local)) for local, _ in settings]
    for local, plain in settings:
        vars(local).update(copy.deepcopy(plain))
    try:
        yield
    finally:
        for (local, plain), own in zip(settings, before, strict=True):
            for name in plain:
                vars(local).pop(name, None)
            vars(local).update({name: own[name] for name in plain if name in own})
