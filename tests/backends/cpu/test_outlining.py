"""A large region is split into small functions, of which equal ones are compiled once."""

import re
from copy import deepcopy

import numpy as np
import pytest

from autopar.backends.cpu import kernel
from autopar.backends.cpu.codegen import outlining
from autopar.backends.llvm.builder import GLUE
from autopar.backends.schedule.options import Schedule
from tests.support.agreement import assert_same
from tests.support.lowering import floats, lower


@pytest.fixture
def every_region_is_large(monkeypatch, tmp_path):
    monkeypatch.setenv("AUTOPAR_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(outlining, "_MOST_IN_THE_ENTRY", 0)
    monkeypatch.setattr(outlining, "_MOST_IN_A_TILE", 0)


def functions(fn, *arguments):
    """The names of those that are optimised, and of those that are glue."""
    schedule = Schedule(threads=2)
    text, _ = kernel.translate(kernel.optimise(lower(fn, *arguments), schedule), schedule)
    heads = re.findall(r"^define .*?@([a-z]+)[^(]*\((.*)", text, re.MULTILINE)
    return [sorted(name for name, rest in heads if (GLUE in rest) is how) for how in (False, True)]


def two_fields(a, b, c, d):
    a[1:] = b[1:] - b[:-1]
    c[1:] = d[1:] - d[:-1]


def relax(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        u[1:-1] = 0.25 * (v[2:] + v[:-2])


def in_place(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (v[2:, 1:-1] + v[:-2, 1:-1] + u[1:-1, :-2])
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + v[1:-1, :-2])


def with_edges(u, v, steps):
    for _ in range(steps):
        u[0, 0] = v[-1, -1]
        u[1:-1, 1:-1] = 0.25 * (v[2:, 1:-1] + v[:-2, 1:-1] + u[1:-1, :-2])
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + v[1:-1, :-2])


def settle(u, v, picks, steps):
    peak = 0.0
    for _ in range(steps):
        v[1:] = u[:-1] / u.max()
        u[:] = np.cumsum(v)[::-1] + u[picks]
        peak += v.sum() + (u > 2).sum()
    return peak


def mostly_scalar(a, n):
    x = 0.5
    for k in range(n):
        x = 3.9 * x * (1 - x)
        if k == 7:
            a *= x
    return x


def test_operations_of_one_form_share_a_chunk():
    arrays = [floats(n) for n in (50, 50, 70, 70)]
    assert functions(two_fields, *arrays) == [["chunk"], ["guard", "region"]]


def test_a_small_region_keeps_its_loops_in_the_entry():
    assert "region" in functions(settle, floats(), floats(), np.arange(100), 3)[0]


@pytest.mark.usefixtures("every_region_is_large")
class TestLargeRegions:
    @pytest.mark.parametrize("step", [relax, in_place])
    def test_time_tiles_call_their_sweeps(self, step):
        optimised, glue = functions(step, floats(40, 40), floats(40, 40), 9)
        assert "nest" in optimised and "chunk" in glue
        assert_same(step, lambda: (floats(90, 40), floats(90, 40), 9))

    @pytest.mark.parametrize("parallel", ["always", "never"])
    def test_a_chunk_with_buffers_stands_in_for_the_serial_loop(self, parallel):
        arguments = floats(20, 30), floats(20, 30), 4
        assert "nest" not in functions(with_edges, *arguments)[0]
        assert_same(
            with_edges,
            lambda: deepcopy(arguments),
            expect="compiled",
            parallel=parallel,
            strict=True,
        )

    def test_a_hot_scalar_loop_is_still_optimised(self):
        assert "region" in functions(mostly_scalar, floats(), 10)[0]

    @pytest.mark.parametrize("parallel", ["always", "never"])
    @pytest.mark.parametrize("last_pick", [0, 300], ids=["fine", "out of bounds"])
    def test_cells_and_failures_come_back(self, parallel, last_pick):
        def arguments():
            return floats(300), floats(300), np.append(np.arange(299), last_pick), 5

        expect = "same" if last_pick else "compiled"
        assert_same(settle, arguments, expect=expect, parallel=parallel, strict=not last_pick)


def stirred(u, rng, steps):
    total = 0.0
    for _ in range(steps):
        a = np.cumsum(u)
        b = a[::-1] + u
        c = np.cumsum(b) + rng.standard_normal(len(u))
        d = np.cumsum(c[::-1] * a)
        if total > 0:
            a = np.cumsum(d - b)
        u, c = np.cumsum(a + d) / 1e20 + u, u
        total += c[0] + b[1]
    return u, total


def test_a_loop_over_long_arrays_is_split_however_small_it_is():
    assert "region" in functions(with_edges, floats(9, 9), floats(9, 9), 4)[0]
    assert "region" in functions(with_edges, floats(90, 90), floats(90, 90), 4)[1]


def test_a_split_loop_keeps_its_live_buffers_and_its_draws():
    assert lower(stirred, floats(9000), np.random.default_rng(1), 4).is_coarse
    assert_same(stirred, lambda: (floats(9000), np.random.default_rng(1), 4), strict=True)
