"""Fork safety: the code and the finalisers of the program that a fork would run."""

from __future__ import annotations

import _thread
import gc
import os
import threading
from functools import cache, partial
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

from autopar.analysis.source.functions import is_installed, is_own_file
from autopar.jit.transactions import contention

_INERT_OWNERS = (_thread.RLock, set, dict, list)
_CACHED_FUNCTION = type(cache(len))


def _marker() -> None:
    """Python does not list its fork hooks. Its lists of them are those that hold this one."""


os.register_at_fork(before=_marker, after_in_parent=_marker, after_in_child=_marker)
# Now, while the heap is small and `gc.freeze` hides none of it.
_hook_lists = [holder for holder in gc.get_referrers(_marker) if type(holder) is list]


def are_hooks_harmless() -> bool:
    """Whether all that `os.register_at_fork` has been given is the libraries' housekeeping."""
    return all(_is_harmless(hook) for hooks in _hook_lists for hook in hooks)


def _is_harmless(hook: Any) -> bool:
    while type(hook) in (partial, MethodType):
        hook = hook.func if type(hook) is partial else hook.__func__
    if type(hook) is FunctionType:
        return is_installed(hook.__code__.co_filename) or is_own_file(hook.__code__.co_filename)
    owner = hook.__self__ if type(hook) is BuiltinFunctionType else None
    if type(owner) is _CACHED_FUNCTION and hook.__name__ == "cache_clear":  # as Matplotlib's is
        return _is_harmless(vars(owner).get("__wrapped__"))
    if type(owner) is _thread.LockType:
        return not owner.locked()  # this thread may be the one that holds it
    return type(owner) in _INERT_OWNERS


def thread_local_values() -> list[object]:
    """Holds what other threads keep in a `threading.local`.

    A child would otherwise finalise that at once: flush its files, and delete its temporary ones.
    """
    if not contention.has_user_threads():
        return []
    kinds = [threading.local]
    for kind in kinds:
        kinds += type.__subclasses__(kind)
    holders = (each for each in gc.get_referrers(*kinds) if issubclass(type(each), kinds[0]))
    # Each has a table with a dict for each thread.
    return gc.get_referents(*gc.get_referents(*holders))
