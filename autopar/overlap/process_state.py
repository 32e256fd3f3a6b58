"""Process state that a call depends on: its capture, and its restoration in a worker."""

from __future__ import annotations

import importlib
import locale
import os
import random
import re
import sys
import warnings
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import Context
from pathlib import Path
from typing import Any

from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.reachability import Reach

_USUAL_PRECISION = 53  # of mpmath


def of_process() -> dict[str, Any]:
    return {
        "folder": os.getcwd(),
        "environment": dict(os.environ),
        "path": sys.path,
        "depth": sys.getrecursionlimit(),
        "digits": sys.get_int_max_str_digits(),
        "locale": locale.setlocale(locale.LC_ALL),
    }


def restore(process: dict[str, Any]) -> None:
    """Gives this worker the caller's process state, which may have changed since it started."""
    sys.path[:] = process["path"]
    os.chdir(process["folder"])
    sys.setrecursionlimit(process["depth"])
    sys.set_int_max_str_digits(process["digits"])
    if process["environment"] != os.environ:
        os.environ.clear()
        os.environ.update(process["environment"])
    locale.setlocale(locale.LC_ALL, process["locale"])


def of_arithmetic() -> dict[str, Any]:
    """The settings that decide what numbers come to, and how they are written."""
    settings: dict[str, Any] = {}
    if "decimal" in sys.modules:
        settings["decimal"] = sys.modules["decimal"].getcontext().copy()
    if "mpmath" in sys.modules and sys.modules["mpmath"].mp.prec != _USUAL_PRECISION:
        settings["mpmath"] = sys.modules["mpmath"].mp.prec
    # As a rule, a worker is spared the import.
    if "numpy" in sys.modules and _of_numpy() != Context().run(_of_numpy):
        settings["numpy"] = _of_numpy()
    return settings


def _of_numpy() -> tuple[object, object]:
    return np.geterr(), np.get_printoptions()


def enter(arithmetic: dict[str, Any], stack: ExitStack) -> None:
    if "decimal" in arithmetic:
        stack.enter_context(importlib.import_module("decimal").localcontext(arithmetic["decimal"]))
    if "mpmath" in arithmetic:
        stack.enter_context(importlib.import_module("mpmath").workprec(arithmetic["mpmath"]))
    if "numpy" in arithmetic:
        numpy, (errors, printing) = importlib.import_module("numpy"), arithmetic["numpy"]
        stack.enter_context(numpy.errstate(**errors))
        stack.enter_context(numpy.printoptions(**printing))


def warning_filters() -> list[tuple[Any, ...]]:
    """The filters that turn a warning into an error. The caller applies the others itself."""
    filters = [("error" if f[0] == "error" else "default", *f[1:]) for f in warnings.filters]
    while filters and filters[-1][0] != "error":
        filters.pop()
    return filters


def random_streams() -> tuple[object, object]:
    """The states of the global generators of `random` and `np.random`."""
    if "numpy.random" not in sys.modules:
        return random.getstate(), None
    state = np.random.get_state(legacy=False)
    core = {name: np.asarray(part).tolist() for name, part in state["state"].items()}
    return random.getstate(), state | {"state": core}


def has_drawn(before: tuple[object, object]) -> bool:
    """True if a global generator has moved on from the states that `random_streams` gave."""
    now = random_streams()
    return now[0] != before[0] or before[1] not in (None, now[1])


def hash_seed() -> str | None:
    """The hash seed that this process was started with, or None if it is random."""
    if not sys.flags.hash_randomization:
        return "0"
    seed = os.environ.get("PYTHONHASHSEED", "")
    with suppress(OSError):  # the program may have changed its environment since
        found = re.search(rb"(?:^|\0)PYTHONHASHSEED=(\d+)", Path("/proc/self/environ").read_bytes())
        seed = found[1].decode() if found else ""
    return seed if seed.isdigit() and not sys.flags.ignore_environment else None


def calls_hash(callees: Iterable[object]) -> bool:
    return any(used is hash for used in Reach(callees).globals_used())


def probes(callees: Iterable[object]) -> dict[str, object]:
    """State that a worker cannot be given, and has to have already."""
    names = ["floating-point mode", *(["hash seed"] if calls_hash(callees) else [])]
    return {name: _PROBES[name]() for name in names}


def failed_probe(expected: dict[str, object]) -> str:
    return next((name for name, value in expected.items() if _PROBES[name]() != value), "")


def _floating_point_mode() -> object:
    """Loading a library may change the rounding, or flush subnormal numbers to zero."""
    tiny, step = sys.float_info.min, sys.float_info.epsilon
    return tiny / 2 * 2, 1 + step / 4, 1 - step / 8


_PROBES: dict[str, Callable[[], object]] = {
    "floating-point mode": _floating_point_mode,
    "hash seed": lambda: hash(__name__),
}
