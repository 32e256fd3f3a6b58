"""Runs a generated program in CPython and compiled, at several sizes."""

import hashlib
import importlib.util
from collections import Counter
from functools import partial

import numpy as np
from compare import difference

from autopar import autopar, explain
from autopar.api.decorator import program_of
from tests.support.agreement import is_exact, kernel_calls, observe, shortfall

# Rows and columns. The first is compiled for, and the last reach strips and many chunks.
SIZES = ((67, 5), (0, 3), (1, 1), (2, 0), (3, 2), (9, 19), (301, 3), (5003, 2), (70_001, 1))
# Rows, columns and steps. The larger give several trapezoids, rounds and waves.
GRID_SIZES = ((41, 9, 37), (0, 3, 2), (1, 1, 1), (3, 4, 0), (5, 5, 3), (13, 4, 140), (150, 7, 11))
# Only for programs that CPython runs through NumPy.
LARGE_GRID = (310, 700, 9)


def load(program, folder):
    """The program's function, from a file that stays behind if the process crashes."""
    name = f"program_{hashlib.sha256(repr(program).encode()).hexdigest()[:12]}"
    path = folder / f"{name}.py"
    path.write_text(repr(program))
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.f, path


def compare_with_cpython(program, folder, sizes=SIZES, **options):
    """Asserts agreement, on one thread too if the options name several. Counts how it was run."""
    fn, path = load(program, folder)
    decorated, exact = autopar(**options)(fn), is_exact(options)
    for size in sizes:
        make = partial(program.arguments.make, *size)
        want = observe(fn, make, exact=exact)
        for threads in (options.get("threads"), 1)[: 1 + (size[0] > 9 and "threads" in options)]:
            if threads:
                _set_threads(decorated, threads)
            got = observe(decorated, make, exact=exact)
            where = f"size {size}, {threads=}, {exact=}"
            if exact or not _may_have_rounded(want):
                assert got["raised"] == want["raised"], (
                    f"{where}: {got.get('message')} instead of {want.get('message')}{program}"
                )
                found = difference(want, got, 0 if exact else None, where)
                assert not found, f"{found}{program}"
    path.unlink()
    return how_it_ran(decorated)


def how_it_ran(decorated):
    """It counts as compiled only if some kernel's work was committed."""
    counts = Counter(run=1, parallel=int(not shortfall(explain(decorated).to_dict(), "parallel")))
    counts["in slices"] = int(kernel_calls(decorated, at_heads=True) > 0)
    counts["compiled"] = int(counts["in slices"] or kernel_calls(decorated) > 0)
    return counts


def compare_every_bit(program, folder, *, force_parallel, sizes=GRID_SIZES):
    """Asserts agreement on several numbers of threads. Counts the patterns that used threads."""
    fn, path = load(program, folder)
    force_parallel |= "count * 3" in program.source  # past 64 bits, `strict` would rightly raise
    options = {"parallel": "always"} if force_parallel else {"strict": True}
    decorated = autopar(threads=3, **options)(fn)
    for size in sizes if "for i in" in program.source else (*sizes, LARGE_GRID):
        make = partial(program.arguments.make, *size)
        want = observe(fn, make)
        for threads in (3, 7, 2, 1) if size[0] > 9 else (3,):
            _set_threads(decorated, threads)
            got, where = observe(decorated, make), f"size {size}, {threads=}, {force_parallel=}"
            if got["raised"] == "NotCompiledError" and "laid out in another way" in got["message"]:
                return Counter()  # grids of two memory orders change places
            assert got["raised"] == want["raised"], (
                f"{where}: {got.get('message')} instead of {want.get('message')}{program}"
            )
            found = difference(want, got, 0, where)
            assert not found, f"{found}{program}"
    path.unlink()
    patterns = (loop["pattern"] for loop in _loops_of(decorated) if loop["parallel"])
    names = {name for pattern in patterns for name in pattern.split(" + ")}
    return Counter(names) + how_it_ran(decorated)


def _set_threads(decorated, threads):
    """Far cheaper than another decorated function, whose analysis would be done afresh."""
    for site in program_of(decorated).sites:
        for each in site.specialisations:
            if each.kernel:
                each.kernel.set_threads(threads)


def _loops_of(decorated):
    return [loop for region in explain(decorated).to_dict()["regions"] for loop in region["loops"]]


def _may_have_rounded(value):
    """Whether there is a float too large to be exact, so that regrouping may show."""
    if isinstance(value, dict):
        return _may_have_rounded([value.get("result"), value.get("arguments")])
    if isinstance(value, list | tuple):
        return any(map(_may_have_rounded, value))
    if not isinstance(value, float | np.floating | np.ndarray):
        return False
    numbers = np.asarray(value)
    if numbers.dtype.kind != "f":
        return False
    limit = 2.0 ** (np.finfo(numbers.dtype).nmant - 3)
    return bool((np.abs(numbers[np.isfinite(numbers)]) > limit).any())
