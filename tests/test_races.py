"""The race detector finds every race and no other, and each repair gives the serial answer."""

import io

import numba
import pytest
from agreement import assert_same
from compare import difference
from prange_programs import CLEAN, RACING

from autopar.racing.checking import Checker


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def checked(function, *arguments, **options):
    """The findings for one call, and what was printed. Numba compiles nothing for it."""
    output = io.StringIO()
    checker = Checker(output)
    checker.check(numba.njit(**{"parallel": True, **options})(function), arguments, {})
    checker.summarise()
    return checker.findings, output.getvalue()


def remedies(findings):
    return {race.array: race.remedy for finding in findings for race in finding.races.values()}


@each(RACING + CLEAN)
def test_it_finds_the_races_and_nothing_else(case):
    arguments = case.make_args()
    findings, _ = checked(case.function, *arguments)
    assert [finding.doubt for finding in findings] == [""]
    assert remedies(findings) == case.races
    assert not difference(case.make_args(), arguments, 0, "arguments")


@each(RACING)
def test_a_racing_loop_runs_repaired(case):
    assert_same(case.function, case.make_args, expect=case.expect)


@each([case for case in CLEAN if case.name != "wraps_around"])
def test_a_clean_loop_keeps_its_answer(case):
    assert_same(case.function, case.make_args, expect=case.expect)
