"""Times the vector maths on one core against NumPy, and finds its worst error against mpmath.

python benchmarks/maths.py [--scalar] [name ...]
"""

from __future__ import annotations

import argparse
import ctypes
import timeit
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import scipy.special
from mpmath import mp
from numpy.typing import NDArray

from autopar.backends.llvm import jit, maths
from autopar.backends.llvm.builder import F32, F64, I64, PTR, VOID, Module

Array: TypeAlias = NDArray[np.floating[Any]]

DTYPES = {F64: np.float64, F32: np.float32}
ELEMENTS = 16_384  # Small enough for the cache, so that memory is not what is timed.
CHECKED = 2_000
BINARY = {"atan2", "hypot", "pow"}
DOMAINS = {
    **dict.fromkeys(("log", "log2", "log10", "log1p", "pow"), (0.0, 10.0)),
    **dict.fromkeys(("asin", "acos", "atanh"), (-1.0, 1.0)),
    **dict.fromkeys(("erf", "erfc", "tanh"), (-4.0, 4.0)),
    "acosh": (1.0, 10.0),
}


def compile_loop(
    name: str,
    type: str,
    arrays: list[Array],
    *,
    scalar: bool = False,
    chained: bool = False,
    libm: bool = False,
) -> Callable[[], None]:
    """A loop that fills the first array from the others. Chained, each call waits for the last."""
    module, size = Module(), arrays[0].itemsize
    with module.function("run", VOID, [I64, *[PTR] * len(arrays)], exported=True) as run:
        count, results, *inputs = run.arguments
        one_lane = module.metadata('!"llvm.loop.vectorize.width"', "i32 1")
        # Each function is one long chain, which LLVM does not interleave unless it is told to.
        two_chains = module.metadata('!"llvm.loop.interleave.count"', "i32 2")
        hint = f", !llvm.loop {module.distinct_metadata(one_lane if scalar else two_chains)}"
        last = run.variable(type, 0)
        with run.count(0, count, hint) as index:
            operands = [(array + index * size).load(type) for array in inputs]
            if chained:
                operands[0] = run.intrinsic("fma", last.get(), 0, operands[0])
            if libm:
                last.set(run.call(name if type == F64 else f"{name}f", type, *operands))
            else:
                last.set(maths.emit(name, *operands)[0])
            (results + index * size).store(last.get())
    (address,) = jit.load(jit.compile_object(module.text()), "run")
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * len(arrays))(address)
    addresses = [array.ctypes.data for array in arrays]
    return lambda: loop(ELEMENTS, *addresses)


def nanoseconds(loop: Callable[[], object]) -> float:
    return min(timeit.repeat(loop, number=1, repeat=60)) / ELEMENTS * 1e9


def worst_ulp(name: str, results: Array, operands: list[Array]) -> float:
    if name == "cbrt":  # mpmath's root of a negative number is complex.
        results, operands = np.abs(results), [np.abs(operands[0])]
    function = getattr(mp, "power" if name == "pow" else name)
    rows = np.transpose([results, np.spacing(np.abs(results)), *operands])[:CHECKED].tolist()
    with mp.workprec(100):
        return max(float(abs(result - function(*row)) / ulp) for result, ulp, *row in rows)


def against_numpy(name: str, type: str, results: Array, operands: list[Array]) -> list[float]:
    ufunc = getattr(scipy.special if name.startswith("erf") else np, name)
    theirs = nanoseconds(lambda: ufunc(*operands, out=results))
    ours = nanoseconds(compile_loop(name, type, [results, *operands]))
    return [ours, theirs, worst_ulp(name, results, operands)]


def against_libm(name: str, type: str, results: Array, operands: list[Array]) -> list[float]:
    # Small, ordered arguments are libm's best case: it takes short paths and predicts its branches.
    low = 1.0 if name == "acosh" else 0.0
    ramp = np.linspace(low + 0.01, low + 0.99, ELEMENTS, dtype=results.dtype)
    arrays = [results, *[ramp] * len(operands)]
    return [
        nanoseconds(compile_loop(name, type, arrays, scalar=True, chained=chained, libm=libm))
        for chained in (False, True)
        for libm in (False, True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(maths.names()))
    parser.add_argument("--scalar", action="store_true", help="time unvectorised code against libm")
    options = parser.parse_args()
    measure = against_libm if options.scalar else against_numpy
    columns = ["ns", "libm", "chained", "libm"] if options.scalar else ["ns", "NumPy", "ulp"]
    print(" " * 6 + "".join(f"{dtype.__name__:>{8 * len(columns)}}" for dtype in DTYPES.values()))
    print(" " * 6 + "".join(f"{column:>8}" for column in columns * len(DTYPES)))
    for name in options.names:
        figures = []
        for type, dtype in DTYPES.items():
            shape = (2 if name in BINARY else 1, ELEMENTS)
            drawn = np.random.default_rng(0).uniform(*DOMAINS.get(name, (-10.0, 10.0)), shape)
            figures += measure(name, type, np.empty(ELEMENTS, dtype), list(drawn.astype(dtype)))
        print(f"{name:6}" + "".join(f"{figure:8.2f}" for figure in figures))


if __name__ == "__main__":
    main()
