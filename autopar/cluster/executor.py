"""The cluster as an executor, for calls of `@independent` functions."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from autopar.cluster.link import SECONDS_BETWEEN_LOOKS, Link, Lost, Outcome, Remote


class ClusterExecutor(concurrent.futures.Executor):
    """Dask runs a call again when its worker is lost. One that the cluster cannot do runs here."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Outcome:
        call, promised = partial(function, *arguments, **keywords), concurrent.futures.Future[Any]()
        remote = self._link.submit("call", _call, call)
        threading.Thread(target=self._settle, args=(promised, remote, call), daemon=True).start()
        return promised

    def _settle(self, promised: Outcome, remote: Remote, call: Callable[[], Any]) -> None:
        with suppress(concurrent.futures.InvalidStateError):  # it has been cancelled
            try:
                value = self._result(promised, remote, call)
            except BaseException as error:
                promised.set_exception(error)
            else:
                promised.set_result(value)
        if promised.cancelled():
            promised.set_running_or_notify_cancel()

    def _result(self, promised: Outcome, remote: Remote, call: Callable[[], Any]) -> Any:
        link, outcome = self._link, self._link.outcome_of(remote)
        try:
            while not concurrent.futures.wait([outcome], SECONDS_BETWEEN_LOOKS).done:
                if promised.cancelled():
                    return None
                link.keep_count()
                if link.is_deserted:
                    raise Lost
            return outcome.result()
        except Lost:
            remote.release()
            return call()
        finally:
            outcome.cancel()
            remote.release()


def _call(call: Callable[[], Any]) -> Any:
    return call()
