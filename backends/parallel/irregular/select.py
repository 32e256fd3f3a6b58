"""Strategy selection for an indirect loop, whose data decides where its iterations meet."""

from __future__ import annotations

from collections.abc import Iterator

from autopar.analysis import ir
from autopar.analysis.dependence.indirect import computed_from, is_load
from autopar.analysis.dependence.query import Verdict
from autopar.analysis.ir.algebra import product
from autopar.analysis.ir.traversal import reads
from autopar.backends.parallel.irregular.level_schedule import LevelSchedule
from autopar.backends.parallel.irregular.owner_computes import (
    LIGHT_ACCESS,
    AtomicUpdates,
    OwnerComputes,
)
from autopar.backends.parallel.irregular.reservations import Reservations
from autopar.backends.parallel.irregular.speculation import Speculation
from autopar.backends.parallel.irregular.strategy import Strategy, StrategyContext
from autopar.backends.schedule.options import Scatter

_SMALL_TABLE = 1 << 12


def strategy_for(context: StrategyContext, scatter: Scatter) -> Strategy | None:
    """Where copies would do, the strategy is for the sizes at which they would cost too much."""
    asked = [
        kind(context)
        for kind in (AtomicUpdates, OwnerComputes, LevelSchedule)
        if kind.name == scatter
    ]
    if asked and asked[0].applies():
        return asked[0]
    sizes = [product(array.shape) for array in context.indirect.arrays]
    is_small = all(isinstance(size, ir.Const) and size.value < _SMALL_TABLE for size in sizes)
    if context.array_reductions and (context.is_forced or is_small):
        return None
    for strategy in _by_preference(context):
        if (context.is_forced or strategy.may_pay()) and strategy.applies():
            return strategy
    return None


def _by_preference(context: StrategyContext) -> Iterator[Strategy]:
    yield Reservations(context)
    owners = OwnerComputes(context)
    is_light = owners.work_an_access <= LIGHT_ACCESS
    if is_light:
        yield owners
    yield AtomicUpdates(context)
    by_levels = LevelSchedule(context)
    yield by_levels
    if not is_light:
        yield owners
    # What can be inspected is not worth a speculation.
    if not by_levels.applies():
        yield Speculation(context)


def regroups_floats(verdict: Verdict) -> bool:
    return any(recurrence.rounds for recurrence in verdict.recurrences)


def is_a_row(inner: ir.For, outer: ir.For | ir.While) -> bool:
    """Whether the outer loop looks up the inner one's bounds, which are then mostly short."""
    return bool(reads(inner) & computed_from(outer.body, is_load, ()))
