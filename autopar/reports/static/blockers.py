"""Static survey of blockers: all that a loop's text shows to be in the way of compiling it.

Lowering stops at the first. This has no types, so it names only what compiles for none of them.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterator

from autopar.analysis.common.reasons import Code, Reason
from autopar.analysis.source import overloads
from autopar.analysis.source.scopes import UNKNOWN, Loop
from autopar.reports.outline import SourceRange
from autopar.reports.static.reach import Body, reached_from, repeated_part, users_function

# These are lowered in place, and so are in no table.
_OTHER_METHODS = frozenset({"format", "from_iterable", "fromkeys", "__init__"})
_OF_STRINGS = frozenset(dir(str)) - frozenset(dir(list)) - frozenset(dir(dict))
_SYNTAX: dict[type[ast.AST], str] = {
    ast.TryStar: "`except*`",
    ast.AsyncWith: "`async with`",
    ast.ClassDef: "a class definition",
}


def blockers_in(body: Body, node: ast.AST) -> Iterator[tuple[Reason, SourceRange]]:
    """Each with its place, which for a call is the whole call."""
    for owner, part in reached_from(body, repeated_part(node), skips_exits=isinstance(node, Loop)):
        reason = None
        match part:
            case ast.Call(callee):
                reason = _of_call(owner, callee)
            case _ if type(part) in _SYNTAX:
                reason = Code.SYNTAX(f"{_SYNTAX[type(part)]} is not compiled")
        if reason and isinstance(part, ast.stmt | ast.expr):
            yield reason, SourceRange.of(owner.source, part)


def _of_call(body: Body, callee: ast.expr) -> Reason | None:
    thing, name = body.resolve(callee), body.full_name(callee)
    if overloads.body_for(thing) or _may_be_an_overloaded_method(callee):
        return None
    if thing is UNKNOWN:
        if not isinstance(callee, ast.Attribute) or _is_a_known_method(callee.attr, name):
            return None
        if not name and body.methods(callee.attr):
            return None
        if not name and callee.attr in _OF_STRINGS:
            return Code.TEXT(f"`.{callee.attr}` of a string is not compiled")
        return Code.OPAQUE_CALL(f"`{name or f'.{callee.attr}'}` is not compiled")
    if users_function(getattr(thing, "py_func", None) if _is_numbas(thing) else thing):
        return None
    if not _has_a_lowering(thing):
        return Code.OPAQUE_CALL(f"`{name or ast.unparse(callee)}` is not compiled")
    return None


def _may_be_an_overloaded_method(callee: ast.expr) -> bool:
    suffix = f".{callee.attr}" if isinstance(callee, ast.Attribute) else None
    return suffix is not None and any(each.name.endswith(suffix) for each in overloads.in_force())


def _is_numbas(thing: object) -> bool:
    return hasattr(type(thing), "_numba_type_")


def _is_a_known_method(method: str, full_name: str) -> bool:
    from autopar.analysis.lowering import libraries  # noqa: F401
    from autopar.analysis.lowering.core import registry

    if full_name.startswith("np.") and full_name.count(".") == 2:  # as `np.add.at`
        ufunc = vars(sys.modules["numpy"]).get(full_name.split(".")[1])
        return (ufunc, method) in registry.FUNCTIONS or full_name.startswith("np.random.")
    if full_name.startswith("scipy."):
        from autopar.analysis.lowering.scipy.densities import DENSITIES

        return tuple(full_name.removeprefix("scipy.stats.").split(".")) in DENSITIES
    names = {name for _, name in registry.METHODS} | _OTHER_METHODS
    names |= {name.rpartition(".")[2] for _, name in registry.BY_NAME}
    return method in names or method in ("debug", "info", "warning", "error", "critical", "log")


def _has_a_lowering(thing: object) -> bool:
    from autopar.analysis.lowering import libraries  # noqa: F401
    from autopar.analysis.lowering.core import registry

    if issubclass(type(thing), type):
        assert isinstance(thing, type)
        if issubclass(thing, BaseException) or thing.__name__ in ("errstate", "suppress", "super"):
            return True
    # The functions of `random` and `np.random` are methods of a hidden generator.
    if type(getattr(thing, "__self__", None)).__name__ in ("Random", "RandomState"):
        return _is_a_known_method(getattr(thing, "__name__", ""), "")
    try:
        return registry.handler_of(thing) is not None
    except TypeError:  # it only claims to be hashable
        return False
