"""Who owns the sites in rewritten code, and takes that code out of the way as they go quiet."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING

from autopar.analysis.regions import HelperCall, RegionStart, plan_regions
from autopar.analysis.source import (
    FunctionSource,
    is_user_code,
    record_rewrite,
    source_of,
    with_code,
)
from autopar.faults import CompilerFault
from autopar.following import CallSite
from autopar.options import Options
from autopar.rewrite import LoopBody, rewrite
from autopar.sites import RegionSite

if TYPE_CHECKING:
    from autopar.analysis.ir import Span

families: weakref.WeakKeyDictionary[FunctionType, Family] = weakref.WeakKeyDictionary()
"""Every function that the decorator has returned."""


class Family:
    """One decorated code object under one set of options, with the helpers that it has called."""

    def __init__(self, function: FunctionType, options: Options, *, enabled: bool) -> None:
        self.options = options
        self.enabled = enabled
        self.home = _without_cell_contents(function)
        self.root = Owner(self, self.home, handled=False)
        self.sites: list[RegionSite] = list(self.root.region_sites)
        # Each entry holds the code and the globals whose ids are in its key.
        self._helpers: dict[tuple[int, int, bool, bool], Owner] = {}

    def helper(
        self, function: FunctionType, handled: bool, expects_interrupt: bool
    ) -> Owner | None:
        """The owner of a helper's rewritten code, or None if the helper is best called as it is."""
        key = (id(function.__code__), id(function.__globals__), handled, expects_interrupt)
        owner = self._helpers.get(key)
        if owner is not None:
            return owner if owner.live and function not in families else None
        if function in families or not is_user_code(function, self.home):
            return None
        made = Owner(
            self,
            _without_cell_contents(function),
            handled=handled,
            expects_interrupt=expects_interrupt,
        )
        owner = self._helpers.setdefault(key, made)
        if owner is made:  # else another thread was first
            self.sites += made.region_sites
        return owner if owner.live else None


class Owner:
    """The rewritten code of one function, and the sites in it."""

    def __init__(
        self,
        family: Family,
        function: FunctionType,
        *,
        handled: bool,
        expects_interrupt: bool = False,
    ) -> None:
        self.family = family
        self.options = family.options
        self.home = family.home
        self.function = function
        self.source: FunctionSource | None = None
        self.region_sites: list[RegionSite] = []
        self.live = False
        self._plain_code = self._rewritten_code = function.__code__
        self._call_sites: list[CallSite] = []
        self._loop_bodies: Sequence[LoopBody] = ()
        self._retired: set[object] = set()
        self._decorated: weakref.WeakSet[FunctionType] = weakref.WeakSet()
        self._reusable_clone: FunctionType | None = None
        try:
            self._rewrite(handled, expects_interrupt)
        except Exception as error:
            self.region_sites, self._call_sites = [], []
            # Running out of stack is a limit of Python's, not a fault.
            if not isinstance(error, RecursionError):
                self._warn(error)
        self._refresh()

    @property
    def code(self) -> CodeType:
        return self._rewritten_code if self.live else self._plain_code

    def decorate(self, function: FunctionType) -> FunctionType:
        """A twin of `function` that runs the rewritten code for as long as that is any use."""
        decorated = with_code(function, self.code)
        self._decorated.add(decorated)
        return decorated

    def clone(self, function: FunctionType) -> FunctionType:
        """A twin of `function` for one call. One that would keep the user's values is not saved."""
        if function.__closure__ or function.__defaults__ or function.__kwdefaults__:
            return with_code(function, self._rewritten_code)
        clone = self._reusable_clone
        if (
            clone is None
            or clone.__qualname__ != function.__qualname__
            or clone.__name__ != function.__name__
        ):
            clone = self._reusable_clone = with_code(function, self._rewritten_code)
        return clone

    def live_sites(self) -> list[object]:
        return [s for s in (*self.region_sites, *self._call_sites) if s not in self._retired]

    def retire(self, site: object) -> None:
        """Notes that a site will do nothing from now on."""
        self._retired.add(site)
        self._refresh()

    def leave_recursion_to_cpython(self, span: Span | None) -> None:
        """Sites take frames of their own, so with them CPython would reach its limit sooner."""
        functions = set[CodeType]()
        while span and span.caller:
            functions.add(span.source.code)
            span = span.caller
        others = (site.owner for family in list(families.values()) for site in family.sites)
        for owner in {self, *others}:
            is_recursive = owner._plain_code in functions
            for call in owner._call_sites if is_recursive or owner is self else ():
                call.live = False
                owner.retire(call)
            for site in owner.region_sites if is_recursive else ():
                site.retire()

    def _refresh(self) -> None:
        for body in self._loop_bodies:
            body.live = not self._retired.issuperset(body.sites)
        self.live = bool(self.live_sites())
        if not self.live:
            for function in list(self._decorated):
                if function.__code__ is self._rewritten_code:
                    function.__code__ = self._plain_code

    def _rewrite(self, handled: bool, expects_interrupt: bool) -> None:
        self.source = source_of(self.function)
        if self.source is None or not self.family.enabled:
            return
        plan = plan_regions(
            self.source,
            self.function,
            self.home,
            handled=handled,
            expects_interrupt=expects_interrupt,
        )
        if plan.starts or plan.calls:
            rewritten = rewrite(plan, self._region_site, self._call_site)
            record_rewrite(rewritten.code, self.source.code)
            self._rewritten_code, self._loop_bodies = rewritten.code, rewritten.loop_bodies

    def _region_site(self, start: RegionStart) -> RegionSite:
        self.region_sites.append(RegionSite(start, self))
        return self.region_sites[-1]

    def _call_site(self, call: HelperCall) -> CallSite:
        self._call_sites.append(CallSite(call, self))
        return self._call_sites[-1]

    def _warn(self, error: Exception) -> None:
        code = self._plain_code
        warnings.warn_explicit(
            f"autopar could not rewrite {code.co_qualname}, which runs as plain Python: {error!r}",
            CompilerFault,
            code.co_filename,
            code.co_firstlineno,
        )


def _without_cell_contents(function: FunctionType) -> FunctionType:
    """Sites outlive any one closure of their code, so they must not keep its values alive."""
    is_local = "<locals>" in function.__code__.co_qualname
    has_defaults = function.__defaults__ or function.__kwdefaults__
    if not function.__closure__ and not (is_local and has_defaults):
        return function
    cells = tuple(CellType() for _ in function.__closure__ or ())
    blank = FunctionType(function.__code__, function.__globals__, function.__name__, None, cells)
    blank.__qualname__ = function.__qualname__
    return blank
