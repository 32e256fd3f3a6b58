"""Tunable decisions: a pass with several legal options asks here, which records them.

An option is taken only if the dependence analysis allows it. What is asked for can therefore change
the speed, and never the answer.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

if TYPE_CHECKING:
    from autopar.analysis.ir.nodes import Span, Var

_Option = TypeVar("_Option")
Locus: TypeAlias = tuple[int, str]  # the number of a loop's span, and the name of one of its genes


class Decisions:
    """With `explores`, the passes also try the legality of what neither rule nor wish asks for."""

    def __init__(
        self,
        wanted: Mapping[Locus, Any] | None = None,
        *,
        explores: bool = False,
        has_runtime_params: bool = False,
    ) -> None:
        self._wanted, self._explores = wanted or {}, explores
        self.has_runtime_params = (
            has_runtime_params  # the target can read numeric genes when it runs
        )
        self.runtime_params: dict[Locus, Var] = {}
        # Each legal option, and whether it departs from the rule anywhere.
        self.offers: dict[Locus, dict[Any, bool]] = {}
        self.remarks: dict[tuple[int, str], None] = {}  # what holds a loop back, by its span

    def pick(self, span: Span, gene: str, rule: _Option, options: Sequence[_Option]) -> _Option:
        """What is wanted of the gene at this place if that is an option, and else the rule's."""
        locus = span.number, gene
        offered = self.offers.setdefault(locus, {})
        offered |= {option: offered.get(option) or option != rule for option in options}
        return next((option for option in options if option == self._wanted.get(locus)), rule)

    def allows(
        self, span: Span, gene: str, rule: bool, is_legal: Callable[[], bool] = lambda: True
    ) -> bool:
        if not (rule or self.is_open(span, gene)) or not is_legal():
            return False
        return self.pick(span, gene, rule, (False, True))

    def is_open(self, span: Span, gene: str) -> bool:
        """Whether a choice is worth the analysis, where the rule would leave the loop alone."""
        return self._explores or self.is_asked(span, gene)

    def is_asked(self, span: Span, gene: str) -> bool:
        return (span.number, gene) in self._wanted

    def remark(self, span: Span, remark: str) -> None:
        self.remarks[span.number, remark] = None
