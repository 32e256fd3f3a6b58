"""`@autopar` above `@numba.njit(parallel=True)` gives what Numba gives with `parallel=False`."""

import pickle

import numba
import numpy as np
import pytest
from compare import difference
from numba import prange

from autopar import autopar, explain
from autopar.racing.numba_rules import parallel_loops
from autopar.racing.proofs import Prover
from tests.support import prange_programs as programs
from tests.support.prange_programs import CLEAN, RACING, floats, keys


def outcome(function, make_args):
    arguments = make_args()
    try:
        return function(*arguments), arguments
    except ArithmeticError as error:
        return repr(error)


def assert_serial(function, make_args, **options):
    """Returns explain's dictionary."""
    fast = autopar(parallel="always", **options)(numba.njit(parallel=True)(function))
    serial = fast._numba_type_.dispatcher
    assert not serial.targetoptions.get("parallel")
    assert not difference(outcome(serial, make_args), outcome(fast, make_args), None, "call")
    return explain(fast).to_dict()


@pytest.mark.parametrize("name", ["image_levels", "shared_scratch", "expands_a_frontier"])
def test_a_racing_function_gets_autopars_threads(name):
    (case,) = [case for case in RACING if case.name == name]
    report = assert_serial(case.function, case.make_args, threads=2)
    assert any(region["parallel"] for region in report["regions"])


def adds_bytes(image):
    total = 0
    for i in prange(len(image)):
        total += image[i] + 200
    return total


def subtracts_bytes(image):
    out = np.zeros(len(image))
    for i in prange(1, len(image)):
        out[i] = image[i] - image[i - 1]
    return out


def inverts_flags(image):
    flags, out = np.zeros(len(image), np.bool_), np.zeros(len(image))
    for i in prange(len(image)):
        out[i] = ~flags[i]
    return out


def divides_in_place(image):
    out = np.ones(len(image))
    for i in prange(len(image)):
        out[i] /= image[i] % 7
    return out


def adds_a_view_of_itself(image):
    out = np.ones((len(image), 5))
    for i in prange(len(image)):
        out[i, 1:] += out[i, :-1]
    return out


def hashes(image):
    out = np.zeros(2, np.int64)
    for i in prange(len(image)):
        out[0] = out[0] * 1000003 + image[i]
    return out


@pytest.mark.parametrize(
    "function",
    [adds_bytes, subtracts_bytes, inverts_flags, divides_in_place, adds_a_view_of_itself, hashes],
)
def test_where_numba_differs_from_numpy(function):
    assert_serial(function, lambda: (keys(256).astype(np.uint8),), threads=2)


def test_numba_keeps_its_threads_only_for_calls_that_are_proved():
    def halves(source, target):
        for i in prange(len(source)):
            target[i] = source[i] / np.float32(2)

    jitted = numba.njit(parallel=True)(halves)
    fast, memory = autopar(jitted), np.ones(30, np.float32)
    fast(memory[:-1], memory[1:])
    assert memory.tolist() == [0.5**k for k in range(30)] and not jitted.signatures
    fast(memory, np.ones(30, np.float32))
    assert jitted.signatures
    assert "Numba's own code runs it" in explain(fast).to_dict()["notice"]


def test_no_racing_program_is_proved():
    def is_proved(case):
        jitted = numba.njit(parallel=True)(case.function)
        return Prover(jitted, parallel_loops(jitted)).analyse(case.make_args(), {})

    assert not [case.name for case in RACING if is_proved(case)]
    assert is_proved(CLEAN[0])


@autopar
@numba.njit("int64[:](int64[:], int64)", parallel=True, fastmath=True)
def counted(k, bins):
    """Counts."""
    counts = np.zeros(bins, np.int64)
    for i in prange(len(k)):
        counts[k[i]] += 1
    return counts


def test_it_is_still_the_users_function():
    assert (counted.__name__, counted.__doc__) == ("counted", "Counts.")
    assert pickle.loads(pickle.dumps(counted)) is counted
    want = np.bincount(keys())
    assert np.array_equal(counted(bins=16, k=keys()), want)
    assert np.array_equal(counted.py_func(keys(), 16), want)
    assert np.array_equal(numba.njit(lambda k: counted(k, 16))(keys()), want)
    with pytest.raises(TypeError, match="No matching definition"):
        counted(floats(), 16)


def test_other_jitted_functions_are_left_alone():
    for jitted in (numba.njit(programs.histogram), numba.njit(parallel=True)(lambda x: x + 1)):
        assert autopar(jitted) is jitted
