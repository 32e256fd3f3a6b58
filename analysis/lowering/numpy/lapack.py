"""Lowering of the solvers and factorisations of `np.linalg`, as calls of its gufuncs' loops."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from autopar.analysis.common.fp_errors import FpError
from autopar.analysis.host import loop_self_check
from autopar.analysis.ir import Expr
from autopar.analysis.ir.algebra import ONE, ZERO, all_of, cast, op, product, select
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.core import arrays, fp_checks, scalars, views
from autopar.analysis.lowering.core.array_values import ArrayValue, Axis, View
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import NumpyForm
from autopar.analysis.lowering.core.registry import function
from autopar.analysis.lowering.core.values import NONE, TupleValue, Value, known, numpy_scalar
from autopar.analysis.lowering.numpy import elementwise, external, products
from autopar.analysis.lowering.numpy.external import Operand

_GUFUNCS = vars(importlib.import_module("numpy.linalg._umath_linalg"))
_CLASSES = vars(importlib.import_module("numpy.linalg._linalg"))
_SINGLE = {ScalarType.F64: ScalarType.F32, ScalarType.C128: ScalarType.C64}
_LONGEST_ALONE = 63  # the side of the largest matrix that OpenBLAS factorises on one thread
_NEVER_FAILS = ("det", "slogdet")


def _run(
    b: Builder,
    name: str,
    given: Sequence[Value],
    results: str,
    public: Callable[..., Any],
    *,
    number: Expr | None = None,
) -> list[Value]:
    """Runs a gufunc as the `public` function does: in double precision, whatever it is given.

    `results` has a letter for each: "x" for the operands' kind, "r" for real, and "i" for an int.
    """
    gufunc, sources = _GUFUNCS.get(name), [elementwise.as_array(b, each) for each in given]
    is_complex = any(each.kind.is_complex for each in sources)
    kind = ScalarType.C128 if is_complex else ScalarType.F64
    if not isinstance(gufunc, np.ufunc) or not gufunc.signature:
        raise NumpyForm(f"this NumPy has no gufunc `{name}`")
    external.require_known(loop_self_check.is_wrapper_of(gufunc, public, kind.dtype), f"`{name}`")
    cores = [
        "".join("k" if axis == "nrhs" else axis for axis in re.findall(r"\w+", core))
        for core in re.findall(r"\((.*?)\)", gufunc.signature)
    ]
    if any(each.ndim < len(core) for each, core in zip(sources, cores, strict=False)):
        raise NumpyForm(f"np.linalg is given {sources[0].describe()} where a matrix is needed")
    ready = [products.operand_of(b, arrays.in_memory(b, a), kind, is_gufunc=True) for a in sources]
    inputs = products.stacked(b, [(a, len(core)) for a, core in zip(ready, cores, strict=False)])
    outer, lengths = inputs[0].shape[:-2], _core_lengths(b, inputs, cores)
    operands = [*map(Operand, inputs, cores), *([Operand(number)] if number else [])]
    kinds = {"x": kind, "r": ScalarType.F64, "i": ScalarType.I32}
    wanted = cores[gufunc.nin :]
    for letter, core in zip(results, wanted, strict=True):
        shape = [*outer, *(lengths[axis] for axis in core)] or [ONE]
        is_number = not (outer or any(wanted))
        made = kinds[letter] if is_number else arrays.allocate(b, kinds[letter], shape, name=name)
        operands.append(Operand(made, core))
    sides = inputs[0].shape[-2:]
    numbers = external.on_arrays(
        b,
        gufunc,
        operands,
        partial(fp_checks.watch_status if name in _NEVER_FAILS else _require_success, b),
        extents=(*sides, sides[-1]),
        is_alone=all_of(op("le", n, _LONGEST_ALONE) for n in lengths.values()),
    )
    found: list[Value] = [*map(numpy_scalar, numbers)]
    found += (o.value for o in operands[gufunc.nin :] if isinstance(o.value, View))
    is_single = all(each.kind in _SINGLE.values() for each in sources)
    return [_in_single_precision(b, each) for each in found] if is_single else found


def _core_lengths(b: Builder, inputs: Sequence[View], cores: Sequence[str]) -> Mapping[str, Expr]:
    lengths: dict[str, Expr] = {}
    for view, core in zip(inputs, cores, strict=False):
        for axis, length in zip(core, view.shape[-len(core) :], strict=True):
            elementwise.require_equal(b, lengths.setdefault(axis, length), length)
    views.insist(b, op("lt", 0, product(lengths.values())), "np.linalg is given an empty matrix")
    return lengths | {"p": op("min", *inputs[0].shape[-2:])}


def _require_success(b: Builder, status: Expr) -> None:
    is_fine = fp_checks.has_none_of(status, [FpError.invalid])
    b.replay_unless(is_fine, "np.linalg raises an error", raises=np.linalg.LinAlgError)


def _in_single_precision(b: Builder, value: Value) -> Value:
    if isinstance(value, ArrayValue):
        narrow = elementwise.converted(b, value, _SINGLE.get(value.kind, value.kind))
        return arrays.in_memory(b, narrow)
    number = scalars.as_scalar(b, value).expr
    return numpy_scalar(scalars.convert_element(b, number, _SINGLE[number.kind]))


@function(np.linalg.solve)
def _solve(b: Builder, a: Value, other: Value, /) -> Value:
    right = elementwise.as_array(b, other)
    return _run(b, "solve1" if right.ndim == 1 else "solve", [a, right], "x", np.linalg.solve)[0]


@function(np.linalg.inv)
def _inv(b: Builder, a: Value) -> Value:
    return _run(b, "inv", [a], "x", np.linalg.inv)[0]


@function(np.linalg.det)
def _det(b: Builder, a: Value) -> Value:
    return _run(b, "det", [a], "x", np.linalg.det)[0]


@function(np.linalg.slogdet)
def _slogdet(b: Builder, a: Value) -> Value:
    found = _run(b, "slogdet", [a], "xr", np.linalg.slogdet)
    return TupleValue(tuple(found), _CLASSES["SlogdetResult"])


def _side(b: Builder, uplo: Value) -> str:
    letter = scalars.as_constant(b, uplo)
    if letter not in ("L", "U"):
        raise NumpyForm(f"UPLO={letter!r} is not compiled")
    return "lo" if letter == "L" else "up"


_VARIANTS: dict[str, Callable[..., Any]] = {
    "cholesky_lo": np.linalg.cholesky,
    "cholesky_up": partial(np.linalg.cholesky, upper=True),
    "eigh_lo": np.linalg.eigh,
    "eigh_up": partial(np.linalg.eigh, UPLO="U"),
    "eigvalsh_lo": np.linalg.eigvalsh,
    "eigvalsh_up": partial(np.linalg.eigvalsh, UPLO="U"),
    "svd": partial(np.linalg.svd, compute_uv=False),
    "svd_f": np.linalg.svd,
    "svd_s": partial(np.linalg.svd, full_matrices=False),
}


def _variant(b: Builder, name: str, a: Value, results: str) -> list[Value]:
    return _run(b, name, [a], results, _VARIANTS[name])


@function(np.linalg.cholesky)
def _cholesky(b: Builder, a: Value, /, *, upper: Value = known(False)) -> Value:
    return _variant(b, "cholesky_up" if scalars.as_constant(b, upper) else "cholesky_lo", a, "x")[0]


@function(np.linalg.eigh)
def _eigh(b: Builder, a: Value, UPLO: Value = known("L")) -> Value:
    found = _variant(b, f"eigh_{_side(b, UPLO)}", a, "rx")
    return TupleValue(tuple(found), _CLASSES["EighResult"])


@function(np.linalg.eigvalsh)
def _eigvalsh(b: Builder, a: Value, UPLO: Value = known("L")) -> Value:
    return _variant(b, f"eigvalsh_{_side(b, UPLO)}", a, "r")[0]


@function(np.linalg.svd)
def svd(
    b: Builder, a: Value, full_matrices: Value = known(True), compute_uv: Value = known(True)
) -> Value:
    if not scalars.as_constant(b, compute_uv):
        return _variant(b, "svd", a, "r")[0]
    found = _variant(b, "svd_f" if scalars.as_constant(b, full_matrices) else "svd_s", a, "xrx")
    return TupleValue(tuple(found), _CLASSES["SVDResult"])


@function(np.linalg.lstsq)
def _lstsq(b: Builder, a: Value, other: Value, /, rcond: Value = NONE) -> Value:
    matrix, right = elementwise.as_array(b, a), elementwise.as_array(b, other)
    if matrix.ndim != 2 or right.ndim > 2:
        raise NumpyForm(f"np.linalg.lstsq is given {matrix.describe()} and {right.describe()}")
    (rows, unknowns), is_vector = matrix.shape, right.ndim == 1
    columns = views.rearranged(right, [Axis(ZERO, 0)], (*right.shape, ONE)) if is_vector else right
    longer = b.let(cast(op("max", rows, unknowns), ScalarType.F64))
    cutoff = b.op("mul", longer, 2.0**-52) if rcond is NONE else scalars.as_float(b, rcond)
    found = _run(b, "lstsq", [matrix, columns], "xrir", np.linalg.lstsq, number=cutoff)
    x, residuals, ranks, singular = (elementwise.as_array(b, each) for each in found)
    rank = views.element(b, ranks, [ZERO])
    is_full = op("and", op("eq", cast(rank, ScalarType.I64), unknowns), op("lt", unknowns, rows))
    count = b.read(select(is_full, residuals.shape[0], ZERO))
    residuals = arrays.copy(b, views.rearranged(residuals, [Axis(ZERO, 0)], [count]))
    if is_vector:
        x = arrays.copy(b, views.rearranged(x, [Axis(ZERO, 0), Axis(ZERO)], [unknowns]))
    return TupleValue((x, residuals, numpy_scalar(rank), singular))
