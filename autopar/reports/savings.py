"""Fusion savings: counts the temporary arrays that NumPy would fill and a kernel does without."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from autopar.reports.outline import SourceRange, place_of, statement_around

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.jit.specialisation import Specialisation


class Saving(NamedTuple):
    """The temporaries saved in one run of a statement, at the sizes it was compiled for."""

    route: tuple[SourceRange, ...]  # the statement, then the calls that lead to it
    sizes: list[int]
    spans: set[int]  # of its expressions


def savings_of(specialisation: Specialisation) -> Iterator[Saving]:
    """A lower bound on a kernel's savings: any array that it does make is taken as the largest."""
    sizes: dict[tuple[SourceRange, ...], list[int]] = defaultdict(list)
    spans: dict[tuple[SourceRange, ...], set[int]] = defaultdict(set)
    for number, size in specialisation.temporaries.items():
        route = _route(specialisation.spans[number])
        sizes[route].append(size)
        spans[route].add(number)
    for number in specialisation.allocations:
        if found := sizes.get(_route(specialisation.spans[number])):
            found.remove(max(found))
    return (Saving(route, found, spans[route]) for route, found in sizes.items() if found)


def _route(span: Span) -> tuple[SourceRange, ...]:
    return (statement_around(place_of(span)), *(_route(span.caller) if span.caller else ()))
