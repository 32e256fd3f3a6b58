"""RNG self-check: the installed libraries must draw as the versions that lowering follows.

NumPy and Python may each change how a method draws. So before a method is compiled, it is called
a few times on a fixed seed, and a checksum of the results, their types and the state that is left
must be the one on record. A method that fails stays in CPython.
"""

from __future__ import annotations

import random
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from autopar.analysis.ir.rng_ops import ENGINES, NUMPY_DISTRIBUTIONS

_REPEATS = 12
_WEIGHTS = [0.125, 0.5, 0.0, 0.375]

_Calls = list[tuple[Any, ...]]


def _each(names: tuple[str, ...], calls: _Calls) -> dict[str, _Calls]:
    return dict.fromkeys(names, calls)


# The arguments of each call. Between them they reach every branch of a method.
_NUMPY_CALLS: dict[str, _Calls] = {
    **_each(("uniform", "normal", "lognormal", "laplace", "gumbel"), [(0.3, 1.7)]),
    **_each(("logistic", "f", "noncentral_chisquare", "vonmises", "wald"), [(0.3, 1.7)]),
    **_each(("exponential", "pareto", "weibull", "power", "rayleigh", "zipf"), [(1.7,)]),
    **_each(("standard_gamma", "chisquare", "standard_t"), [(0.4,), (1.0,), (2.0,), (7.5,)]),
    **_each(("geometric", "logseries"), [(0.1,), (0.6,)]),
    **_each(("random", "random_sample", "rand", "randn", "standard_cauchy"), [(), (3,)]),
    **_each(("standard_normal", "standard_exponential"), [(), (40,)]),
    **_each(
        ("integers", "randint"),
        [
            *((most,) for most in (1, 5, 2**32, 2**32 + 5, 3 << 30)),
            *((0, 2, 5, bool), (3, 90, 5, np.int8), (3, 900, 5, np.uint16), (-4, 9, 3, np.int32)),
            ([0, 5], [9, 2**40]),
        ],
    ),
    "gamma": [(0.4, 1.3), (7.5, 1.3)],
    "beta": [(0.4, 0.7), (2.5, 0.7)],
    "poisson": [(0.0,), (3.0,), (70.0,)],
    "binomial": [(0, 0.5), (9, 0.0), (20, 0.3), (20, 0.9), (500, 0.4), (500, 0.7)],
    "negative_binomial": [(4, 0.3)],
    "hypergeometric": [(7, 9, 5), (300, 400, 90)],
    "triangular": [(0.3, 1.1, 1.7)],
    "shuffle": [(list(range(9)),), (np.arange(9),), (np.arange(12).reshape(6, 2),)],
    "permutation": [(9,), (np.arange(12).reshape(6, 2),)],
    "choice": [(9,), (9, 3), ([4, 6], 3), (9, 7, False), (4, None, True, _WEIGHTS)],
    "multinomial": [(20, _WEIGHTS), (500, _WEIGHTS, 2), (1, _WEIGHTS)],
    "dirichlet": [([0.05, 0.1, 3.0],), ([0.1, 0.02], 2)],
    "seed": [(7,)],
}
_PYTHON_CALLS: dict[str, _Calls] = {
    **_each(("uniform", "gauss", "normalvariate", "lognormvariate"), [(0.3, 1.7)]),
    **_each(("expovariate", "paretovariate"), [(1.7,)]),
    **_each(("gammavariate", "betavariate"), [(0.4, 1.3), (1.0, 1.3), (7.5, 1.3)]),
    **_each(("random", "MT19937"), [()]),
    "weibullvariate": [(0.3, 1.7)],
    "triangular": [(), (0.3, 1.7, 0.5)],
    "getrandbits": [(0,), (5,), (32,), (50,)],
    "randrange": [(1,), (8,), (-3, 2**40), (50, 3, -4)],
    "randint": [(1, 6)],
    "choice": [(range(9),)],
    "shuffle": [(list(range(9)),)],
    "choices": [(range(9),), (range(4), _WEIGHTS)],
    "sample": [(range(n), k) for n, k in ((21, 5), (22, 5), (85, 6), (86, 6))],
    "seed": [(7,), (-(2**40),)],
}

ON_RECORD = {
    "Generator": {
        "MT19937": 0x48E70E7F,
        "PCG64": 0xC09440D9,
        "PCG64DXSM": 0x7FF064FB,
        "Philox": 0x42513174,
        "SFC64": 0x5825A2E8,
        "beta": 0x7E7B94BA,
        "binomial": 0xB8301B8A,
        "chisquare": 0x285F48D7,
        "choice": 0x7E780F35,
        "default_rng": 0xC09440D9,
        "dirichlet": 0x6C3FCEB3,
        "exponential": 0x4064BE72,
        "f": 0x89206398,
        "gamma": 0xB8ED5985,
        "geometric": 0x87E80D79,
        "gumbel": 0xFBE48C1B,
        "hypergeometric": 0xDD46988E,
        "integers": 0x2C11C7CB,
        "laplace": 0x1214426F,
        "logistic": 0x0AFCC348,
        "lognormal": 0x7769C0B7,
        "logseries": 0xA793A5A4,
        "multinomial": 0x8CADDEEE,
        "negative_binomial": 0xCF39E35F,
        "noncentral_chisquare": 0xAA39250C,
        "normal": 0x3FBC3F60,
        "pareto": 0x4C372581,
        "permutation": 0x16AA506A,
        "poisson": 0x281FB962,
        "power": 0xF9FD187A,
        "random": 0x33576AA5,
        "rayleigh": 0xF6062698,
        "shuffle": 0xB6E90769,
        "spawn": 0xF6D37773,
        "standard_cauchy": 0xA8BFFF8B,
        "standard_exponential": 0x141A7977,
        "standard_gamma": 0x472B39E5,
        "standard_normal": 0xF5D15D0B,
        "standard_t": 0xCDF3E2CD,
        "triangular": 0xB2E1EDD4,
        "uniform": 0x47475509,
        "vonmises": 0xB0EB6F7E,
        "wald": 0x771EE1C6,
        "weibull": 0x1553E80A,
        "zipf": 0xD5F0A849,
    },
    "RandomState": {
        "beta": 0xC906E494,
        "binomial": 0xC312EB8E,
        "chisquare": 0x98422ED3,
        "choice": 0x84D1B5FC,
        "dirichlet": 0x5872112A,
        "exponential": 0xCEE3FC41,
        "f": 0x1D4003FC,
        "gamma": 0x987848BE,
        "geometric": 0x68165488,
        "gumbel": 0xB2F4907C,
        "laplace": 0xA9E64460,
        "logistic": 0x488A2F17,
        "lognormal": 0x239D4E5B,
        "multinomial": 0xEC9D935A,
        "negative_binomial": 0xD7E557F2,
        "normal": 0xF0128BB1,
        "pareto": 0x8CE18DCB,
        "permutation": 0x65E1CA9E,
        "poisson": 0x1A42A036,
        "power": 0x89A180BE,
        "rand": 0x35C6DFC9,
        "randint": 0x0C43C91F,
        "randn": 0x2A349F24,
        "random": 0x35C6DFC9,
        "random_sample": 0x35C6DFC9,
        "rayleigh": 0x0CA8B6CC,
        "seed": 0x11F3262C,
        "shuffle": 0x7CD01AB8,
        "standard_cauchy": 0xD64A0B53,
        "standard_exponential": 0xCBBB86EE,
        "standard_gamma": 0xF2C23079,
        "standard_normal": 0x20F3A75D,
        "standard_t": 0x71BA9C02,
        "triangular": 0xCF7EBBA6,
        "uniform": 0xB5B372D9,
        "weibull": 0xFC54C326,
    },
    "Random": {
        "MT19937": 0xE68DA9C0,
        "betavariate": 0x50A03EBD,
        "choice": 0x8AD58A65,
        "choices": 0xEAA9FAA9,
        "expovariate": 0x02E6B4D1,
        "gammavariate": 0xD9F68EC2,
        "gauss": 0xE5A11DDD,
        "getrandbits": 0xA9C0CEF6,
        "lognormvariate": 0x8EF158AF,
        "normalvariate": 0xCF1B1CA8,
        "paretovariate": 0xE747ECD4,
        "randint": 0x02D42264,
        "random": 0xE68DA9C0,
        "randrange": 0x618DB15E,
        "sample": 0xC002ADCF,
        "seed": 0x0D687B4C,
        "shuffle": 0x568C39B7,
        "triangular": 0xC82E9876,
        "uniform": 0xA3B1CCFF,
        "weibullvariate": 0x27ED5273,
    },
}


@cache
def is_as_known(library: type, name: str) -> bool:
    """`name` is that of a method, of an engine, or `default_rng`."""
    try:
        return checksum(library, name) == ON_RECORD[library.__name__][name]
    except Exception:  # whatever a changed library raises
        return False


def checksum(library: type, name: str) -> int:
    # A routine that kernels call gives the right bits by itself, and those depend on libm.
    is_borrowed = library is np.random.Generator and name in NUMPY_DISTRIBUTIONS

    def described(result: Any) -> str:
        array = np.asarray(result)
        shown = array.astype(np.float32) if is_borrowed else array
        return f"{type(result).__name__} {array.dtype} {shown.tolist()}"

    return zlib.crc32(" ".join(map(described, _results(library, name))).encode())


def _results(library: type, name: str) -> list[Any]:
    if name == "spawn":
        parent = np.random.default_rng(np.random.SeedSequence(9, spawn_key=(4,)))
        sequences: list[Any] = [
            child.bit_generator.seed_seq for k in (2, 3) for child in parent.spawn(k)
        ]
        return [np.random.default_rng(sequence).random() for sequence in sequences]
    if library is np.random.Generator and (name in ENGINES or name == "default_rng"):
        return _seeded_results(getattr(np.random, name))
    generator: Any = library(np.random.PCG64(1) if library is np.random.Generator else 1)
    action = getattr(generator, "random" if name in ENGINES else name)
    results = []
    for arguments in (_PYTHON_CALLS if library is random.Random else _NUMPY_CALLS)[name] * _REPEATS:
        given = [a.copy() if name == "shuffle" else a for a in arguments]
        results += [action(*given), *given * (name == "shuffle")]
    if library is np.random.Generator and name == "choice":
        # Either side of where it changes its method.
        for count, size in (
            (10_000, 300),
            (10_001, 200),
            (10_001, 201),
            (10_001, 500),
            (10_001, 501),
        ):
            results += (action(count, size, False, shuffle=mixes) for mixes in (True, False))
    return [*results, generator.random()]


def _seeded_results(make: Callable[..., Any]) -> list[Any]:
    results: list[Any] = []
    for seed in (0, [5, 2**40, 1, 2, 3], np.random.SeedSequence(9, spawn_key=(2**33, 1))):
        generator = np.random.default_rng(make(seed))
        results += [generator.integers(99, size=3), generator.random(5), generator.integers(99)]
    return results
