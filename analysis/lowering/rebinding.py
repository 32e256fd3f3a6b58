"""Hands the variables that a region has assigned back to the function's frame."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from autopar.analysis.lowering.outcomes import Packer
from autopar.analysis.lowering.values import UNBOUND, Maybe, Unread
from autopar.analysis.names import Names

if TYPE_CHECKING:
    from autopar.analysis.lowering.region import RegionLowering


def variables(
    b: RegionLowering, packer: Packer, assigned: Names, visible: Names, *, is_over: bool
) -> tuple[list[str], list[str]]:
    """The entries of the outcome's dict, and lines that add those which may have no value."""
    entries, later = [], []
    for name in sorted(visible & assigned):
        held = b.env.get((b.root, name), UNBOUND)
        if isinstance(held, Maybe) and held.absent is UNBOUND:
            later.append(packer.if_bound(held, name, partial("result[{!r}] = {}".format, name)))
        elif held is not UNBOUND and not isinstance(held, Unread):
            entries.append(f"{name!r}: {packer.source(held)}")
    return entries, later
