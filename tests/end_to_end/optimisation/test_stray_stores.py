"""A kernel stores to no element that the plain code leaves alone, as another thread may write it.

The arrays are private mappings of a file. A page of one follows the file until it is stored to,
even with the value that it had, so no race is needed to see a stray store.
"""

import math
import mmap
import sys

import numpy as np
import pytest

from autopar import autopar, explain
from tests.support.on_gpu import assert_same_on_gpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="others may copy pages early")

PAGE = mmap.PAGESIZE // 8  # in elements


@pytest.fixture
def assert_same_pages(tmp_path):
    def pages_stored(fn, initial, arguments):
        with open(tmp_path / "array", "w+b", buffering=0) as file:
            file.write(initial.tobytes())
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            array = np.frombuffer(memory, initial.dtype).reshape(initial.shape)
            returned = fn(array, *arguments)
            left = array.tobytes()
            file.seek(0)
            file.write(b"\x55" * initial.nbytes)
            pages = np.frombuffer(memory, np.uint8).reshape(-1, mmap.PAGESIZE)
            return (pages != 0x55).any(axis=1).tolist(), repr(returned), left

    def check(fn, initial, *arguments, pattern="", **options):
        want = pages_stored(fn, initial, arguments)
        assert any(want[0])
        assert not all(want[0])
        fast = autopar(parallel="always", threads=3, **options)(fn)
        got = pages_stored(fast, initial, arguments)
        assert got[0] == want[0]
        assert got[1:] == want[1:]
        loops = [loop for r in explain(fast).to_dict()["regions"] for loop in r["loops"]]
        assert all(loop["target"] == "cpu" for loop in loops), [loop["reason"] for loop in loops]
        assert any(pattern in loop["pattern"] for loop in loops)

    return check


def count(table, keys):
    for i in range(len(keys)):
        table[keys[i]] += 1


def test_private_copies(assert_same_pages):
    keys = np.arange(50_000) % PAGE + PAGE
    assert_same_pages(count, np.zeros(3 * PAGE, np.int64), keys, pattern="scatter")


def test_private_copies_of_floats_keep_the_sign_of_zero(assert_same_pages):
    def add(table, keys, amounts):
        for i in range(len(keys)):
            table[keys[i]] += amounts[i]

    keys, table = np.arange(50_000) // 100, np.full(3 * PAGE, -0.0)
    assert_same_pages(add, table, keys, np.zeros(len(keys)), pattern="scatter", exact=False)


def clear(a, mask):
    a[mask] = 0.5


def increase(a, mask):
    a[mask] += 1
    a[mask & (a > 9)] = 9


@pytest.mark.parametrize("fn", [clear, increase])
def test_masks(assert_same_pages, fn):
    assert_same_pages(fn, np.arange(3.0 * PAGE), np.arange(3 * PAGE) < PAGE - 3)


def lower(least, rows):
    for i in range(len(least)):
        for k in range(rows.shape[1]):
            if rows[i, k] <= least[i]:
                least[i] = rows[i, k]


def test_an_element_in_a_register(assert_same_pages):
    least, rows = np.zeros(3 * PAGE), np.ones((3 * PAGE, 40))
    least[-PAGE:], rows[5, 7], rows[6, 7] = np.nan, -1, -0.0
    assert_same_pages(lower, least, rows)


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4


def relax_with_edges(u, steps):
    for t in range(steps):
        u[1:-1, 0] += t
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u[-1] = u[-2]
        u[3, 3] -= 1


@pytest.mark.parametrize("steps", [4, 5])
@pytest.mark.parametrize("fn", [relax, relax_with_edges])
def test_the_margins_of_a_double_buffer(assert_same_pages, fn, steps):
    assert_same_pages(fn, np.random.default_rng(0).random((9, PAGE)), steps, concurrency=steps)


def chase(link, starts):
    ends = []
    for i in range(len(starts)):
        node = starts[i]
        while link[node] >= 0:
            link[node], node = -1, link[node]
        ends.append(node + math.isqrt(i))
    return ends


def chase_and_note(visits, link, starts):
    link = link.copy()
    for i in range(len(starts)):
        node = starts[i]
        while link[node] >= 0:
            link[node], node = -1, link[node]
        if i < 100:
            visits[i] += node


@pytest.mark.parametrize("crossing", [None, 1985])
def test_speculation(assert_same_pages, crossing):
    link, starts = np.arange(1, 8 * PAGE + 1), np.arange(0, 2000, 10)
    link[9::10] = -1
    link[15] = crossing or link[15]
    options = {"pattern": "speculation", "concurrency": crossing or 7}
    assert_same_pages(chase, link, starts, **options)
    assert_same_pages(chase_and_note, np.ones(3 * PAGE), link, starts, **options)


@pytest.mark.usefixtures("cupy")
def test_conditional_stores_on_a_gpu():
    rows = np.random.default_rng(0).normal(size=(300, 40))
    assert_same_on_gpu(lower, lambda: (np.full(300, -2.0), rows))
    assert_same_on_gpu(clear, lambda: (np.arange(300.0), rows[:, 0] > 0))
