"""The place in rewritten code where a region may begin, and the chain of its variants."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from autopar.analysis.regions import RegionStart
from autopar.rewrite import pickle_as_dormant

if TYPE_CHECKING:
    from autopar.owner import Owner
    from autopar.variants import Variant

# Held while a variant is made. Reentrant, because a signal handler may call a decorated function.
_lock = threading.RLock()


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_renew_lock)


class RegionSite:
    """`enter` takes the region's inputs. It gives None if CPython is to run the first statement.

    Otherwise it gives the region's outcome or, where the statements await, an awaitable of that.
    """

    def __init__(self, start: RegionStart, owner: Owner) -> None:
        self.start, self.owner = start, owner
        self.variants: list[Variant] = []
        self.enter: Callable[..., Any] = partial(self._extend, 0)
        # What compiling would have saved so far, less what entering has wasted.
        self.nanoseconds_to_gain = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle_as_dormant(self)

    def _extend(self, position: int, *inputs: object) -> Any:
        """Ends the chain: no variant before `position` suits these inputs."""
        # Imported at the first entry, so that decorating a function loads no compiler.
        from autopar.specialising import make_variant

        with _lock:
            if len(self.variants) == position:
                variant = make_variant(self, inputs)
                variant.lead_to(partial(self._extend, len(self.variants) + 1))
                if self.variants:
                    self.variants[-1].lead_to(variant.enter)
                else:
                    self.enter = variant.enter
                self.variants.append(variant)
        return self.variants[position].enter(*inputs)

    def retire(self) -> None:
        """Leaves the statements to CPython from now on."""
        self.enter = _decline
        self.owner.retire(self)


def _decline(*inputs: object) -> None:
    return None
