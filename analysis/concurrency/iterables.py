"""Effect analysis of iterators: whether a loop's items can be read ahead unobserved."""

from __future__ import annotations

import builtins
import dis
import gc
import itertools
from types import CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from autopar.analysis.concurrency import pure_library, reachability
from autopar.analysis.concurrency.lazy_numpy import np
from autopar.analysis.concurrency.reachability import Reach, Slot
from autopar.analysis.source.functions import nested_code, original_of

_ADAPTERS = (enumerate, zip, map, filter, reversed)
# Reading one of these changes what another iterator gives.
_SHARING = ("groupby", "_grouper", "_tee", "_tee_dataobject")
_STORES = frozenset(
    f"{verb}_{place}" for verb in ("STORE", "DELETE") for place in ("ATTR", "SUBSCR", "GLOBAL")
) | {"STORE_SLICE", "IMPORT_NAME", "BEFORE_WITH", "LOAD_SPECIAL"}
_IN_PLACE = ("+=", "-=", "*=", "/=", "|=", "&=", "^=", "//=", "%=", "**=", "<<=", ">>=")
_SEQUENCES = (list, tuple, dict, set, frozenset)


def slots_read_by(items: object) -> set[Slot] | None:
    """What iterating reads, or None if it may do more than read."""
    pending: list[tuple[Any, bool]] = [(items, False)]  # with whether code gets to work on it
    slots: set[Slot] = set()
    seen: dict[tuple[int, bool], object] = {}
    while pending:
        thing, is_operand = pending.pop()
        kind = type(thing)
        if (
            (id(thing), is_operand) in seen
            or pure_library.is_value(thing)
            or pure_library.is_pure(thing)
        ):
            continue
        seen[id(thing), is_operand] = thing
        if reachability.is_iterator(thing):
            slots.add(reachability.items_slot(thing))
        if kind is GeneratorType or kind is FunctionType:
            named = _named_by(thing)
            if named is None:
                return None
            slots |= named[1]
            pending += [(part, True) for part in named[0]]
        elif _is_builtin_iterator(kind):
            works = is_operand or kind in (map, filter) or kind.__module__ == "itertools"
            for part in gc.get_referents(thing):
                holds_iterators = type(part) is tuple and kind in (zip, map, itertools.zip_longest)
                parts = part if holds_iterators else [] if part is kind else [part]
                pending += [(inner, works) for inner in parts]
        elif kind is tuple and any(hasattr(type(part), "__next__") for part in thing):
            pending += [(part, is_operand) for part in thing]
        elif reachability.is_plain(thing) or (not is_operand and _is_collection(kind)):
            slots |= Reach([thing]).slots
        else:
            return None
    return slots


def _is_collection(kind: type) -> bool:
    return kind in (*_SEQUENCES, np.ndarray) or kind.__name__ in (
        "dict_keys",
        "dict_values",
        "dict_items",
    )


def _is_builtin_iterator(kind: type) -> bool:
    if kind in _ADAPTERS or kind.__module__ == "itertools":
        return kind.__name__ not in _SHARING
    is_builtin = kind.__module__ == "builtins" and "iterator" in kind.__name__
    return is_builtin and kind.__name__ not in ("iterator", "callable_iterator")


def _named_by(thing: Any) -> tuple[list[object], set[Slot]] | None:
    """What a generator or function can get at, if its instructions show that it only reads."""
    if type(thing) is GeneratorType:
        frame = thing.gi_frame
        if frame is None:
            return [], set()
        cells = tuple(CellType() for _ in frame.f_code.co_freevars)
        function = FunctionType(frame.f_code, frame.f_globals, None, None, cells)
        values = list(frame.f_locals.values())
    else:
        function, values = thing, list(thing.__defaults__ or ())
        try:
            values += [cell.cell_contents for cell in thing.__closure__ or ()]
        except ValueError:
            return None
    code, namespace = original_of(function).__code__, function.__globals__
    slots = set(map(reachability.cell_slot, code.co_freevars))
    shares_data = any(reachability.is_container(value) for value in values)
    last: object = None
    for step in _instructions(code):
        name, before, last = step.argval, last, None
        is_rebinding = step.opname == "STORE_DEREF" and name in code.co_freevars
        if step.opname in _STORES or is_rebinding:
            return None
        if step.opname == "LOAD_GLOBAL":
            slots.add((id(namespace), name))
            last = namespace.get(name, vars(builtins).get(name))
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            if isinstance(before, ModuleType):
                last = vars(before).get(name, before)
                values.pop()
            elif name not in pure_library.READING_METHODS and _may_be_method(name, values):
                return None
        elif step.argrepr in _IN_PLACE and (shares_data or _builds_containers(code)):
            return None  # it may change what it was given, or what it has yielded
        if last is not None:
            values.append(last)
            shares_data |= reachability.is_container(last)
    return values, slots


def _may_be_method(name: str, values: list[object]) -> bool:
    """Anything but a field of the records in reach."""
    return not any(slot[1] == name for slot in Reach(values).slots)


def _builds_containers(code: CodeType) -> bool:
    makers = ("BUILD_LIST", "BUILD_SET", "BUILD_MAP", "BUILD_CONST_KEY_MAP", "CALL")
    return any(step.opname in makers for step in _instructions(code))


def _instructions(code: CodeType) -> list[dis.Instruction]:
    inner = (step for nested in nested_code(code) for step in _instructions(nested))
    return [*dis.get_instructions(code), *inner]
