"""Lowering of `multivariate_normal`, whose every call takes NumPy tens of microseconds."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.host import loop_self_check
from autopar.analysis.ir.algebra import op
from autopar.analysis.ir.types import ScalarType
from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.core import arrays, registry, views
from autopar.analysis.lowering.core.builder import Builder
from autopar.analysis.lowering.core.refusals import RandomForm
from autopar.analysis.lowering.core.rng_inputs import NumpyGenerator, NumpyRandomState, RngValue
from autopar.analysis.lowering.core.values import (
    NONE,
    Constant,
    Method,
    TupleValue,
    Value,
    python_int,
)
from autopar.analysis.lowering.numpy import elementwise, models
from autopar.analysis.lowering.numpy.models import expect
from autopar.analysis.lowering.random import emit


@helper
def _factors(cov: Any) -> Any:
    u, s, v = np.linalg.svd(cov)
    expect(np.allclose(np.dot(v.T * s, v), cov, rtol=1e-8, atol=1e-8))
    return u, np.sqrt(s), v


@helper
def _legacy(normals: Any, mean: Any, cov: Any) -> Any:
    _, scales, v = _factors(cov)
    drawn = np.dot(normals.reshape(-1, len(mean)), scales[:, None] * v) + mean
    return drawn.reshape(normals.shape).copy()


@helper
def _modern(normals: Any, mean: Any, cov: Any) -> Any:
    u, scales, _ = _factors(cov)
    factor = u * scales
    drawn = mean + normals.reshape(-1, len(mean)) @ factor.T
    return drawn.reshape(normals.shape)


_MODELS: dict[type, Callable[..., Any]] = {
    np.random.RandomState: _legacy,
    np.random.Generator: _modern,
}


@cache
def _model_agrees(library: type) -> bool:
    rows = loop_self_check.samples(np.dtype(float), (5, 9), 0)
    mean, cov = rows[:, 0], rows @ rows.T
    own, other = (library(np.random.PCG64(0)) for _ in range(2))
    return all(
        loop_self_check.have_same_bits(
            own.multivariate_normal(mean, cov, size or None),
            _MODELS[library](other.standard_normal((*size, len(mean))), mean, cov),
        )
        for size in ((), (7,), (2, 3))
    )


@registry.method(NumpyGenerator, "multivariate_normal")
@registry.method(NumpyRandomState, "multivariate_normal")
def _multivariate_normal(
    b: Builder, source: RngValue, /, mean: Value, cov: Value, size: Value = NONE
) -> Value:
    given = [elementwise.as_array(b, each) for each in (mean, cov)]
    if [each.ndim for each in given] != [1, 2] or any(each.kind.is_complex for each in given):
        raise RandomForm("`multivariate_normal` needs a real vector and a real matrix")
    if not _model_agrees(source.library):
        raise RandomForm("`multivariate_normal` draws here in a way that is not known")
    doubles = (elementwise.converted(b, each, ScalarType.F64) for each in given)
    centre, spread = (arrays.in_memory(b, each) for each in doubles)
    for length in spread.shape:
        elementwise.require_equal(b, length, centre.shape[0])
    views.insist(b, op("lt", 0, centre.shape[0]), emit.REFUSED)
    lengths = [*([] if size is NONE else emit.shape_of(b, size)), centre.shape[0]]
    shape = TupleValue(tuple(map(python_int, lengths)))
    normals = b.call(Method(source, "standard_normal"), [shape], {})
    with models.inside_the_library(b):
        return b.call(Constant(_MODELS[source.library]), [normals, centre, spread], {})
