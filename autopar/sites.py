"""The place in rewritten code where a region may begin, and the chain of its variants."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.locking import compiler_lock
from autopar.analysis.regions import RegionStart
from autopar.rewrite import pickle_as_dormant
from autopar.workload import Warmth, steps_in

if TYPE_CHECKING:
    from autopar.owner import Owner
    from autopar.variants import Variant


class RegionSite:
    """`enter` takes the region's inputs. It gives None if CPython is to run the first statement.

    Otherwise it gives the region's outcome or, where the statements await, an awaitable of that.
    """

    def __init__(self, start: RegionStart, owner: Owner) -> None:
        self.start, self.owner = start, owner
        self.live = True
        self.variants: list[Variant] = []
        self.enter: Callable[..., Any] = partial(self._extend, 0)
        # What compiling would have saved so far, less what entering has wasted.
        self.nanoseconds_to_gain = 0.0
        self._warmth = Warmth()
        if owner.family.is_automatic and owner.options.parallel != "always":
            self.enter = self._warm_up

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_dormant(self)

    @property
    def is_promising(self) -> bool:
        """Whether its statements have compiled for some inputs, or have yet to be looked at."""
        return any(variant.count for variant in self.variants) or self.is_cold

    @property
    def is_cold(self) -> bool:
        """Whether it has run, but with too little work for the compiler to be asked."""
        return bool(self._warmth.entries) and not self.variants

    def _warm_up(self, *inputs: object) -> Any:
        """Nobody asked for this code to be compiled, so it must first show that it has work."""
        start, warmth = self.start, self._warmth
        if warmth.wants_estimate():
            values = dict(zip(start.inputs, inputs, strict=True))
            namespace = self.owner.function.__globals__
            warmth.estimate = steps_in(start.statements, values, namespace, unknown=1)
        return self._extend(0, *inputs) if warmth.add_entry() else None

    def _extend(self, position: int, *inputs: object) -> Any:
        """Ends the chain: no variant before `position` suits these inputs."""
        with compiler_lock:
            if len(self.variants) == position and self.live:
                try:
                    self._add_variant(inputs)
                except RecursionError:  # the user's own statements may still fit on the stack
                    return None
            variant = self.variants[position] if position < len(self.variants) else None
        return variant.enter(*inputs) if variant else None

    def _add_variant(self, inputs: Sequence[object]) -> None:
        try:
            # Imported at the first entry, so that decorating a function loads no compiler.
            from autopar.specialising import make_variant
        except RecursionError:
            raise
        except Exception as error:  # a module of the user's may hide one that the compiler needs
            self.retire()
            self.owner.warn("load its compiler for", error)
            return
        variant = make_variant(self, inputs)
        variant.lead_to(partial(self._extend, len(self.variants) + 1))
        if self.variants:
            self.variants[-1].lead_to(variant.enter)
        else:
            self.enter = variant.enter
        self.variants.append(variant)

    def retire(self) -> None:
        """Leaves the statements to CPython from now on."""
        self.enter = self.owner.note_idle_entry
        self.owner.retire(self)

    def close(self) -> None:
        """Lets go of everything that its variants hold."""
        self.live, self.enter, self.variants = False, self.owner.note_idle_entry, []
