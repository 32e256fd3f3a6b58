"""A schedule that asks for threads without a proof is judged, mended, and still right."""

import math
from dataclasses import replace

import numpy as np
import prange_programs as programs
import pytest
from agreement import assert_same
from numba import prange
from prange_programs import floats

from autopar import autopar, explain, specialising
from autopar.racing.repairs import examine


@pytest.fixture
def examined(monkeypatch):
    """Has each region run with the schedule that comes of examining it; lists the repairs."""
    repairs = []

    class Mended(specialising.Native):
        def __init__(self, site, lowered, job):
            inputs = [lowered.inputs.sample_at(path) for path in lowered.inputs.native]
            wishing = job.schedule
            for span in job.schedule.loops:
                wishing = wishing.with_genes(span, split=None)
            examination = examine(job.program, wishing, inputs)
            repairs.extend(examination.repairs)
            super().__init__(site, lowered, replace(job, schedule=examination.schedule))

    monkeypatch.setattr(specialising, "Native", Mended)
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
