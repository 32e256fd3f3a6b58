"""The vector maths against mpmath, and against libm where C99 fixes the result."""

import ctypes
import ctypes.util
import functools
import itertools
import math
import re
from fractions import Fraction

import numpy as np
import pytest
from mpmath import mp

from autopar.backends.llvm import jit, maths
from autopar.backends.llvm.builder import F32, F64, I8, I64, PTR, VOID, Module

pytestmark = pytest.mark.skipif(not maths.names(), reason="this processor has no FMA")

DTYPES = {F64: np.float64, F32: np.float32}
BINARY = {"atan2", "hypot", "pow"}
PERIODIC = ["cos", "sin", "tan"]
SAMPLES = 500
LIBM = ctypes.CDLL(ctypes.util.find_library("m"))

both_types = pytest.mark.parametrize("type", list(DTYPES))
every_name = pytest.mark.parametrize("name", sorted(maths.names()))


def arity(name):
    return 2 if name in BINARY else 1


def loop_text(name, type, vectorise=True):
    module, size = Module(), np.dtype(DTYPES[type]).itemsize
    with module.function("run", VOID, [I64, *[PTR] * (2 + arity(name))], exported=True) as run:
        count, results, flags, *inputs = run.arguments
        width = module.metadata('!"llvm.loop.vectorize.width"', "i32 1")
        with run.count(
            0, count, "" if vectorise else f", !llvm.loop {module.distinct_metadata(width)}"
        ) as i:
            result, hard = maths.emit(name, *((x + i * size).load(type) for x in inputs))
            (results + i * size).store(result)
            if hard is not None:
                (flags + i).store(hard.convert("zext", I8))
    return module.text()


@functools.cache
def compiled(name, type, vectorise):
    (address,) = jit.load(jit.compile_object(loop_text(name, type, vectorise)), "run")
    return ctypes.CFUNCTYPE(None, ctypes.c_int64, *[ctypes.c_void_p] * (2 + arity(name)))(address)


def evaluate(name, type, *operands, vectorise=True):
    """The results, and which of them are left to libm."""
    arrays = np.broadcast_arrays(*(np.array(x, DTYPES[type], ndmin=1) for x in operands))
    count = len(arrays[0])
    padded = [np.resize(x, count + 128) for x in arrays]  # Keeps all out of the scalar remainder.
    results, hard = np.empty_like(padded[0]), np.zeros(len(padded[0]), bool)
    compiled(name, type, vectorise)(
        len(results), *(x.ctypes.data for x in (results, hard, *padded))
    )
    return results[:count], hard[:count]


def values(name, type, *operands):
    results, hard = evaluate(name, type, *operands)
    assert not hard.any()
    return results


def libm(name, type, *operands):
    scalar = ctypes.c_double if type == F64 else ctypes.c_float
    function = ctypes.CFUNCTYPE(scalar, *[scalar] * len(operands))(
        (name if type == F64 else name + "f", LIBM)
    )
    return np.array([function(*row) for row in zip(*operands, strict=True)], DTYPES[type])


def assert_same_bits(actual, expected):
    """NaNs are all alike."""
    expected = np.broadcast_to(np.array(expected, actual.dtype), actual.shape)
    np.testing.assert_array_equal(actual, expected)
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(actual)[numbers], np.signbit(expected)[numbers])


def true_value(name, *operands):
    x = mp.mpf(operands[0])
    if name == "cbrt":
        return mp.sign(x) * mp.cbrt(abs(x))
    return getattr(mp, {"pow": "power"}.get(name, name))(*map(mp.mpf, operands))


def assert_accurate(name, type, *operands):
    """Holds to 2 ulp. Only where libm saturates or is undefined, it is the reference instead."""
    info = np.finfo(DTYPES[type])
    results, hard = evaluate(name, type, *operands)
    results, operands = results[~hard], [x[~hard] for x in operands]
    expected = libm(name, type, *operands)
    special = ~np.isfinite(expected) | ~np.isfinite(operands).all(0)
    special |= (np.array(operands) == 0).any(0) & np.isin(expected, [-1, 0, 1])
    special |= (expected == 0) & (results == 0)
    assert_same_bits(results[special], expected[special])
    rows = np.transpose([results, expected, *operands])[~special].tolist()
    with mp.workprec(100):
        for result, near, *row in rows:
            # mpmath has no signed zero for atan2, and is slow far out on the error function.
            beyond_mpmath = 0 in row or (name.startswith("erf") and abs(row[0]) > 30)
            truth = mp.mpf(near) if beyond_mpmath else true_value(name, *row)
            exponent = max(mp.frexp(truth)[1] - 1, info.minexp) if truth else info.minexp
            error = mp.ldexp(abs(result - truth), int(info.nmant - exponent))
            assert error <= 2, f"{name}{tuple(row)} = {result} is off by {float(error):.2f} ulp"


def special_values(type):
    info = np.finfo(DTYPES[type])
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1 - info.epsneg, 1]
    sizes += [1 + info.eps, 2, 2.5, 3, 2 / info.eps - 1, 2 / info.eps, info.max, np.inf, np.nan]
    return np.array([*sizes, *(-float(size) for size in sizes)], DTYPES[type])


def arguments(name, type, count=SAMPLES):
    """Everyday values, every magnitude, the neighbours of 1, and the way to overflow."""
    rng, info = np.random.default_rng(0), np.finfo(DTYPES[type])

    def between(low, high):
        return rng.uniform(low, high, count)

    def magnitudes(low=info.minexp - info.nmant, high=info.maxexp):
        return np.exp2(between(low, high)) * rng.choice([-1, 1], count)

    def mixture():
        near_one = 1 + magnitudes(-info.nmant, 0)
        exponents = [between(-1.1, 1.1) * info.maxexp * scale for scale in (1, math.log(2))]
        everyday = [between(-1, 1), between(-3, 3), between(-30, 30), magnitudes(-60, 60)]
        return np.concatenate([*everyday, magnitudes(), near_one, *exponents])

    x = mixture()
    operands = [x]
    if name == "pow":
        x = np.abs(x.astype(DTYPES[type]))
        with np.errstate(divide="ignore"):
            extreme = rng.uniform(-1.1, 1.1, len(x)) * info.maxexp / np.log2(x)
        whole = rng.integers(-20, 20, len(x))
        operands = [np.concatenate([x, x, -x]), np.concatenate([mixture(), extreme, whole])]
    elif name in BINARY:
        with np.errstate(over="ignore"):
            similar = x * rng.uniform(-3, 3, len(x))
        operands = [np.tile(x, 2), np.concatenate([rng.permutation(mixture()), similar])]
    with np.errstate(over="ignore"):
        return [operand.astype(DTYPES[type]) for operand in operands]


def special_arguments(name, type):
    return list(np.transpose(list(itertools.product(special_values(type), repeat=arity(name)))))


def neighbours(type, centres, reach=4):
    """The floats around each positive centre, and their negatives."""
    centres = np.array(centres, DTYPES[type])
    patterns = centres.view(f"i{centres.itemsize}")
    around = patterns[:, None] + np.arange(-reach, reach + 1, dtype=patterns.dtype)
    return np.outer([1, -1], around.view(centres.dtype)).astype(centres.dtype).ravel()


@both_types
@every_name
def test_within_two_ulp(name, type):
    assert_accurate(name, type, *arguments(name, type))


@both_types
@every_name
def test_special_values_follow_c99(name, type):
    assert_accurate(name, type, *special_arguments(name, type))


@both_types
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "sinh", "cosh"])
def test_overflow_and_underflow_begin_where_they_should(name, type):
    info = np.finfo(DTYPES[type])
    edges = np.array([info.maxexp, info.maxexp + 1, -info.minexp, info.nmant - info.minexp])
    assert_accurate(name, type, neighbours(type, edges * (1 if name == "exp2" else math.log(2))))


@both_types
@every_name
def test_scalar_code_gives_the_same_bits(name, type):
    operands = np.hstack([arguments(name, type), special_arguments(name, type)])
    scalar, _ = evaluate(name, type, *operands, vectorise=False)
    vector, hard = evaluate(name, type, *operands)
    assert_same_bits(scalar[~hard], vector[~hard])


@both_types
@every_name
def test_loop_vectorises_and_calls_nothing(name, type):
    text = jit.optimised_text(loop_text(name, type))
    assert re.search(rf"call <(vscale x )?\d+ x {type}> @llvm\.fma", text)
    assert not re.search(r"call .*@(?!llvm\.)", text)


def test_a_module_defines_each_function_once():
    module = Module()
    with module.function("twice", F64, [F64], exported=True) as twice:
        twice.ret(maths.emit("exp", maths.emit("exp", twice.arguments[0])[0])[0])
    assert module.text().count("alwaysinline") == 1
    (address,) = jit.load(jit.compile_object(module.text()), "twice")
    assert ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)(0) == pytest.approx(math.e)


@both_types
@every_name
def test_only_huge_angles_are_left_to_libm(name, type):
    operands = arguments(name, type)
    _, hard = evaluate(name, type, *operands)
    limit = 2.0**40 if type == F64 else 2.0**17
    np.testing.assert_array_equal(hard, (np.abs(operands[0]) > limit) & (name in PERIODIC))


def closest_to_right_angles(type):
    """In each binade, floats nearest to a multiple of pi/2: the convergents of its fraction."""
    digits = np.finfo(DTYPES[type]).nmant + 1
    with mp.workprec(300):
        half_pi = Fraction(int(mp.ldexp(mp.pi, 249)), 2**250)
    for top in range(1, 41):
        ulp = Fraction(2) ** (top - digits)
        for bound in (2**digits, 2 ** (digits - 1), 2 ** (digits - 2)):
            yield float((ulp / half_pi).limit_denominator(bound).denominator * ulp)


@both_types
@pytest.mark.parametrize("name", PERIODIC)
def test_accurate_next_to_zeros_and_poles(name, type):
    centres = [*closest_to_right_angles(type), *np.arange(1, 100) * math.pi / 4]
    assert_accurate(name, type, neighbours(type, [x for x in centres if x > 0.5], reach=1))


@both_types
def test_powers_of_two_and_ten_are_exact(type):
    info = np.finfo(DTYPES[type])
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    powers = np.ldexp(1.0, exponents)
    assert_same_bits(values("exp2", type, exponents), powers)
    assert_same_bits(values("pow", type, 2, exponents), powers)
    assert_same_bits(values("log2", type, powers), exponents)
    decades = range(-307, 309) if type == F64 else range(-37, 39)
    assert_same_bits(values("log10", type, [float(f"1e{k}") for k in decades]), decades)


@both_types
def test_representable_powers_are_exact(type):
    limit = 2 ** (np.finfo(DTYPES[type]).nmant + 1)
    cases = [(x, n, x**n) for x in range(-999, 1000) for n in range(54) if abs(x) ** n <= limit]
    base, exponent, power = np.array(cases, float).T
    assert_same_bits(values("pow", type, base, exponent), power)
    assert_same_bits(values("pow", type, base / 4, exponent), power / 4**exponent)
    roots = np.arange(1.0, 256)
    assert_same_bits(values("pow", type, roots**2, 0.5), roots)
    assert_same_bits(values("pow", type, roots**2, 1.5), roots**3)
    assert_same_bits(values("cbrt", type, -(roots**3)), -roots)
    (x,) = arguments("log", type, 20_000)
    assert_same_bits(values("pow", type, x, 1), x)
    assert_same_bits(values("pow", type, x, 0), 1)


@both_types
def test_whole_hypotenuses_are_exact(type):
    m, n = np.array(list(itertools.combinations(range(1, 45), 2))).T
    assert_same_bits(values("hypot", type, n * n - m * m, 2 * m * n), n * n + m * m)
    (x,) = arguments("log", type)
    assert_same_bits(values("hypot", type, x, 0), np.abs(x))


@both_types
def test_angles_of_axes_and_diagonals_are_exact(type):
    (x,) = arguments("log", type)
    lengths = np.abs(x[np.isfinite(x) & (x != 0)])
    for rise, run in itertools.product([-1.0, -0.0, 0.0, 1.0], repeat=2):
        angles = values("atan2", type, rise * lengths, run * lengths)
        assert_same_bits(angles, math.atan2(rise, run))
    for name in ("asin", "acos", "atan"):
        assert_same_bits(
            values(name, type, [-1, 0, 1]), [getattr(math, name)(x) for x in (-1, 0, 1)]
        )


@both_types
@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("sin", -1, 1),
        ("cos", -1, 1),
        ("tanh", -1, 1),
        ("erf", -1, 1),
        ("erfc", 0, 2),
        ("cosh", 1, math.inf),
        ("expm1", -1, math.inf),
        ("asin", -math.pi / 2, math.pi / 2),
        ("acos", 0, math.pi),
        ("atan", -math.pi / 2, math.pi / 2),
    ],
)
def test_results_stay_in_range(name, low, high, type):
    results, hard = evaluate(name, type, *arguments(name, type, 20_000))
    results = results[~hard & ~np.isnan(results)]
    assert DTYPES[type](low) <= results.min() <= results.max() <= DTYPES[type](high)


@both_types
def test_saturating_functions_reach_one(type):
    assert_same_bits(values("tanh", type, np.linspace(19.5, 50, 100)), 1)
    assert_same_bits(values("erf", type, np.linspace(6, 50, 100)), 1)
