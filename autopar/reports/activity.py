"""Sample classification: whether a stack was in the user's code, a library's or autopar's."""

from __future__ import annotations

import builtins
import functools
import linecache
import re
from collections import deque
from collections.abc import Sequence
from types import FunctionType
from typing import Literal, TypeAlias

from autopar.analysis.source.functions import is_installed, is_own_file
from autopar.analysis.source.scopes import as_module
from autopar.reports.profiler import Frame

Activity: TypeAlias = Literal["cpython", "libraries", "autopar"]

# The interpreter hands over the GIL only at calls and at backward jumps. A thread that is found at
# one of these is in an extension that has released it.
_OPERATORS = ("BINARY_", "COMPARE_OP", "STORE_SUBSCR", "STORE_SLICE", "UNARY_")
_CALLEE = re.compile(r"([A-Za-z_]\w*)((?:\.\w+)*)\(")
_METHOD = re.compile(r"\.(\w+)\(")
_PART_OF_PYTHON = frozenset(
    {"bisect", "builtins", "cmath", "collections", "functools", "heapq", "itertools", "math"}
    | {"operator", "random", "time"}
)
_BUILTIN_METHODS = frozenset(
    name for kind in (list, dict, set, str, bytes, int, float, deque) for name in dir(kind)
)


def owner_of(frame: Frame) -> Activity:
    owner = _owner_of_file(frame.file)
    # Libraries make functions with `exec`, under file names of their own choosing.
    is_generated = frame.file.startswith("<") and frame.namespace.get("__name__") != "__main__"
    return "libraries" if owner == "cpython" and is_generated else owner


@functools.lru_cache(maxsize=4096)
def _owner_of_file(file: str) -> Activity:
    if is_own_file(file):
        return "autopar"
    # The methods that `dataclass` and `namedtuple` write have no file.
    return "libraries" if file == "<string>" or is_installed(file) else "cpython"


def is_users(frame: Frame) -> bool:
    return owner_of(frame) == "cpython"


def activity_of(stack: Sequence[Frame]) -> Activity:
    """A library's time is autopar's if autopar called it, unless to run an import of the user's."""
    is_in_library = False
    for frame in stack:
        owner = owner_of(frame)
        if owner == "cpython":
            return "libraries" if is_in_library or _is_in_an_extension(frame) else owner
        if owner == "autopar":
            return "libraries" if is_in_library and _runs_the_program(frame) else owner
        is_in_library = True
    return "libraries"


def is_importing(stack: Sequence[Frame]) -> bool:
    return any(frame.file.startswith("<frozen importlib") for frame in stack)


def _runs_the_program(frame: Frame) -> bool:
    """Such a frame is below an installed `-m` module, or a marked function of a library's."""
    name = str(frame.namespace.get("__name__"))
    return name.startswith(("autopar.auto.script", "autopar.analysis.source.marks"))


def _is_in_an_extension(frame: Frame) -> bool:
    """A function written in C has no frame, so the call's text must tell whose it is."""
    if frame.operation.startswith(_OPERATORS):
        return True
    if not frame.operation.startswith(("CALL", "PRECALL")):
        return False
    line = linecache.getline(frame.file, frame.line).encode()
    end = frame.end[1] if frame.end[0] == frame.line else None
    text = line[frame.start[1] : end].decode(errors="replace")
    methods = _METHOD.findall(text)
    if callee := _CALLEE.match(text):
        root, methods = callee[1], callee[2].split(".")[1:]
        thing = frame.namespace.get(root, vars(builtins).get(root))
        if module := as_module(thing):
            return str(vars(module).get("__name__")) not in _PART_OF_PYTHON
        if not methods:
            is_python = thing is None or issubclass(type(thing), (type, FunctionType))
            return not is_python and getattr(thing, "__module__", "") not in _PART_OF_PYTHON
    return bool(methods) and methods[-1] not in _BUILTIN_METHODS
