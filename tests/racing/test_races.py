"""The race detector finds every race and no other, and each repair gives the serial answer."""

import io
import multiprocessing

import numba
import numpy as np
import pytest
from compare import difference
from numba import prange

from autopar.racing.command import Checker
from tests.support import prange_programs as programs
from tests.support.agreement import assert_same
from tests.support.prange_programs import CLEAN, RACING, floats, keys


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
    assert [finding.why_unchecked for finding in findings] == [""]
    assert remedies(findings) == case.races
    assert not difference(case.make_args(), arguments, 0, "arguments")


@each(RACING)
def test_a_racing_loop_runs_repaired(case):
    regroups = case.name == "total_in_an_element"
    assert_same(case.function, case.make_args, expect=case.expect, exact=not regroups)


def smoothed_in_place(a, weights):
    for i in prange(len(a) - 2):
        a[i] = np.dot(a[i : i + 3], weights)


def test_it_sees_what_a_library_call_reads():
    findings, _ = checked(smoothed_in_place, floats(50), floats(3))
    assert list(remedies(findings)) == ["a"]


def test_a_witness_names_the_cell_the_iterations_and_the_lines():
    def shifts(a):
        for i in prange(3, len(a)):
            row = a[i]
            row[2] = a[i - 2, 1]
            row[1] = 0.5 * i

    (finding,), printed = checked(shifts, floats(9, 4))
    (race,) = finding.races.values()
    line = shifts.__code__.co_firstlineno
    assert (race.array, race.cell, race.iterations) == ("a", (3, 1), (3, 5))
    assert race.lines == (line + 4, line + 3)
    assert f"iteration 3 writes it on line {line + 4}: row[1] = 0.5 * i" in printed
    assert "remedy (split)" in printed


def test_each_call_is_judged_by_its_own_data():
    checker, jitted = Checker(io.StringIO()), numba.njit(parallel=True)(programs.overlapping_views)
    memory = floats(100_000)
    assert not checker.check(jitted, (floats(), floats()), {})
    assert not checker.check(jitted, (memory[:50_000],), {"target": memory[50_000:]})
    assert checker.check(jitted, (memory[:50_000], memory[49_999:-1]), {})
    (race,) = checker.findings[0].races.values()
    assert race.iterations == (0, 49_999)


def test_a_small_access_divides_marks_that_are_there_already():
    def late_byte(words, octets):
        for i in prange(len(words)):
            words[i] = i
            if i == 7:
                octets[3 * 8 + 5] = 1

    words = np.zeros(10, np.int64)
    (finding,), _ = checked(late_byte, words, words.view(np.uint8))
    assert [race.iterations for race in finding.races.values()] == [(3, 7)]


def test_marks_of_two_values_race():
    def marks(k, out):
        for i in prange(len(k)):
            out[k[i]] = 1
            if i == 200:
                out[k[i]] = 2

    assert remedies(checked(marks, keys(), np.zeros(16))[0]) == {"out": "last write wins"}


def test_memory_that_is_used_again_starts_afresh():
    def chooses(a, spare):
        for i in prange(len(a)):
            scratch = spare if i == 0 else np.empty(4)
            scratch[:] = i
            a[i] = scratch[3]

    assert checked(chooses, floats(), np.zeros(4))[1] == "1 prange loop: 1 clean.\n"


@numba.njit(parallel=True)
def tally(row, counts):
    for j in prange(len(row)):
        counts[row[j]] += 1


def test_a_parallel_function_inside_a_parallel_loop_is_watched_too():
    def tallies(rows):
        counts = np.zeros((len(rows), 8), np.int64)
        for i in prange(len(rows)):
            tally(rows[i], counts[i])

    findings, _ = checked(tallies, keys(8, 60).reshape(3, 20))
    assert {f.loop.function.__name__: len(f.races) for f in findings} == {"tally": 1, "tallies": 0}


@numba.njit
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def recurses(out):
    for i in prange(len(out)):
        out[i] = fibonacci(i)


def ends_with_a_solver(a):
    for i in prange(len(a)):
        a[i, i] += 1
    return np.linalg.cond(a)


def leaves_early(out):
    for i in prange(len(out)):
        if i < 0:
            break
        out[0] = i


def takes_condition_numbers(a):
    for i in prange(len(a)):
        a[i, 0, 0] = np.linalg.cond(a[i])


def runs_past_the_end(out):
    for i in prange(len(out)):
        out[i + 1] = i


def names_its_range(out):
    positions = prange(len(out))
    for i in positions:
        out[0] = i


def lengthens_rows(out):
    rows = [[0] for _ in range(len(out))]
    for i in prange(len(out)):
        rows[i].append(i)


@pytest.mark.parametrize(
    ("function", "shape", "words"),
    [
        (recurses, 9, "1 clean"),
        (ends_with_a_solver, (3, 3), "1 clean"),
        (leaves_early, 9, "Numba runs it in order"),
        (recurses, 1, "not checked: it never ran more than one iteration"),
        (takes_condition_numbers, (4, 2, 2), "`np.linalg.cond` is not compiled"),
        (runs_past_the_end, 9, "`out[i + 1]` raises an exception"),
        (names_its_range, 9, "not checked: its range does not stand at the head"),
        (lengthens_rows, 9, "it changes a list inside another container"),
    ],
)
def test_what_is_said_of_a_loop_with_no_witness(function, shape, words):
    findings, printed = checked(function, np.ones(shape))
    assert words in printed
    assert not remedies(findings)


def test_without_the_option_a_prange_is_a_range():
    assert checked(programs.histogram, keys(), parallel=False)[0] == []


def test_watching_draws_no_numbers_and_prints_nothing(capsys):
    def draws(rng, out):
        for i in prange(len(out)):
            out[i] = rng.random() + np.random.random()
            print(i)

    rng, states = np.random.default_rng(1), []
    for _ in range(2):
        states.append((rng.bit_generator.state, np.random.get_state()[2]))
        (finding,), printed = checked(draws, rng, np.zeros(5))
    assert states[0] == states[1]
    assert len(finding.races) == 1 and "on a random generator" in printed
    assert not capsys.readouterr().out


SCRIPT = """
    import os, sys; os.environ['NUMBA_NUM_THREADS'] = '3'
    import numpy as np
    from numba import njit, prange

    @njit(parallel=True)
    def place(k, out):
        for i in prange(len(k)):
            out[k[i]] += 1

    @njit(parallel=True)
    def unused(out):
        for i in prange(len(out)):
            out[0] = i

    out = np.zeros(50_000)
    place(np.arange(50_000) % int(sys.argv[1]), out)
    print(out.sum())
    sys.exit(int(sys.argv[2]))
"""


def test_the_command_fails_on_a_race_and_lets_the_program_go_on(sandbox):
    sandbox.write("job.py", SCRIPT)
    status, printed, errors = sandbox.autopar("check", "job.py", "3", "0")
    assert (status, errors) == (1, "")
    assert printed.startswith("job.py:8: race in place, on out[0]\n    iteration 0 writes it")
    assert "\n50000.0\njob.py:13: the loop in unused was not checked" in printed
    assert "2 prange loops: 1 with races, 1 not checked." in printed


def test_otherwise_the_status_is_the_programs(sandbox):
    sandbox.write("job.py", "import sys\nsys.exit(7)")
    status, printed, _ = sandbox.autopar("check", "job.py")
    assert status == 7 and "none was checked" in printed
    assert sandbox.autopar("check") == (2, "", "autopar check: error: name the script to run\n")


def test_a_race_in_a_forked_child_counts():
    checker = Checker(io.StringIO())
    arguments = numba.njit(parallel=True)(programs.histogram), (keys(),), {}
    child = multiprocessing.get_context("fork").Process(target=checker.check, args=arguments)
    child.start()
    child.join()
    assert checker.summarise()
