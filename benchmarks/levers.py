"""Measures why the CPU back end writes LLVM IR and has its own pool instead of using Numba.

    python benchmarks/levers.py [--threads N] [--runs N]

Needs the `bench` extra. Each contender runs in fresh interpreters, and each figure is a minimum.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Figures = dict[str, float]

SAMPLES = 300  # short ones, so that some fall between the machine's other work
BLOCK_MICROSECONDS = 20
SPACING = 16  # words between the results of two blocks, to keep them on separate cache lines


def seconds(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def compile_times(compile_axpy: Callable[[], object]) -> Figures:
    first, *later = (seconds(compile_axpy) for _ in range(4))
    return {"first, with imports (ms)": first * 1e3, "later (ms)": min(later) * 1e3}


def axpy_with_writer() -> None:
    from autopar.backends.llvm import jit
    from autopar.backends.llvm.builder import F64, I64, PTR, VOID, Module

    module = Module()
    with module.function("entry", VOID, [F64, PTR, PTR, I64], exported=True) as f:
        a, x, y, n = f.arguments
        with f.count(0, n) as i:
            (y + i * 8).store(a * (x + i * 8).load(F64) + (y + i * 8).load(F64))
    jit.load(jit.compile_object(module.text()), "entry")


def axpy_with_cfunc() -> None:
    import numba

    def axpy(a: float, x: Any, y: Any, n: int) -> None:
        for i in range(n):
            y[i] = a * x[i] + y[i]

    numba.cfunc("void(float64, CPointer(float64), CPointer(float64), int64)")(axpy)


def axpy_with_prange() -> None:
    import numba

    def axpy(a: float, x: Any, y: Any, n: int) -> None:
        for i in numba.prange(n):
            y[i] = a * x[i] + y[i]

    numba.njit("void(float64, float64[::1], float64[::1], int64)", parallel=True)(axpy)


def launch_times(run: Callable[[int, int, int], object], threads: int) -> Figures:
    """Times `run(launches, blocks, steps)`, in which each block takes `steps` dependent steps.

    A caller may run empty blocks itself before a worker notices them. Blocks with work in them
    show what a real fork and join adds to the time of one block.
    """

    def microseconds(launches: int, blocks: int, steps: int) -> float:
        best = min(seconds(partial(run, launches, blocks, steps)) for _ in range(SAMPLES))
        return best / launches * 1e6

    step = microseconds(1, 1, 1_000_000) / 1_000_000
    steps = round(BLOCK_MICROSECONDS / step)
    return {
        "empty blocks (µs)": microseconds(200, threads, 0),
        f"added to {BLOCK_MICROSECONDS} µs blocks (µs)": (
            microseconds(50, threads, steps) - steps * step
        ),
    }


def launches_with_pool(threads: int) -> Figures:
    from autopar.backends.cpu.runtime import abi, native_library
    from autopar.backends.llvm import jit
    from autopar.backends.llvm.builder import F64, I32, I64, PTR, VOID, WORD, Module

    native_library.install(jit.compile_object(native_library.runtime_ir()))
    module = Module()
    with module.function("body", I32, [PTR, PTR, I64]) as f:
        _, env, block = f.arguments
        cell = (env + WORD).load(PTR) + block * (SPACING * WORD)
        value = f.variable(F64, cell.load(F64))
        with f.count(0, env.load(I64)):
            value.set(value.get() * 0.5 + 1.0)
        cell.store(value.get())
        f.ret(abi.OK)
    with module.function("entry", VOID, [PTR, I64, I64, I64], exported=True) as f:
        cells, launches, blocks, steps = f.arguments
        task, env = f.reserve(f"[{abi.TASK_BYTES} x i8]"), f.reserve("[2 x i64]")
        env.store(steps)
        (env + WORD).store(cells)
        f.call("autopar_begin", VOID, task, threads, f.constant(PTR, 0))
        with f.count(0, launches):
            f.call("autopar_launch", I32, task, f.symbol("body"), env, blocks, 0, 1, f.reserve(I64))
        f.call("autopar_resume", VOID, task)
        f.call("autopar_end", VOID, task)
    (address,) = jit.load(jit.compile_object(module.text()), "entry")
    entry = ctypes.PYFUNCTYPE(None, *[ctypes.c_int64] * 4)(address)
    results = np.zeros(threads * SPACING)
    return launch_times(partial(entry, results.ctypes.data), threads)


def launches_with_numba(layer: str, threads: int) -> Figures:
    os.environ.update(NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=str(threads))
    if layer == "tbb":
        with suppress(OSError):  # the wheel puts it where the loader does not look
            ctypes.CDLL(str(Path(sys.prefix, "lib", "libtbb.so.12")))
    import numba

    def run(cells: Any, launches: int, blocks: int, steps: int) -> None:
        for _ in range(launches):
            for block in numba.prange(blocks):
                value = cells[block * SPACING]
                for _step in range(steps):
                    value = value * 0.5 + 1.0
                cells[block * SPACING] = value

    compiled = numba.njit(parallel=True)(run)
    return launch_times(partial(compiled, np.zeros(threads * SPACING)), threads)


def contenders(threads: int) -> dict[str, dict[str, Callable[[], Figures]]]:
    return {
        "Compiling axpy": {
            "autopar's writer and JIT": partial(compile_times, axpy_with_writer),
            "Numba cfunc": partial(compile_times, axpy_with_cfunc),
            "Numba prange": partial(compile_times, axpy_with_prange),
        },
        f"Fork and join, {threads} threads": {
            "autopar's pool": partial(launches_with_pool, threads),
            "Numba on TBB": partial(launches_with_numba, "tbb", threads),
            "Numba on OpenMP": partial(launches_with_numba, "omp", threads),
            "Numba on workqueue": partial(launches_with_numba, "workqueue", threads),
        },
    }


def report(name: str, threads: int, runs: int) -> str:
    command = [sys.executable, __file__, "--threads", str(threads), "--measure", name]
    samples: list[Figures] = []
    for _ in range(runs):
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            return "unavailable: " + done.stderr.strip().rpartition("\n")[2]
        samples.append(json.loads(done.stdout))
    return "   ".join(f"{key} {min(each[key] for each in samples):7.2f}" for key in samples[0])


def main() -> None:
    parser = argparse.ArgumentParser(description="Compares the CPU back end with Numba.")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--runs", type=int, default=3, help="processes for each contender")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    for title, group in contenders(options.threads).items():
        if options.measure is None:
            print(title)
            for name in group:
                print(f"  {name:26}{report(name, options.threads, options.runs)}", flush=True)
        elif options.measure in group:
            print(json.dumps(group[options.measure]()))


if __name__ == "__main__":
    main()
