"""Buffered results of calls that ran ahead of program order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Result:
    """A call's value or error, and the effects that are held back until it is delivered."""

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
    """The result of a call that raised, less the frame that caught the error."""
    trace = error.__traceback__
    return Result(error=BaseException.with_traceback(error, trace and trace.tb_next))
