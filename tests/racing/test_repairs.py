"""A schedule that asks for threads without a proof is judged, mended, and still right."""

import math
import os
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numba import prange

from autopar import autopar, explain
from autopar.analysis.source.text import remember
from autopar.jit import specialise
from autopar.racing.repairs import examine
from tests.support import prange_programs as programs
from tests.support.agreement import assert_same
from tests.support.generated import splits
from tests.support.prange_programs import floats, keys


@pytest.fixture
def examined(monkeypatch):
    """Has each region run with the schedule that comes of examining it; lists the repairs."""
    repairs = []

    def mended(start, lowered, job, inputs):
        wishing = job.schedule
        for span in job.schedule.loops:
            wishing = wishing.with_genes(span, split=None)
        examination = examine(job.program, wishing, inputs)
        repairs.extend(examination.repairs)
        return replace(job, schedule=examination.schedule), None

    monkeypatch.setattr(specialise.lookup, "apply", mended)
    return repairs


WAYS = {
    "histogram": "private copies",
    "shared_scratch": "private copies",
    "heavy_then_recurrence": "split",
    "reads_the_one_after": "split",
    "latest_for_each_key": "split",
    "follows_parents": "colors",
    "relaxes_edges": "colors",
    "overlapping_views": "serial",
    "scatters_by_a_permutation": None,
    "strides_through_every_element": None,
}


@pytest.mark.parametrize("name", WAYS)
def test_the_witness_chooses_the_repair(examined, name):
    (case,) = [case for case in programs.RACING + programs.CLEAN if case.name == name]
    assert_same(case.function, case.make_args, expect=case.expect, threads=3)
    assert [repair.way for repair in examined] == [WAYS[name]] * bool(WAYS[name])
    assert {repair.race.array for repair in examined} == set(case.races)


def iterates(x):
    out, state = np.empty(len(x)), 0.5
    for i in prange(len(x)):
        state = abs(state * state - math.exp(-x[i]))
        out[i] = state
    return out


def test_a_scalar_that_is_carried_has_a_witness(examined):
    assert_same(iterates, lambda: (floats(),), rtol=1e-6)
    ((race, way),) = [(repair.race, repair.way) for repair in examined]
    line = iterates.__code__.co_firstlineno + 3
    assert (race.array, race.iterations, race.lines) == ("state", (0, 1), (line, line))
    assert way == "split"


def mixes_by_strides(x, step):
    out = np.zeros(len(x))
    for i in prange(len(x)):
        out[i * step % len(x)] = out[i * step % len(x)] / 2 + x[i]
    return out


def test_one_clean_run_is_not_trusted(examined):
    plain = mixes_by_strides
    fast = autopar(parallel="always", threads=4)(plain)
    for step in (7, 6, 0, 7, 150):
        assert np.array_equal(fast(floats(), step), plain(floats(), step))
    assert not examined
    assert explain(fast).to_dict()["regions"][0]["parallel"]


@pytest.mark.parametrize("seed", range(int(os.environ.get("AUTOPAR_FUZZ", 3))))
def test_generated_loops_keep_their_answer_when_split(seed):
    text, filename, namespace = splits.source(seed), f"<split {seed}>", {"__name__": "generated"}
    remember(filename, text)
    exec(compile(text, filename, "exec"), namespace)
    make_args = partial(splits.arguments, seed)
    assert_same(namespace["program"], make_args, expect="same", threads=3, exact=seed % 4 == 3)


def fails_in_two_stages(x, early, late, out):
    for i in prange(1, len(x)):
        drive = math.exp(x[early[i]])
        out[i] = abs(out[i - 1] - drive) + x[late[i]]


def catches_it(x, early, late, out):
    try:
        fails_in_two_stages(x, early, late, out)
    except IndexError as error:
        return str(error), out.copy()


@pytest.mark.parametrize("function", [fails_in_two_stages, catches_it])
def test_the_first_error_of_a_split_loop_is_the_one_raised(function):
    def make_args():
        early, late = keys(), keys()
        early[200], late[100] = 1000, 2000
        return floats(), early, late, np.zeros(300)

    assert_same(function, make_args, expect="same")


def test_a_long_loop_is_split_with_no_option():
    fast, x = autopar(threads=2)(programs.heavy_then_recurrence), floats(150_000)
    assert np.allclose(fast(x), programs.heavy_then_recurrence(x))
    region = explain(fast).to_dict()["regions"][-1]
    assert region["parallel"] and "split" in region["pattern"]
