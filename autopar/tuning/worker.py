"""Process isolation for trials: in a child, a crash or a hang costs one trial and nothing more."""

from __future__ import annotations

import faulthandler
import gc
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from autopar.compiler import ir_pickling
from autopar.tuning.measures import Genome, Measure
from autopar.tuning.result import Outcome

_GRACE_SECONDS = 5
_LONGEST_SECONDS = 1e6


class _WorkerLost(Exception):
    def __init__(self, outcome: Outcome, detail: str) -> None:
        self.outcome, self.detail = outcome, detail


class Worker:
    """A `Bench` in a child process, which is forked with its inputs unless it `is_fresh`."""

    def __init__(self, make_bench: Callable[[], Any], *, is_fresh: bool = False) -> None:
        self._make_bench, self._is_fresh = make_bench, is_fresh
        self._child: tuple[int, Connection] | None = None

    def trial(self, genome: Genome, beside: Genome, limit: float) -> Measure:
        try:
            measure: Measure = self._ask("trial", (genome, beside), limit)
        except _WorkerLost as lost:
            return Measure(genome, lost.outcome, detail=lost.detail)
        return measure

    def duel(self, genomes: Sequence[Genome], seconds: float, limit: float) -> list[list[float]]:
        try:
            times: list[list[float]] = self._ask("duel", (genomes, seconds), limit)
        except _WorkerLost:
            return [[] for _ in genomes]
        return times

    def close(self) -> int:
        """Ends the child, and gives its wait status."""
        if self._child is None:
            return 0
        (process, connection), self._child = self._child, None
        connection.close()
        with suppress(ProcessLookupError, ChildProcessError):  # if the program ignores SIGCHLD
            os.kill(process, signal.SIGKILL)
            return os.waitpid(process, 0)[1]
        return 0

    def _ask(self, method: str, arguments: tuple[Any, ...], limit: float) -> Any:
        limit = min(max(limit, 0), _LONGEST_SECONDS)
        try:
            connection = self._connection()
            connection.send((method, arguments, limit))
            if not connection.poll(limit):
                raise _WorkerLost("timed out", f"it took over {limit:.1f} s")
            is_done, answer = connection.recv()
        except (EOFError, OSError) as error:
            code = os.waitstatus_to_exitcode(self.close())
            cause = signal.strsignal(-code) if code < 0 else None
            raise _WorkerLost("crashed", cause or str(error) or f"exit status {code}") from None
        except BaseException:
            self.close()  # or its answer would be taken for that of the next question
            raise
        if not is_done:
            raise _WorkerLost("failed", answer)
        return answer

    def _connection(self) -> Connection:
        if self._child is None:
            ours, theirs = Pipe()
            with theirs:
                self._child = (
                    self._spawn(theirs) if self._is_fresh else self._fork(theirs, ours),
                    ours,
                )
            if self._is_fresh:
                ours.send_bytes(ir_pickling.packed(self._make_bench))
        return self._child[1]

    def _fork(self, theirs: Connection, ours: Connection) -> int:
        with warnings.catch_warnings():
            # The child takes no lock but the compiler's, which a fork waits for.
            warnings.simplefilter("ignore")
            process = os.fork()
            if not process:
                _serve(self._make_bench, theirs, ours)
        return process

    def _spawn(self, theirs: Connection) -> int:
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-P", "-c", f"from {__name__} import serve_input; serve_input()"],
            os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
            setsigmask=[signal.SIGINT],
        )


def serve_input() -> NoReturn:
    """Runs in a fresh child, whose standard input is its connection."""
    connection = Connection(0)
    contents = connection.recv_bytes()
    _serve(lambda: ir_pickling.unpacked(contents)(), connection, None)


def _serve(
    make_bench: Callable[[], Any], connection: Connection, parents: Connection | None
) -> NoReturn:
    try:
        # Nothing of the user's may run here: no finaliser, signal handler or exit function.
        gc.freeze()
        faulthandler.disable()
        signal.set_wakeup_fd(-1)
        for number in signal.valid_signals():
            if number == signal.SIGALRM or callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if parents:
            parents.close()
        bench = None
        while True:
            method, arguments, limit = connection.recv()
            signal.alarm(math.ceil(limit) + _GRACE_SECONDS)  # in case the parent dies meanwhile
            try:
                bench = bench or make_bench()
                answer = True, getattr(bench, method)(*arguments)
            except Exception as error:
                answer = False, repr(error)
            signal.alarm(0)
            connection.send(answer)
    finally:
        os._exit(0)
