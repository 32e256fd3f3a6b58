"""Scripted native kernels that exercise the runtime as generated ones do."""

import ctypes
import functools
import subprocess
import sys
import textwrap
from types import SimpleNamespace

import numpy as np

from autopar.backends.cpu.runtime import abi, native_library
from autopar.backends.llvm import jit
from autopar.backends.llvm.builder import F64, I32, I64, PTR, VOID, WORD, Field, Module
from tests.support import ROOT

FOREVER = 2**62
MARK = 0b100

# One row for each chunk. A body reads the first four members and writes the others.
ROW = np.dtype(
    [(name, "i8") for name in ("polls", "status", "awaited", "inner")]
    + [(name, "i8") for name in ("runs", "finished", "polled", "thread", "total")]
    + [("number", "f8")]
)
INNER_BLOCKS = 8


def _member(env, block, name):
    return Field(ROW.fields[name][1], F64 if name == "number" else I64)(env + block * ROW.itemsize)


def _give_up_unless_ok(f, env, block, status):
    with f.when(status.ne(abi.OK)):
        _member(env, block, "polled").set(status.convert("sext", I64))
        f.ret(status)


def _define_body(module):
    """Waits for an earlier chunk or a later one, launches inner rows, polls, then returns."""
    with module.function("body", I32, [PTR, PTR, I64]) as f:
        task, env, block = f.arguments
        member = functools.partial(_member, env, block)
        abi.Atomic(0).update(member("runs").address, "add", 1)
        member("thread").set(f.call("pthread_self", I64))
        # Even a chunk that succeeds may scribble on its failure record.
        abi.FAILURE_SITE(task).set(block + 1000)
        for word in range(abi.FAILURE_WORD_COUNT):
            (task + abi.FAILURE_WORDS + word * WORD).store(block * 100 + word)

        awaited, total = member("awaited").get(), f.variable(I64, block)
        with f.when(awaited >= 0):
            flag = _member(env, awaited, "finished").address
            _give_up_unless_ok(f, env, block, f.call("autopar_wait", I32, task, flag, 1))
            total.set(block + _member(env, awaited, "total").get())
        member("total").set(total.get())
        with f.when(member("inner").get().ne(0)):
            rows, stop = member("inner").get().convert("inttoptr", PTR), f.reserve(I64)
            body = f.symbol("body")
            status = f.call("autopar_launch", I32, task, body, rows, INNER_BLOCKS, 0, 1, stop)
            _give_up_unless_ok(f, env, block, status)
        with f.count(0, member("polls").get()):
            _give_up_unless_ok(f, env, block, f.call("autopar_poll", I32, task))
        with f.when(member("number").get().ne(0.0)):
            member("number").set(1.0 / member("number").get())
            scratch = f.call("autopar_allocate", PTR, task, 1 << 16, 1, f.constant(PTR, 0), 0)
            abi.DATA(scratch).get().store(block)
        abi.Atomic(0).store(member("finished").address, 1, "release")
        f.ret(member("status").get().convert("trunc", I32))


def _define_entry(module):
    parameters = [I64, PTR, PTR, I64, I64, I64, PTR]
    with module.function("entry", I32, parameters, exported=True) as f:
        threads, control, rows, blocks, flags, repeats, report = f.arguments
        task, status = f.reserve(f"[{abi.TASK_BYTES} x i8]"), f.variable(I32, abi.OK)
        f.call("memset", PTR, task, f.constant(I32, 0xAB), abi.TASK_BYTES)
        f.call("autopar_begin", VOID, task, threads, control)
        with f.block() as stopped, f.count(0, repeats):
            arguments = task, f.symbol("body"), rows, blocks, flags, MARK, report
            status.set(f.call("autopar_launch", I32, *arguments))
            f.jump_if(status.get().ne(abi.OK), stopped)
        (report + WORD).store(abi.THREADED(task).get())
        (report + 2 * WORD).store(f.call("PyGILState_Check", I32).convert("zext", I64))
        f.call("memcpy", PTR, report + 3 * WORD, task + abi.FAILURE_SITE.offset, abi.FAILURE_BYTES)
        f.call("autopar_resume", VOID, task)
        f.call("autopar_end", VOID, task)
        f.ret(status.get())


def install_runtime():
    if not native_library.installed():
        native_library.install(jit.compile_object(native_library.runtime_ir()))


@functools.cache
def entry():
    install_runtime()
    module = Module()
    _define_body(module)
    _define_entry(module)
    (address,) = jit.load(jit.compile_object(module.text(), optimise=False), "entry")
    return ctypes.PYFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 7)(address)


def script(blocks):
    rows = np.zeros(blocks, ROW)
    rows["awaited"] = -1
    return rows


def launch(rows, *, threads=4, flags=0, repeats=1, cancel=None, blocks=None):
    report = np.zeros(4 + abi.FAILURE_WORD_COUNT, np.int64)
    flag = 0 if cancel is None else cancel.ctypes.data
    blocks = len(rows) if blocks is None else blocks
    status = entry()(threads, flag, rows.ctypes.data, blocks, flags, repeats, report.ctypes.data)
    stopped_at, threaded, held_gil, site, *words = report.tolist()
    return SimpleNamespace(
        status=status,
        stopped_at=stopped_at,
        threaded=threaded,
        held_gil=bool(held_gil),
        site=site,
        words=words,
    )


def run_python(source):
    """What the source prints in a fresh interpreter that has this module's names."""
    imports = "from pathlib import Path\nfrom tests.support.runtime_harness import *\n"
    program = imports + textwrap.dedent(source)
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()
