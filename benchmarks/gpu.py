"""Checks and times target="cuda" on a real GPU: `python3 scripts/run.py gpu`.

It runs the corpus and the kernels' tests on the card, measures three basic kernels against the
card's copy bandwidth, times the array kernels, and reports on an evolution strategy.
"""

import argparse
import functools
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

from autopar import autopar
from autopar.api.decorator import program_of
from autopar.backends.cuda import device
from benchmarks.array_kernels import KERNELS
from benchmarks.harness.contenders import SEED, SINGLE_TOLERANCE, is_single
from benchmarks.harness.machine import describe_machine, print_machine
from benchmarks.harness.measure import TOLERANCE, agree

COLUMNS = ("NumPy", "cpu", "cuda+copy", "CuPy", "JAX", "cuda")
LEGEND = """Times are in ms. `cpu` and `cuda+copy` are autopar on NumPy arrays. In the last three
columns the data is on the card already: CuPy runs the same source, and JAX a port by hand."""
ROUNDS = 3


def wait():
    device.cupy().cuda.get_current_stream().synchronize()


def to_card(thing):
    return device.cupy().asarray(thing) if isinstance(thing, np.ndarray) else thing


def to_host(thing):
    if isinstance(thing, tuple):
        return tuple(map(to_host, thing))
    return thing.get() if isinstance(thing, device.cupy().ndarray) else thing


def best_time(function, make_arguments, rounds=None):
    """The best of some calls after the first, with the result and arguments of the last."""
    times, rounds = [], rounds or ROUNDS
    for _ in range(1 + rounds):
        arguments = make_arguments()
        wait()
        start = time.perf_counter()
        result = function(*arguments)
        wait()
        times.append(time.perf_counter() - start)
    return min(times[-rounds:]), result, arguments


def run_tests():
    tests = sorted(Path(__file__).parent.parent.glob("tests/backends/cuda/test_*.py"))
    settings = {"AUTOPAR_TEST_GPU": "1", "AUTOPAR_CUDA_CORPUS": "all"}
    command = [sys.executable, "-m", "pytest", "-q", "-n", "4", *tests]
    return subprocess.run(command, env=os.environ | settings).returncode


def fused_map(a, b):
    b[:] = a * 2.5 + a * a


def reduction(a, b):
    return (a * b).sum()


def stencil(a, b):
    b[1:-1, 1:-1] = 0.25 * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2])


def show_bandwidths(side):
    """Each of these moves two arrays' worth of bytes, as a copy does."""
    pair = [to_card(np.ones((side, side))) for _ in range(2)]
    copying, *_ = best_time(np.copyto, lambda: pair, rounds=10)
    print(f"\n{'copy':24}{2 * pair[0].nbytes / copying / 1e9:10.1f} GB/s")
    for function in (fused_map, reduction, stencil):
        seconds, *_ = best_time(autopar(function, target="cuda"), lambda: pair, rounds=10)
        print(f"{function.__name__:24}{copying / seconds:10.0%} of that")


@contextmanager
def cupy_for_numpy(function):
    function.__globals__["np"] = device.cupy()
    try:
        yield
    finally:
        function.__globals__["np"] = np


@functools.cache
def jax_on_the_card():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.devices("gpu")
    return jax


def time_jax(kernel, given, changed):
    jax = jax_on_the_card()
    from benchmarks.array_ports import jax_programs

    counts = [k for k, thing in enumerate(given) if isinstance(thing, int)]
    jitted = jax.jit(getattr(jax_programs, kernel.name), static_argnums=counts)
    placed = [jax.device_put(a) if isinstance(a, np.ndarray) else a for a in given]
    seconds, result, _ = best_time(lambda *a: jax.block_until_ready(jitted(*a)), lambda: placed)
    if not changed:
        return seconds, result, given
    # A port returns the arguments that the plain function changes, and then its result.
    return seconds, result[len(changed) :] or None, dict(zip(changed, result, strict=False))


def measure(kernel, size):
    """By column: the seconds, or what went wrong."""
    given, plain = kernel.make(np.random.default_rng(SEED), *size), kernel.plain

    def fresh():
        return [a.copy() if isinstance(a, np.ndarray) else a for a in given]

    def resident():
        return list(map(to_card, given))

    seconds, result, after = best_time(plain, fresh, rounds=1)
    changed = [k for k, a in enumerate(given) if not np.array_equal(a, after[k])]
    want, row = (result, *(after[k] for k in changed)), {"NumPy": seconds}
    contenders = {
        "cpu": lambda: best_time(autopar(plain, target="cpu"), fresh),
        "cuda+copy": lambda: best_time(autopar(plain, target="cuda"), fresh),
        "CuPy": lambda: best_time(plain, resident),
        "JAX": lambda: time_jax(kernel, given, changed),
        "cuda": lambda: best_time(autopar(plain, target="cuda"), resident),
    }
    for name, run in contenders.items():
        try:
            with cupy_for_numpy(plain) if name == "CuPy" else nullcontext():
                seconds, result, after = run()
            got = to_host((result, *(after[k] for k in changed)))
        except Exception as error:
            row[name] = type(error).__name__[:10]
            continue
        tolerance = SINGLE_TOLERANCE if is_single(given) else TOLERANCE
        row[name] = seconds if agree(want, got, tolerance) else "WRONG"
    return row


def show_kernels(kernels, is_small):
    """Gives whether all of autopar's answers were right."""
    print(f"\n{'':24}" + "".join(f"{name:>11}" for name in COLUMNS))
    rows = []
    for kernel in kernels:
        rows.append(measure(kernel, kernel.small if is_small else kernel.full))
        cells = (rows[-1][name] for name in COLUMNS)
        texts = (
            f"{cell:>11}" if isinstance(cell, str) else f"{cell * 1e3:11.2f}" for cell in cells
        )
        print(f"{kernel.name:24}{''.join(texts)}", flush=True)
    for name in COLUMNS[:-1]:
        pairs = [(row[name], row["cuda"]) for row in rows]
        ratios = [a / b for a, b in pairs if isinstance(a, float) and isinstance(b, float)]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"cuda is {mean:.2f}x {name}: the geometric mean of {len(ratios)} kernels")
    print(LEGEND)
    return all(row[name] != "WRONG" for row in rows for name in ("cpu", "cuda+copy", "cuda"))


def evolve(population, generations, rng):
    scores = (population**2).sum(axis=1)
    for _ in range(generations):
        mutants = population + 0.1 * rng.standard_normal(population.shape)
        mates = population[rng.integers(0, len(population), len(population))]
        children = np.where(rng.random(population.shape) < 0.9, mutants, mates)
        new_scores = (children**2).sum(axis=1)
        population = np.where((new_scores < scores)[:, None], children, population)
        scores = np.minimum(new_scores, scores)
    return population


def show_evolution(shape, generations=30):
    start, fast = np.random.default_rng(SEED).uniform(-2, 2, shape), autopar(evolve, target="cuda")
    pool = device.cupy().get_default_memory_pool()
    pool.free_all_blocks()
    seconds, result, _ = best_time(
        fast, lambda: (to_card(start), generations, np.random.default_rng(1))
    )
    kernels = (
        variant.kernel for site in program_of(fast).sites for variant in site.specialisations
    )
    launches = sum(t.kernels for kernel in kernels for t in getattr(kernel, "tallies", ()))
    launches /= generations * (1 + ROUNDS)
    print(
        f"\nAn evolution strategy on {shape[0]} x {shape[1]}, a generation: "
        f"{seconds / generations * 1e3:.2f} ms, {launches:.1f} launches, "
        f"{pool.total_bytes() / 2**20:.1f} MiB of device memory at the peak"
    )
    return agree(evolve(start, generations, np.random.default_rng(1)), to_host(result))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("-k", nargs="+", default=[""], metavar="NAME", help="only these kernels")
    parser.add_argument("--small", action="store_true", help="use small inputs")
    parser.add_argument("--no-tests", action="store_true", help="leave out the corpus and tests")
    options = parser.parse_args()
    if missing := device.what_is_missing():
        return f"This {missing}"
    card = device.cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    print_machine(describe_machine("numpy") | {"GPU": card})
    verdicts = {"tests": options.no_tests or not run_tests()}
    show_bandwidths(128 if options.small else 8192)
    kernels = [kernel for kernel in KERNELS if any(part in kernel.name for part in options.k)]
    verdicts["array kernels"] = show_kernels(kernels, options.small)
    verdicts["evolution"] = show_evolution((256, 32) if options.small else (4096, 128))
    failed = [name for name, is_right in verdicts.items() if not is_right]
    return f"WRONG ANSWERS in: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    sys.exit(main())
