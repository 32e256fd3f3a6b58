"""Models of the densities of common distributions in `scipy.stats`, for one point at a time."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autopar.analysis.lowering.containers.prelude import helper
from autopar.analysis.lowering.numpy.models import expect

_ROOT_OF_TAU = math.sqrt(math.tau)
_LOG_ROOT_OF_TAU = math.log(_ROOT_OF_TAU)


@helper
def _normal_log(special: Any, z: Any) -> Any:
    return -(z * z) / 2.0 - _LOG_ROOT_OF_TAU


@helper
def _normal(special: Any, z: Any) -> Any:
    return np.exp(-(z * z) / 2.0) / _ROOT_OF_TAU


@helper
def _normal_cumulative(special: Any, z: Any) -> Any:
    return special.ndtr(z)


@helper
def _normal_survival(special: Any, z: Any) -> Any:
    return special.ndtr(-z)


@helper
def _normal_quantile(special: Any, q: Any) -> Any:
    return special.ndtri(q)


@helper
def _exponential_log(special: Any, z: Any) -> Any:
    return -z


@helper
def _exponential(special: Any, z: Any) -> Any:
    return np.exp(-z)


@helper
def _uniform_log(special: Any, z: Any) -> Any:
    return np.float64(0.0)


@helper
def _uniform(special: Any, z: Any) -> Any:
    return np.float64(1.0)


@helper
def _gamma_log(special: Any, z: Any, a: Any) -> Any:
    return special.xlogy(a - 1.0, z) - z - special.gammaln(a)


@helper
def _gamma(special: Any, z: Any, a: Any) -> Any:
    return np.exp(_gamma_log(special, z, a))


@helper
def _beta_log(special: Any, z: Any, a: Any, b: Any) -> Any:
    return special.xlog1py(b - 1.0, -z) + special.xlogy(a - 1.0, z) - special.betaln(a, b)


@helper
def _poisson_log(special: Any, k: Any, mu: Any) -> Any:
    if not mu >= 0:
        return np.float64(np.nan)
    if k < 0 or np.floor(k) != k:
        return np.float64(-np.inf)
    return special.xlogy(k, mu) - special.gammaln(k + 1) - mu


@helper
def _poisson(special: Any, k: Any, mu: Any) -> Any:
    return np.minimum(np.exp(_poisson_log(special, k, mu)), 1.0)


@helper
def _binomial_log(special: Any, k: Any, n: Any, p: Any) -> Any:
    if not (n >= 0 and np.rint(n) == n and 0 <= p <= 1):
        return np.float64(np.nan)
    if k < 0 or k > n or np.floor(k) != k:
        return np.float64(-np.inf)
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


class Density(NamedTuple):
    """A method of a distribution, whose formula is for the standard form."""

    formula: Callable[..., Any]
    shapes: tuple[str, ...] = ()
    support: tuple[float, float] = (-math.inf, math.inf)


DENSITIES = {
    ("norm", "logpdf"): Density(_normal_log),
    ("norm", "pdf"): Density(_normal),
    ("norm", "cdf"): Density(_normal_cumulative),
    ("norm", "sf"): Density(_normal_survival),
    ("norm", "ppf"): Density(_normal_quantile),
    ("expon", "logpdf"): Density(_exponential_log, (), (0.0, math.inf)),
    ("expon", "pdf"): Density(_exponential, (), (0.0, math.inf)),
    ("uniform", "logpdf"): Density(_uniform_log, (), (0.0, 1.0)),
    ("uniform", "pdf"): Density(_uniform, (), (0.0, 1.0)),
    ("gamma", "logpdf"): Density(_gamma_log, ("a",), (0.0, math.inf)),
    ("gamma", "pdf"): Density(_gamma, ("a",), (0.0, math.inf)),
    ("beta", "logpdf"): Density(_beta_log, ("a", "b"), (0.0, 1.0)),
    ("poisson", "logpmf"): Density(_poisson_log, ("mu",)),
    ("poisson", "pmf"): Density(_poisson, ("mu",)),
    ("binom", "logpmf"): Density(_binomial_log, ("n", "p")),
}


@helper
def evaluate(special: Any, method: str, formula: Any, support: Any, numbers: Any) -> Any:
    """The numbers are float64: the point, the shapes, the location, and any scale."""
    if method in ("logpmf", "pmf"):
        k = numbers[0] - numbers[-1]
        return np.float64(np.nan) if k != k else formula(special, k, *numbers[1:-1])
    shapes, scale = numbers[1:-2], numbers[-1]
    if method == "ppf":
        # SciPy also scales the infinite ends of the support, and may warn of that.
        expect(0 < scale < np.inf and abs(numbers[-2]) < np.inf)
        return formula(special, numbers[0]) * scale + numbers[-2]
    z = (numbers[0] - numbers[-2]) / scale
    is_valid = scale > 0 and z == z
    for shape in shapes:
        is_valid = is_valid and shape > 0
    if not is_valid:
        return np.float64(np.nan)
    if z < support[0] or z > support[1]:
        return np.float64(-np.inf if method == "logpdf" else 0.0)
    return _scaled(method, formula(special, z, *shapes), scale)


@helper
def evaluate_plainly(special: Any, method: str, formula: Any, support: Any, numbers: Any) -> Any:
    """For a density of the whole line. With no branch, its calls can take strips of an array."""
    scale = numbers[2]
    z = (numbers[0] - numbers[1]) / scale
    expect((scale > 0) & (z == z))
    return _scaled(method, formula(special, z), scale)


@helper
def _scaled(method: str, standard: Any, scale: Any) -> Any:
    if method in ("cdf", "sf"):
        return standard
    return standard - np.log(scale) if method == "logpdf" else standard / scale
