"""Where a pass has several legal ways to go, it asks which to take, and so shows what can be tuned.

A pass asks only after the dependence analysis has allowed every option. What is asked for can
therefore change the speed, and never the answer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from autopar.analysis.ir import Span

_Option = TypeVar("_Option")


@dataclass(frozen=True)
class Offer:
    """One choice that a compile came upon."""

    span: int
    gene: str
    options: tuple[Any, ...]  # the rule's own comes first


class Choices:
    def __init__(self, wanted: Mapping[tuple[int, str], Any] | None = None) -> None:
        self._wanted = wanted or {}
        self._options: dict[tuple[int, str], dict[Any, None]] = {}

    def pick(self, span: Span, gene: str, rule: _Option, options: Sequence[_Option]) -> _Option:
        """What is wanted of the gene at this place if that is an option, and else the rule's."""
        key = span.number, gene
        self._options.setdefault(key, {}).update(dict.fromkeys((rule, *options)))
        wanted = self._wanted.get(key)
        return next((option for option in options if option == wanted), rule)

    def allows(self, span: Span, gene: str, rule: bool) -> bool:
        return self.pick(span, gene, rule, (False, True))

    def is_asked(self, span: Span, gene: str) -> bool:
        return (span.number, gene) in self._wanted

    @property
    def offers(self) -> list[Offer]:
        return [Offer(*key, tuple(options)) for key, options in self._options.items()]
