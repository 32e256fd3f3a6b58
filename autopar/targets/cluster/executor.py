"""The cluster as an executor with at-most-once delivery, for calls of `@independent` functions.

Dask runs a task again when its worker, or only its result, is lost. So a task first claims its call
at the scheduler, and a second run of it finds the call taken.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from autopar.base.errors import ClusterError, NotAhead
from autopar.targets.cluster.client import (
    SECONDS_BETWEEN_LOOKS,
    Connection,
    Outcome,
    Remote,
    Stalled,
    TaskLost,
)

_CLAIMED = "autopar-claimed"
_LOST = "a worker was lost after it had begun this call, which is not made a second time"


class ClusterExecutor(concurrent.futures.Executor):
    """Runs calls on Dask. A future raises NotAhead if no worker has made its call, or will."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Outcome:
        call, promised = partial(function, *arguments, **keywords), concurrent.futures.Future[Any]()
        threading.Thread(target=self._settle, args=(promised, call), daemon=True).start()
        return promised

    def _settle(self, promised: Outcome, call: Callable[[], Any]) -> None:
        with suppress(concurrent.futures.InvalidStateError):  # it has been cancelled
            try:
                value = self._result(promised, call)
            except BaseException as error:
                promised.set_exception(error)
            else:
                promised.set_result(value)
        if promised.cancelled():
            promised.set_running_or_notify_cancel()

    def _result(self, promised: Outcome, call: Callable[[], Any]) -> Any:
        connection = self._connection
        while not connection.workers:
            if connection.has_lost_all_workers or promised.cancelled():
                raise NotAhead
            time.sleep(SECONDS_BETWEEN_LOOKS)
            connection.keep_count()
        remote = connection.submit("call", _call_once, call)
        outcome = connection.outcome_of(remote)
        try:
            while not concurrent.futures.wait([outcome], SECONDS_BETWEEN_LOOKS).done:
                if promised.cancelled():
                    return None
                connection.keep_count()
                if connection.has_lost_all_workers:
                    raise TaskLost
            return outcome.result()
        except TaskLost:
            raise (NotAhead() if self._takes_back(remote) else ClusterError(_LOST)) from None
        finally:
            outcome.cancel()
            remote.release()

    def _takes_back(self, remote: Remote) -> bool:
        try:
            return bool(self._connection.on_scheduler(_claim, remote.key))
        except Stalled:
            return False


def _claim(key: str, dask_scheduler: Any = None) -> bool:
    """Runs on the scheduler, which keeps a task's metadata until its client lets go of it."""
    task = dask_scheduler.tasks.get(key)
    if task is None or _CLAIMED in (task.metadata or ()):
        return False
    task.metadata = {**(task.metadata or {}), _CLAIMED: True}
    return True


def _call_once(call: Callable[[], Any]) -> Any:
    from distributed import get_worker

    worker: Any = get_worker()
    arguments = pickle.dumps((worker.get_current_task(),))

    async def claim() -> Any:
        # `get_client` would start a client in each worker, and make it the default.
        return await worker.scheduler.run_function(function=pickle.dumps(_claim), args=arguments)

    reply = asyncio.run_coroutine_threadsafe(claim(), worker.loop.asyncio_loop).result()
    if reply["status"] != "OK":
        raise ClusterError(f"the scheduler cannot run autopar: {reply.get('exception_text')}")
    if not reply["result"]:
        raise ClusterError(_LOST)
    return call()
