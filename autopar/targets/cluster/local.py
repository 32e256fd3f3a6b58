"""A local Dask cluster, for a program that has none: a worker a core, on loopback only.

It lives in a process of its own, which ends when its input closes. So it does not outlive a program
that is killed, and its workers do not import a script that lacks a `__main__` guard.
"""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys

from autopar.base.errors import ClusterError

_LOOPBACK = "127.0.0.1"
_SECONDS_TO_STOP = 15
_BOOT = "import sys; sys.path[:] = sys.argv[2:]; import {0}; {0}.serve(int(sys.argv[1]))"


class LocalCluster:
    def __init__(self, workers: int) -> None:
        paths = [os.path.abspath(path) for path in sys.path if isinstance(path, str)]
        # In a session of its own, so that Ctrl-C at the terminal does not reach the workers.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT.format(__name__), str(workers), *paths],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        assert self._process.stdout
        try:
            with self._process.stdout as output:
                self.address = output.readline().decode().strip()
            if not self.address:
                raise ClusterError("the local cluster failed to start; its error is printed above")
        except BaseException:
            self.let_go()
            raise

    def let_go(self) -> None:
        """Closes the cluster's input. It stops once every process that shares that has done so."""
        assert self._process.stdin
        self._process.stdin.close()

    def stop(self) -> None:
        self.let_go()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_STOP)


def serve(workers: int) -> None:
    import distributed

    reply = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe after the address
    # With no dashboard there is still an HTTP server, which by default takes port 8787.
    cluster = distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=_LOOPBACK,
        dashboard_address=f"{_LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
        memory_limit=None,
        silence_logs=logging.CRITICAL,
    )
    with cluster:
        with contextlib.suppress(BrokenPipeError), reply:
            print(cluster.scheduler_address, file=reply)
        sys.stdin.read()
