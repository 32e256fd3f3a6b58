"""One contender in a process of its own, and the handle by which a suite drives it.

A worker is stopped between its turns, so that the spinning threads of its BLAS, OpenMP or TBB take
nothing from the next contender. A crash or a hang costs one cell of the table.
"""

import contextlib
import importlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


class Failure(Exception):
    """Why a worker gave no answer."""


class Worker:
    """Calls the methods of the class `target`, "module:Class", which another process holds."""

    def __init__(self, target, python=sys.executable, environment=None):
        self._command = [str(python), "-m", __name__, target]
        self._environment = os.environ | (environment or {})
        self._process = None

    def ask(self, method, *arguments, limit=120):
        if self._process is None:
            self._start()
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
        if not select.select([self._process.stdout], [], [], limit)[0]:
            self.close()
            raise Failure(f"no answer in {limit:g} s")
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            self.close()
            raise Failure(last_words if status > 0 else f"ended by {signal.Signals(-status).name}")
        self._signal(signal.SIGSTOP)
        answer = json.loads(line)
        if "failure" in answer:
            raise Failure(answer["failure"])
        return answer["value"]

    def close(self):
        """Ends the process. The next question starts a fresh one."""
        if self._process is not None:
            self._signal(signal.SIGKILL)
            self._process.communicate()
            self._log.close()
            self._process = None

    def _start(self):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            # In a group of its own, so that a compiler it has started ends with it.
            self._process = subprocess.Popen(
                self._command,
                cwd=ROOT,
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                bufsize=0,
                process_group=0,
            )
        except OSError as error:
            raise Failure(str(error)) from error

    def _signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def serve(target):
    # Libraries and the compilers they start print, so the answers get a descriptor of their own.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    module, _, name = target.partition(":")
    served = getattr(importlib.import_module(module), name)()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        try:
            answer = {"value": getattr(served, method)(*arguments)}
        except Exception as error:
            answer = {"failure": " ".join(f"{type(error).__name__}: {error}".split())[:200]}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
