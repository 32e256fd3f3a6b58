"""Follows calls made in CPython into the user's helpers, so that their loops get regions too."""

from __future__ import annotations

import inspect
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from autopar.analysis.regions import HelperCall
from autopar.rewrite import pickle_as_dormant

if TYPE_CHECKING:
    from autopar.owner import Owner

PATIENCE = 100
"""How many calls a site follows between two reviews of whether that is any use."""

_RUNS_LATER = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class CallSite:
    """One call in rewritten code. It swaps the callee for a private, rewritten clone."""

    __slots__ = ("_call", "_callees", "_calls_left", "_has_run", "_owner", "live")

    def __init__(self, call: HelperCall, owner: Owner) -> None:
        self.live = True
        self._call = call
        self._owner = owner
        self._callees: set[Owner] = set()
        self._calls_left = PATIENCE
        self._has_run = False

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_dormant(self)

    def follow(self, callee: object) -> object:
        """Something to call that does what `callee` does."""
        if not self.live:
            return callee
        self._has_run = True
        if type(callee) is FunctionType:
            callee = self._clone(callee)
        elif type(callee) is MethodType and type(callee.__func__) is FunctionType:
            callee = MethodType(self._clone(callee.__func__), callee.__self__)
        self._calls_left -= 1
        if self._calls_left <= 0:
            self._review()
        return callee

    def _clone(self, function: FunctionType) -> FunctionType:
        handled = self._call.handled
        if function.__code__.co_flags & _RUNS_LATER and not self._call.awaited:
            handled = True  # whoever resumes it may do so under a handler
        helper = self._owner.family.helper(function, handled, self._call.expects_interrupt)
        if helper is None:
            return function
        self._callees.add(helper)
        return helper.clone(function)

    def _review(self) -> None:
        self._calls_left = PATIENCE
        if not self._may_reach_a_region():
            self.live = False
            self._owner.retire(self)

    def _may_reach_a_region(self) -> bool:
        """A search, so that recursive helpers do not keep one another awake."""
        pending, seen = list(self._callees), set()
        while pending:
            helper = pending.pop()
            if helper in seen:
                continue
            seen.add(helper)
            for site in helper.live_sites():
                if not isinstance(site, CallSite) or not site._has_run:
                    return True
                pending += site._callees
        return False
