"""Derives the polynomials and constants of the vector maths, and writes `coefficients.py`.

Run `python scripts/derive_coefficients.py` after changing a fit or the reduction that it serves.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mpmath import mp

Real: TypeAlias = Any  # mpmath's numbers have no annotations.

TARGET = Path(__file__).resolve().parent.parent / "backends/llvm/maths/coefficients.py"
PRECISION = {"double": 53, "float": 24}
GRID_POINTS = 600
MOST_EXCHANGES = 30
# Rounding the later coefficients costs too little to be worth another fit.
REFITTED_TERMS = 3

mp.prec = 256


@dataclass(frozen=True)
class Fit:
    """A polynomial P that minimises the largest `weight(x) * |P(x) - function(x)|`.

    The weight turns an error in P into the relative error of the result that P is part of.
    """

    formula: str
    function: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    interval: tuple[Real, Real]
    terms: int


@dataclass(frozen=True)
class Sample:
    x: Real
    value: Real
    weight: Real

    def error(self, coefficients: Sequence[Real]) -> Real:
        total = mp.zero
        for coefficient in reversed(coefficients):
            total = total * self.x + coefficient
        return (total - self.value) * self.weight


def fits(type: str) -> dict[str, Fit]:
    def pick(double: Real, single: Real) -> Real:
        return double if type == "double" else single

    def after_linear(function: Callable[[Real], Real]) -> Callable[[Real], Real]:
        """The P of an odd function written as x + x^3 P(x^2)."""
        return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z

    def erfc_tail(t: Real) -> Real:
        x = 4 * (1 + t) / (1 - t)
        return ((1 + 2 * x) * mp.exp(x * x) * mp.erfc(x) - 1) / ((1 + t) / 2)

    def erf_weight(x: Real) -> Real:
        # The floor keeps P near its function where erf is all but 1, so that it gets there.
        return x * max(mp.erfc(x), mp.ldexp(1, -PRECISION[type])) / mp.erf(x)

    # The margins allow for a multiple that was chosen with a rounded reciprocal.
    half_ln2 = mp.ln2 / 2 * 1.0001
    quarter_turn = (0, (mp.pi / 4 + pick(0.0002, 0.007)) ** 2)
    log_ratio = (0, (3 - 2 * mp.sqrt(2)) ** 2 * 1.0001)
    erfc_end = mp.mpf(pick(27.5, 10.25))
    atanh_tail = after_linear(mp.atanh)
    return {
        "EXP": Fit(
            "exp(r) = 1 + r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / mp.exp(r),
            (-half_ln2, half_ln2),
            pick(10, 5),
        ),
        "EXPM1": Fit(
            "expm1(r) = r + r^2 P(r)",
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / abs(mp.expm1(r)),
            (-half_ln2, half_ln2),
            pick(11, 6),
        ),
        "EXP2": Fit(
            "2^r = 1 + r P(r)",
            lambda r: (2**r - 1) / r,
            lambda r: abs(r) / 2**r,
            (-0.5, 0.5),
            pick(11, 6),
        ),
        "LOG": Fit(
            "2 atanh(s) = 2 s + s^3 P(s^2)",
            lambda z: 2 * atanh_tail(z),
            lambda z: z / 2,
            log_ratio,
            pick(7, 3),
        ),
        "PRECISE_LOG": Fit(
            "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2)",
            lambda z: 2 * (atanh_tail(z) - mp.one / 3) / z,
            lambda z: z**2 / 2,
            log_ratio,
            pick(7, 3),
        ),
        "SIN": Fit(
            "sin(r) = r + r^3 P(r^2)",
            after_linear(mp.sin),
            lambda z: z / mp.sinc(mp.sqrt(z)),
            quarter_turn,
            pick(6, 3),
        ),
        "COS": Fit(
            "cos(r) = 1 + r^2 P(r^2)",
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
            quarter_turn,
            pick(7, 4),
        ),
        "ASIN": Fit(
            "asin(x) = x + x^3 P(x^2)", after_linear(mp.asin), lambda z: z, (0, 0.25), pick(12, 5)
        ),
        "ATAN": Fit(
            "atan(x) = x + x^3 P(x^2)",
            after_linear(mp.atan),
            lambda z: z,
            (0, 0.5625**2),
            pick(13, 6),
        ),
        "CBRT": Fit(
            "cbrt(1 + f) = P(f)",
            lambda f: mp.cbrt(1 + f),
            lambda f: 1 / mp.cbrt(1 + f),
            (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
            pick(7, 4),
        ),
        "ERF": Fit(
            "erf(x) = -expm1(-x - x P(x))",
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            erf_weight,
            (0, pick(6, 4)),
            pick(24, 10),
        ),
        "ERFC": Fit(
            "erfc(x) = exp(-x^2) (1 + u P(2 u - 1)) / (1 + 2 x) with u = x / (x + 4)",
            erfc_tail,
            lambda t: (1 + t) / 2,
            (-1, (erfc_end - 4) / (erfc_end + 4)),
            pick(23, 11),
        ),
    }


def constants() -> dict[str, tuple[Real, int]]:
    """Each constant, and how many floats it is the sum of."""
    return {
        "LN2": (mp.ln2, 2),
        "LOG2_E": (1 / mp.ln2, 2),
        "LOG10_E": (1 / mp.ln10, 2),
        "LOG10_2": (mp.log10(2), 2),
        "HALF_PI": (mp.pi / 2, 3),
        "TWO_THIRDS": (mp.mpf(2) / 3, 2),
    }


def rounded(number: Real, type: str) -> float:
    with mp.workprec(PRECISION[type]):
        return float(+number)


def split(number: Real, count: int, type: str) -> list[float]:
    parts: list[float] = []
    for _ in range(count):
        parts.append(rounded(number - mp.fsum(parts), type))
    return parts


def worst_error(samples: Sequence[Sample], coefficients: Sequence[Real]) -> Real:
    return max(abs(sample.error(coefficients)) for sample in samples)


def levelled(reference: Sequence[Sample]) -> list[Real]:
    """The polynomial whose errors at these samples are equal in size and alternate in sign."""
    rows = [
        [sample.x**power for power in range(len(reference) - 1)] + [(-1) ** k / sample.weight]
        for k, sample in enumerate(reference)
    ]
    return list(mp.lu_solve(rows, [sample.value for sample in reference]))[:-1]


def alternating_peaks(errors: Sequence[Real], count: int) -> list[int]:
    """The indices of at most `count` extremes that alternate in sign, the largest among them."""

    def size(index: int) -> Real:
        return abs(errors[index])

    def peaks_of(indices: Iterable[int]) -> list[int]:
        return [
            max(run, key=size) for _, run in itertools.groupby(indices, lambda k: errors[k] > 0)
        ]

    peaks = peaks_of(range(len(errors)))
    while len(peaks) > count:
        # Dropping an inner peak merges its neighbours, which takes away two.
        peaks.remove(min(peaks if len(peaks) > count + 1 else (peaks[0], peaks[-1]), key=size))
        peaks = peaks_of(peaks)
    return peaks


def remez(samples: Sequence[Sample], terms: int) -> list[Real]:
    reference = [len(samples) * (2 * k + 1) // (2 * terms + 2) for k in range(terms + 1)]
    for _ in range(MOST_EXCHANGES):
        coefficients = levelled([samples[k] for k in reference])
        peaks = alternating_peaks([sample.error(coefficients) for sample in samples], terms + 1)
        if peaks == reference:
            return coefficients
        reference = peaks
    raise ArithmeticError("the Remez exchange did not settle")


def sample(fit: Fit) -> list[Sample]:
    """Samples at Chebyshev nodes, which miss the ends and the middle, where formulas read 0/0."""
    low, high = map(mp.mpf, fit.interval)
    angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
    nodes = (low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles)
    return [Sample(x, fit.function(x), fit.weight(x)) for x in nodes]


def derive(fit: Fit, type: str) -> tuple[list[float], float]:
    """The coefficients, lowest power first, and their worst weighted error.

    Each leading coefficient is rounded before the rest are fitted again to make up for it.
    """
    samples = remaining = sample(fit)
    fixed: list[float] = []
    candidates = []
    for terms in range(fit.terms, max(fit.terms - REFITTED_TERMS - 1, 0), -1):
        free = [rounded(coefficient, type) for coefficient in remez(remaining, terms)]
        candidates.append(fixed + free)
        fixed.append(free[0])
        remaining = [Sample(s.x, (s.value - free[0]) / s.x, s.weight * abs(s.x)) for s in remaining]
    best = min(candidates, key=lambda candidate: worst_error(samples, candidate))
    return best, float(worst_error(samples, best))


def row(type: str, numbers: Sequence[float], remark: str = "") -> list[str]:
    listed = ", ".join(map(repr, numbers))
    if not remark:
        return [f'    "{type}": ({listed}),']
    lines = textwrap.wrap(listed + ",", 92, break_on_hyphens=False)
    return [f'    "{type}": (  # {remark}', *(" " * 8 + line for line in lines), "    ),"]


def module_text() -> str:
    lines = [
        '"""Polynomial coefficients, from scripts/derive_coefficients.py: change that instead.',
        "",
        "A polynomial lists its lowest power first. A constant is the sum of its parts.",
        '"""',
        "",
        "# fmt: off",
        "Table = dict[str, tuple[float, ...]]",
    ]
    for name, (number, count) in constants().items():
        lines += ["", f"{name}: Table = {{"]
        for type in PRECISION:
            lines += row(type, split(number, count, type))
        lines.append("}")
    for name, fit in fits("double").items():
        lines += ["", f"# {fit.formula}", f"{name}: Table = {{"]
        for type in PRECISION:
            coefficients, error = derive(fits(type)[name], type)
            lines += row(type, coefficients, f"relative error 2^{float(mp.log(error, 2)):.1f}")
        lines.append("}")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    TARGET.write_text(module_text())
