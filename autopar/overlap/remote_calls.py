"""Remote procedure calls: sends calls to other processes, with the effects of local ones.

A call may go if it is proved pure, or if the user has allowed it. The user's functions travel by
value, with the globals that they have now. Whatever of that comes back in a result is the caller's
own object again.
"""

from __future__ import annotations

import pickle
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from autopar.analysis.concurrency.task_graph import TaskStep
from autopar.base.options import Options
from autopar.overlap import changes, output, pickling, process_state
from autopar.overlap.executors import Pool
from autopar.overlap.jit_interface import Decorator
from autopar.overlap.results import Result
from autopar.overlap.steps import PreparedCall
from autopar.overlap.worker import Answer, CallOutcome, Header, work

_SMALL_BYTES = 1 << 16


@dataclass
class PickledBatch:
    data: bytes
    objects: pickling.Objects
    count: int


class RemoteCaller:
    """Marshals the batches of one step, and unmarshals their answers."""

    def __init__(
        self,
        step: TaskStep,
        pool: Pool,
        options: Options,
        context: Context,
        decorator: Decorator | None,
    ) -> None:
        self.pool, self._step, self._sent = pool, step, 0
        self._shared: bytes | None = None
        self._objects: pickling.Objects = {}
        self._numbers: dict[int, int] = {}
        self._snapshot = changes.ArgumentSnapshot([])
        is_near = pool.where != "cluster"
        self._header = Header(
            token=uuid.uuid4().hex,
            is_awaited=step.task_node.is_awaited,
            is_pure=pool.is_pure,
            decorator=decorator,
            is_exact=options.is_exact,
            has_numpy_stream="numpy.random" in sys.modules,
            host=process_state.of_process() if is_near else None,
            streams=output.streams(),
            probes=process_state.probes(callee for callee, _, _ in step.effects.marked),
        )
        self._arithmetic = context.copy().run(process_state.of_arithmetic)
        self._filters = process_state.warning_filters() if is_near else []

    def pack(self, calls: Sequence[PreparedCall]) -> PickledBatch:
        if self._shared is None:
            shared = self._arithmetic, self._filters, calls[0].shared_parts(self._step)
            self._shared, self._objects = pickling.dump(shared, {})
            self._numbers = pickling.numbers_of(self._objects)
            if self.pool.is_pure:
                self._snapshot = changes.ArgumentSnapshot(list(self._objects.values()))
        data, own = pickling.dump([tuple(call) for call in calls], self._numbers)
        return PickledBatch(data, own, len(calls))

    def is_outdated(self) -> bool:
        """Whether the data that pure calls share has changed here since it was sent."""
        try:
            return bool(self._snapshot.edits())
        except RuntimeError:  # it is changing at this moment
            return True

    def refusal(self, call: PreparedCall, error: Exception) -> Exception:
        name = getattr(call.callee, "__qualname__", "a function")
        return TypeError(
            f"a call of {name} cannot be sent to the cluster, as one of its arguments or of the "
            f"globals that it uses cannot be pickled: {error}"
        )

    def send(self, pickled: PickledBatch, *, with_shared: bool = False) -> Future[Any]:
        assert self._shared is not None
        self._sent += 1
        is_sent = with_shared or len(self._shared) < _SMALL_BYTES or self._sent == 1
        header = pickle.dumps(self._header)
        return self.pool.executor.submit(work, header, self._shared * is_sent, pickled.data)

    def unpack(self, pickled: PickledBatch, answer: Answer) -> list[Result | None]:
        """Applies a batch's edits, and returns its results: None for a call that was not made."""
        if not answer.data:
            return [None] * pickled.count
        known = pickling.joined(self._objects, pickled.objects)
        outcomes, edits = pickling.load(answer.data, known)[0]
        changes.apply(edits)
        return [outcome and _result(outcome) for outcome in outcomes]


def _result(outcome: CallOutcome) -> Result:
    held = [partial(output.show, *item) for item in outcome.output]
    return Result(outcome.value, outcome.error, held)
