"""Write-back of live-out variables from a region to its function's frame."""

from __future__ import annotations

from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis.ir import Allocate
from autopar.analysis.ir.algebra import TRUE
from autopar.analysis.ir.traversal import walk
from autopar.analysis.lowering.core.array_values import View
from autopar.analysis.lowering.core.boxing import Boxer
from autopar.analysis.lowering.core.refusals import MixedTypes, NeededLater, VariableUse
from autopar.analysis.lowering.core.values import (
    UNBOUND,
    Constant,
    OptionalValue,
    PyObjectValue,
    Scalar,
    Unread,
    Value,
)
from autopar.analysis.source import regions
from autopar.analysis.source.scopes import Names, assigned_names
from autopar.analysis.source.visibility import is_release

if TYPE_CHECKING:
    from autopar.analysis.lowering.python.region import RegionLowering


def variables(
    region: RegionLowering, boxer: Boxer, assigned: Names, visible: Names, *, is_over: bool
) -> tuple[list[str], list[str]]:
    """The entries of the outcome's dict, and lines that add those which may have no value."""
    entries: list[str] = []
    later: list[str] = []

    def hand_back(name: str, held: Value) -> None:
        if isinstance(held, OptionalValue) and held.absent is UNBOUND:
            later.append(boxer.if_bound(held, name, partial("result[{!r}] = {}".format, name)))
        elif held is not UNBOUND and not isinstance(held, Unread):
            entries.append(f"{name!r}: {boxer.source(held)}")

    start, visibility = region.start, region.start._visibility
    compiled, last = start.statements[: len(region.statements)], start.statements[region.position]
    skipped = (s for side_exit in region.b.side_exits for s in side_exit.statements)
    optional, unseen = visibility.unnamed(compiled, skipped, last, visible & assigned)
    holding = visibility.may_hold_objects(compiled)
    _end_before_a_release(region, holding)
    for name in sorted(assigned):
        held = region.b.env.get((region.b.root, name), UNBOUND)
        if name in visible and name not in optional:
            hand_back(name, held)
            if isinstance(held, View) and _is_only_for_the_loop(region, name):
                region.b.for_next_slice.add(held.base.owner)
            continue
        is_free = not is_over and _is_at_hand(region, held)
        if is_free or (name in visible and name not in unseen):
            # A value that cannot leave a kernel does not keep the region in CPython for this.
            with suppress(MixedTypes, NeededLater):
                hand_back(name, held)
                continue
        is_rebound = held is not UNBOUND and not isinstance(held, Unread)
        if is_rebound and name in holding and not is_over:  # so the old object must be freed
            entries.append(f"{name!r}: {region.b.inputs.constant(regions.UNBOUND)}")
    return entries, later


def _is_only_for_the_loop(region: RegionLowering, name: str) -> bool:
    """Whether, after a slice, no code can see a variable but that which the kernel holds."""
    start = region.start
    if not start.is_head or region.b.side_exits:
        return False
    loop = start.statements[0]
    outside = start.visible_after[0], start.visible_on_return, start.visible_on_exception
    return not getattr(loop, "orelse", ()) and not any(name in names for names in outside)


def _end_before_a_release(region: RegionLowering, holding: Names) -> None:
    """A kernel cannot free an object of Python's, for which `x = None` may be making room."""
    for position, statement in enumerate(region.start.statements[: region.position]):
        if is_release(statement) and (names := holding & assigned_names([statement])):
            made = (s.span.route[-1] for s in walk(region.b.body) if isinstance(s, Allocate))
            if any(getattr(node, "lineno", 0) > statement.lineno for node in made):
                region.position = position
                raise VariableUse(f"it frees `{min(names)}` before more memory is taken")


def _is_at_hand(region: RegionLowering, held: Value) -> bool:
    """Whether a value is free to hand back, for a debugger or to keep an object alive."""
    if isinstance(held, OptionalValue):
        return not isinstance(held.value, Scalar) and _is_at_hand(region, held.value)
    if isinstance(held, Scalar):
        return not region.start.in_loop  # where even that would add up
    if isinstance(held, View):
        return held.whole == TRUE and getattr(held.base.owner, "role", "") == "input"
    return isinstance(held, PyObjectValue | Constant)
