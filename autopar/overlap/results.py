"""What comes of a call that ran ahead of its turn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Result:
    """A call's value or error, and what it did that must wait for its turn to be seen."""

    value: Any = None
    error: BaseException | None = None
    held: Sequence[Callable[[], object]] = ()

    def deliver(self) -> Any:
        held, self.held = self.held, ()
        for action in held:
            action()
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # or its traceback would keep this frame, and so itself
        return self.value


def failure(error: BaseException) -> Result:
    """Drops the frame that caught it from the traceback."""
    trace = error.__traceback__
    return Result(error=BaseException.with_traceback(error, trace and trace.tb_next))
