"""Why a statement ran in CPython, by the verdicts and the clocks of the sites in front of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from autopar.analysis.common.reasons import Code, Reason
from autopar.jit.specialisation import Specialisation, StoredRefusal

if TYPE_CHECKING:
    from autopar.analysis.ir import Span
    from autopar.jit.region_site import RegionSite

COLD = Code.COLD("it has had too little work so far to be worth compiling")
UNDECIDED = Code.COMPILING("it is hot, but ended before autopar had tried to compile it")
LATE = Code.COMPILING("it compiles, but ran before its kernel was ready")
_OF_THE_CODE_ITSELF = (
    *(Code.OPAQUE_CALL, Code.PYTHON_OBJECT, Code.SYNTAX, Code.NUMPY_FORM, Code.TEXT),
    *(Code.CONTAINER, Code.MIXED_TYPES, Code.RANDOM_FORM, Code.HANDLER, Code.EXACT_BITS),
)
_TOO_SHORT = Code.SMALL_WORK("it is too short to be worth compiling")


class Explanation(NamedTuple):
    reason: Reason
    span: Span | None = None  # the code to blame

    @property
    def holds_further_out(self) -> bool:
        """Whether it explains the loops around its own too."""
        return self.reason == LATE or self.reason.code in _OF_THE_CODE_ITSELF


def explanation_of(sites: Sequence[RegionSite]) -> Explanation | None:
    """From the sites of one statement. None if they have nothing to say, as when it is cold."""
    retired = [site.why_retired for site in sites if site.why_retired]
    if lost := next((reason for reason in retired if reason.code is Code.SLOWER), None):
        return Explanation(lost)
    known = [each for site in sites for each in list(site.specialisations)]
    has_kernel = any(each.kernel for each in known)
    for site in sites:
        is_open = site.has_run and not (site.waits or site.specialisations)
        if is_open and (verdict := site.promoter.unused_verdict()):
            if verdict.kind == "refusal":
                known.append(StoredRefusal(site, verdict))
            else:
                has_kernel = True
    refusal = most_informative(known)
    if refusal and not (has_kernel and isinstance(refusal, StoredRefusal)):
        reason = refusal.reason if refusal.may_have_loops else _TOO_SHORT
        return Explanation(reason, refusal.reason_span)
    if has_kernel and not any(site.waits for site in sites):
        return Explanation(LATE)
    if other := next((reason for reason in retired if reason.code is not Code.COLD), None):
        return Explanation(other)
    return Explanation(UNDECIDED) if any(site.is_compiling for site in sites) else None


def most_informative(specialisations: Sequence[Specialisation]) -> Specialisation | None:
    """Of the specialisations that ran in CPython, one that will never compile, else the busiest."""
    interpreted = (
        each
        for each in specialisations
        # A stored `cold` only sends the loop on to the site at its head.
        if each.python_calls or (isinstance(each, StoredRefusal) and each.reason.code != Code.COLD)
    )
    return max(
        interpreted,
        key=lambda v: (v.count == 0, v.rules_out_the_loop, v.python_calls),
        default=None,
    )
