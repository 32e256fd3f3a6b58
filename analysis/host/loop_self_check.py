"""Self-checks of inner loops: called as kernels call them, they must give their ufuncs' bits."""

from __future__ import annotations

import importlib
import math
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from autopar.analysis.host import inner_loops

_Array: TypeAlias = np.ndarray[Any, Any]
# Odd, so that vectors leave a tail. SciPy's loops have no vectors, and some are slow.
_SAMPLES, _FEW_SAMPLES = 203, 3
_LONE_CALLS = 24
_MANY_SAMPLES = 4000  # at which another implementation is sure to round some result otherwise


def samples(dtype: np.dtype[Any], shape: Sequence[int], seed: int) -> _Array:
    """Numbers with no pattern, whose parts lie between 0 and 1 unless they are whole."""
    steps = np.arange(1, int(np.prod(shape)) + 1).reshape(shape) + 1000 * seed
    real, imaginary = (steps * steps * ratio % 1 for ratio in (0.6180339887, 0.7548776662))
    numbers = real + 1j * imaginary if dtype.kind == "c" else real
    return np.asarray(numbers if dtype.kind in "fc" else 1 + 3 * real).astype(dtype)


def have_same_bits(one: Any, other: Any) -> bool:
    return np.asarray(one).tobytes() == np.asarray(other).tobytes()


@cache
def is_elementwise(symbol: str, ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> bool:
    """Whether an element's result is the same whatever its place, and with any forward stride."""
    count = _SAMPLES if inner_loops.library_of(ufunc) == "numpy" else _FEW_SAMPLES
    given = [samples(dtype, [count], k) for k, dtype in enumerate(dtypes[: ufunc.nin])]
    if ufunc is np.arccosh:
        given[0] += 1

    def called(inputs: Sequence[_Array]) -> list[_Array]:
        length = len(inputs[0])
        outputs = [np.zeros(length, dtype) for dtype in dtypes[ufunc.nin :]]
        operands = [*inputs, *outputs]
        inner_loops.run(symbol, operands, [length], [each.itemsize for each in operands])
        return outputs

    def agrees(got: Any, wanted: Any) -> bool:
        return all(map(have_same_bits, got if isinstance(got, tuple | list) else [got], wanted))

    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        whole = called(given)
        spread = [np.repeat(each, 3)[::3] for each in given]
        gaps = tuple(np.zeros(2 * count, each.dtype)[::2] for each in whole)
        own = given[0].copy()
        fixed = [*given[:-1], np.full_like(given[-1], given[-1][0])]
        return (
            agrees(ufunc(*given), whole)
            and agrees(ufunc(*spread, out=gaps), whole)
            and (
                dtypes[ufunc.nin :] != dtypes[:1] or agrees(ufunc(own, *given[1:], out=own), whole)
            )
            and (ufunc.nin == 1 or agrees(ufunc(*given[:-1], given[-1][0]), called(fixed)))
            and all(
                agrees(ufunc(*(each[k] for each in given)), [each[k] for each in whole])
                and agrees(called([each[k : k + 1] for each in given]), [each[k] for each in whole])
                for k in range(min(count, _LONE_CALLS))
            )
        )


@cache
def is_left_to_libm(symbol: str) -> bool:
    """Whether a float64 loop of NumPy's gives what the C library does."""
    name, dtype = symbol.split(".")[2], np.dtype(float)
    function = math.pow if name == "power" else getattr(math, name)
    given = [0.01 + 5 * samples(dtype, [_MANY_SAMPLES], k) for k in range(getattr(np, name).nin)]
    operands = [*given, np.zeros(_MANY_SAMPLES)]
    inner_loops.run(symbol, operands, [_MANY_SAMPLES], [dtype.itemsize] * len(operands))
    return have_same_bits(operands[-1], [*map(function, *(each.tolist() for each in given))])


@cache
def is_sum_as_known(symbol: str, dtype: np.dtype[Any]) -> bool:
    """Whether the loop of `np.add`, told to accumulate, is `np.sum`."""

    def called(terms: _Array) -> _Array:
        total = np.zeros((), dtype)
        inner_loops.run(symbol, [total, terms, total], [len(terms)], [0, *terms.strides, 0])
        return total

    terms = np.tan(3 * samples(dtype, [9001], 0))
    runs = terms, terms[:0], terms[:5], terms[:77], terms[::-7]
    return all(have_same_bits(run.sum(), called(run)) for run in runs)


@cache
def are_powers_as_known(symbol: str, dtype: np.dtype[Any]) -> bool:
    """Whether the shortcuts of `**` for one exponent are those of the loop itself."""
    base, got = samples(dtype, [_SAMPLES], 0), np.zeros(_SAMPLES, dtype)
    for exponent in (-1, 0.5, 2, 2.0):
        operands = [base, np.array(exponent, dtype), got]
        inner_loops.run(symbol, operands, [_SAMPLES], [dtype.itemsize, 0, dtype.itemsize])
        if not have_same_bits(base**exponent, got):
            return False
    return True


@cache
def is_dot_as_known(symbol: str, dtype: np.dtype[Any]) -> bool:
    """Whether `np.dot` is the loop of `np.matmul`, once it has copied a matrix that has gaps."""

    def called(left: _Array, right: _Array) -> _Array:
        out = np.zeros((len(left), right.shape[1]), dtype)
        steps = [0, 0, 0, *left.strides, *right.strides, *out.strides]
        inner_loops.run(symbol, [left, right, out], [1, *left.shape, right.shape[1]], steps)
        return out

    def forms(matrix: _Array) -> list[tuple[_Array, _Array]]:
        """Each as `np.dot` is given it, and as the loop is."""
        spread = np.repeat(matrix, 2, axis=1)[:, ::2]
        dense = [matrix, np.asfortranarray(matrix)]
        return [*zip(dense, dense, strict=True), (spread, spread if 1 in matrix.shape else matrix)]

    square = samples(dtype, (9, 37), 2)
    pairs = [((square, square), (square.T, square.T)), ((square.T, square.T), (square, square))]
    for m, n, p in ((1, 37, 1), (1, 37, 6), (7, 37, 1), (7, 37, 6)):
        lefts, rights = forms(samples(dtype, (m, n), 0)), forms(samples(dtype, (n, p), 1))
        pairs += [(left, right) for left in lefts for right in rights]
    return all(have_same_bits(np.dot(x, y), called(u, v)) for (x, u), (y, v) in pairs)


@cache
def is_wrapper_of(gufunc: np.ufunc, function: Callable[..., Any], dtype: np.dtype[Any]) -> bool:
    """Whether a function of `np.linalg` gives what its gufunc does."""
    matrix = samples(dtype, (5, 5), 0) + 9 * np.eye(5)
    right = samples(dtype, (5,) if gufunc.__name__ == "solve1" else (5, 2), 1)
    operands = [matrix, right, 1e-15][: gufunc.nin]
    results = gufunc(*operands), function(*operands)
    return have_same_bits(*(each[0] if isinstance(each, tuple) else each for each in results))


@cache
def are_transforms_as_known(dtype: np.dtype[Any]) -> bool:
    """Whether `np.fft` is its gufuncs, and gives a row the same bits alone as among others."""
    gufuncs, rows = (
        importlib.import_module("numpy.fft._pocketfft_umath"),
        samples(dtype, (9, 42), 0),
    )
    whole = np.fft.fft(rows)
    transforms = np.fft.fft, np.fft.irfft, lambda each: np.fft.rfft(each.real)
    return have_same_bits(whole, gufuncs.fft(rows, 1, out=np.empty_like(whole))) and all(
        have_same_bits(transform(rows), [*map(transform, rows)]) for transform in transforms
    )
