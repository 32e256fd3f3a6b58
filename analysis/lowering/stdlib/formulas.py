"""Prelude for the functions that CPython computes itself, which round as its own do.

Each gives NaN for an argument that is extreme or out of its domain, which is left to CPython. They
run as Python in the self-check, and are inlined in kernels.
"""

from __future__ import annotations

import math

from autopar.analysis.lowering.containers.prelude import helper

# Lanczos's approximation with 13 terms, as the quotient of two polynomials. Lowest power first.
_G = 6.024680040776729583740234375
_LANCZOS = (
    (23531376880.410759688572, 0.0),
    (42919803642.649098768958, 39916800.0),
    (35711959237.355668049440, 120543840.0),
    (17921034426.037209699920, 150917976.0),
    (6039542586.3520280050643, 105258076.0),
    (1439720407.3117216736632, 45995730.0),
    (248874557.86205415651146, 13339535.0),
    (31426415.585400194380614, 2637558.0),
    (2876370.6289353724412254, 357423.0),
    (186056.26539522349504029, 32670.0),
    (8071.6720023658162106380, 1925.0),
    (210.82427775157934587251, 66.0),
    (2.5066282746310002701649, 1.0),
)
_HIGHEST_FIRST = _LANCZOS[::-1]
_LOG_PI, _LOG_10 = 1.144729885849400174143427, 2.302585092994045684017991
_TINY, _HUGE = 1e-100, 1e100
_LARGEST_EXPONENT = 700.0
_UNUSUAL = complex(math.nan, math.nan)


@helper
def _lanczos_sum(x: float) -> float:
    above = below = 0.0
    if x < 5.0:
        for p, q in _HIGHEST_FIRST:
            above, below = above * x + p, below * x + q
    else:
        for p, q in _LANCZOS:
            above, below = above / x + p, below / x + q
    return above / below


@helper
def _sin_pi(size: float) -> float:
    y = math.fmod(size, 2.0)
    if y < 0.25:
        return math.sin(math.pi * y)
    if y < 0.75:
        return math.cos(math.pi * (y - 0.5))
    if y < 1.25:
        return math.sin(math.pi * (1.0 - y))
    if y < 1.75:
        return -math.cos(math.pi * (y - 1.5))
    return math.sin(math.pi * (y - 2.0))


@helper
def lgamma(x: float) -> float:
    size = abs(x)
    if not 1e-20 <= size <= _HUGE or (x < 0.0 and math.fmod(x, 1.0) == 0.0):
        return math.nan
    if x == 1.0 or x == 2.0:
        return 0.0
    result = math.log(_lanczos_sum(size)) - _G
    result += (size - 0.5) * (math.log(size + _G - 0.5) - 1.0)
    if x < 0.0:
        result = _LOG_PI - math.log(abs(_sin_pi(size))) - math.log(size) - result
    return result


@helper
def gamma(x: float) -> float:
    size, shift = abs(x), _G - 0.5
    if not 1e-20 <= size <= 171.0:
        return math.nan
    if x <= 23.0 and math.fmod(x, 1.0) == 0.0:
        factorial = 1.0 if x > 0.0 else math.nan
        for k in range(2, int(x)):
            factorial *= k
        return factorial
    y = size + shift
    lost = ((y - size) - shift if size > shift else (y - shift) - size) * _G / y
    # A large power is applied in two halves, so that it does not overflow.
    power = math.pow(y, size - 0.5 if size < 140.0 else size / 2.0 - 0.25)
    again = 1.0 if size < 140.0 else power
    series, growth = _lanczos_sum(size), math.exp(y)
    if x < 0.0:
        result = -math.pi / _sin_pi(size) / size * growth / series
        return (result - lost * result) / power / again
    result = series / growth
    return (result + lost * result) * power * again


@helper
def remainder(x: float, y: float) -> float:
    size, step = abs(x), abs(y)
    if not (size < math.inf and 0.0 < step < math.inf):
        return math.nan
    rest = math.fmod(size, step)
    if rest == step - rest:  # a tie goes to the even multiple
        rest -= 2.0 * math.fmod(0.5 * (size - rest), step)
    elif rest > step - rest:
        rest = -(step - rest)
    return math.copysign(1.0, x) * rest


@helper
def _is_ordinary(z: complex) -> bool:
    x, y = abs(z.real), abs(z.imag)
    return (x == 0.0 or _TINY <= x <= _HUGE) and (y == 0.0 or _TINY <= y <= _HUGE)


@helper
def _root(x: float, y: float) -> complex:
    if x == 0.0 and y == 0.0:
        return complex(0.0, y)
    eighth = abs(x) / 8.0
    large = 2.0 * math.sqrt(eighth + abs(complex(eighth, abs(y) / 8.0)))
    small = abs(y) / (2.0 * large)
    if x >= 0.0:
        return complex(large, math.copysign(small, y))
    return complex(small, math.copysign(large, y))


@helper
def sqrt(z: complex) -> complex:
    return _root(z.real, z.imag) if _is_ordinary(z) else _UNUSUAL


@helper
def log(z: complex) -> complex:
    if not _is_ordinary(z) or z == 0:
        return _UNUSUAL
    size, angle = abs(z), math.atan2(z.imag, z.real)
    if 0.71 <= size <= 1.73:
        large, small = max(abs(z.real), abs(z.imag)), min(abs(z.real), abs(z.imag))
        return complex(math.log1p((large - 1.0) * (large + 1.0) + small * small) / 2.0, angle)
    return complex(math.log(size), angle)


@helper
def log10(z: complex) -> complex:
    natural = log(z)
    return complex(natural.real / _LOG_10, natural.imag / _LOG_10)


@helper
def cosh(z: complex) -> complex:
    if not _is_ordinary(z) or abs(z.real) > _LARGEST_EXPONENT:
        return _UNUSUAL
    return complex(math.cos(z.imag) * math.cosh(z.real), math.sin(z.imag) * math.sinh(z.real))


@helper
def sinh(z: complex) -> complex:
    if not _is_ordinary(z) or abs(z.real) > _LARGEST_EXPONENT:
        return _UNUSUAL
    return complex(math.cos(z.imag) * math.sinh(z.real), math.sin(z.imag) * math.cosh(z.real))


@helper
def tanh(z: complex) -> complex:
    if not _is_ordinary(z) or abs(z.real) > _LARGEST_EXPONENT:
        return _UNUSUAL
    along, across, scale = math.tanh(z.real), math.tan(z.imag), 1.0 / math.cosh(z.real)
    both = along * across
    divisor = 1.0 + both * both
    return complex(along * (1.0 + across * across) / divisor, across / divisor * scale * scale)


@helper
def acos(z: complex) -> complex:
    if not _is_ordinary(z):
        return _UNUSUAL
    p, q = _root(1.0 - z.real, -z.imag), _root(1.0 + z.real, z.imag)
    return complex(2.0 * math.atan2(p.real, q.real), math.asinh(q.real * p.imag - q.imag * p.real))


@helper
def acosh(z: complex) -> complex:
    if not _is_ordinary(z):
        return _UNUSUAL
    p, q = _root(z.real - 1.0, z.imag), _root(z.real + 1.0, z.imag)
    return complex(math.asinh(p.real * q.real + p.imag * q.imag), 2.0 * math.atan2(p.imag, q.real))


@helper
def asinh(z: complex) -> complex:
    if not _is_ordinary(z):
        return _UNUSUAL
    p, q = _root(1.0 + z.imag, -z.real), _root(1.0 - z.imag, z.real)
    angle = math.atan2(z.imag, p.real * q.real - p.imag * q.imag)
    return complex(math.asinh(p.real * q.imag - q.real * p.imag), angle)


@helper
def atanh(z: complex) -> complex:
    sign = -1.0 if z.real < 0.0 else 1.0
    x, y = sign * z.real, sign * z.imag
    if not _is_ordinary(z) or (x == 1.0 and y == 0.0):
        return _UNUSUAL
    real = math.log1p(4.0 * x / ((1.0 - x) * (1.0 - x) + y * y)) / 4.0
    angle = -math.atan2(-2.0 * y, (1.0 - x) * (1.0 + x) - y * y) / 2.0
    return complex(sign * real, sign * angle)


@helper
def _turned(z: complex) -> complex:
    return complex(-z.imag, z.real)


@helper
def _turned_back(z: complex) -> complex:
    return complex(z.imag, -z.real)


@helper
def cos(z: complex) -> complex:
    return cosh(_turned(z))


@helper
def sin(z: complex) -> complex:
    return _turned_back(sinh(_turned(z)))


@helper
def tan(z: complex) -> complex:
    return _turned_back(tanh(_turned(z)))


@helper
def asin(z: complex) -> complex:
    return _turned_back(asinh(_turned(z)))


@helper
def atan(z: complex) -> complex:
    return _turned_back(atanh(_turned(z)))


@helper
def power(z: complex, w: complex) -> complex:
    if w.imag == 0.0 and abs(w.real) <= 100.0 and math.fmod(w.real, 1.0) == 0.0:
        left, result = int(abs(w.real)), 1 + 0j
        while left:
            result = result * z if left & 1 else result
            z, left = z * z, left >> 1
        if w.real > 0.0:
            return result
        return (1 + 0j) / result if result != 0 else _UNUSUAL
    if not (_is_ordinary(z) and _is_ordinary(w)):
        return _UNUSUAL
    if z == 0:
        return 0j if w.imag == 0.0 and w.real > 0.0 else _UNUSUAL
    size, angle = abs(z), math.atan2(z.imag, z.real)
    exponent = math.log(size)
    if max(abs(exponent * w.real), abs(angle * w.imag)) > _LARGEST_EXPONENT:
        return _UNUSUAL
    length, phase = math.pow(size, w.real), angle * w.real
    if w.imag != 0.0:
        length, phase = length / math.exp(angle * w.imag), phase + w.imag * exponent
    return complex(length * math.cos(phase), length * math.sin(phase))
