"""No gene may change an answer: what the passes offer is run against CPython."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.compiler import driver
from autopar.tuning_db import lookup
from tests.support.agreement import assert_reproduces, is_exact, observe

_distinct = itertools.count(1000)


@pytest.fixture
def run_with(monkeypatch):
    """Asks for the genes at every loop, and gives the names of those that were granted at some."""

    def run(fn, make_args, genes, **options):
        granted = set()

        def apply(start, lowered, job, inputs):
            wishes = {
                (s.number, gene): value for s in lowered.spans for gene, value in genes.items()
            }
            job = replace(job, schedule=lookup.with_genes(job.schedule, wishes))
            compiled = driver.find(job) or driver.build(job)
            granted.update(gene for _, gene in wishes.keys() - set(compiled.refused(job.schedule)))
            return job, compiled

        monkeypatch.setattr(lookup, "apply", apply)
        want = observe(fn, make_args, exact=is_exact(options))
        # An option of its own gives it sites of its own.
        assert_reproduces(want, fn, make_args, threads=3, concurrency=next(_distinct), **options)
        return granted

    return run


def matrix(*shape, seed=0):
    """Small whole numbers, so that every sum has the same bits however it is grouped."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(float)


def gram(data):
    m = data.shape[1]
    out = np.empty((m, m))
    for i in range(m):
        out[i, i:] = data[:, i] @ data[:, i:]
        out[i:, i] = out[i, i:]
    return out


def lower_product(a, c):
    for i in range(len(a)):
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k]


def eliminate_columns(q):
    n = q.shape[1]
    for k in range(n):
        for j in range(k + 1, n):
            weight = np.dot(q[:, k], q[:, j]) % 3
            q[:, j] -= weight * q[:, k] % 5


def triangular_update(a, b):
    m, n = b.shape
    for i in range(m):
        for j in range(n):
            b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])


def columns_of_a_cube(u):
    levels = u.shape[2]
    forward = np.zeros_like(u)
    for k in range(levels):
        forward[:, :, k] = u[:, :, k] + 0.5 * forward[:, :, max(k - 1, 0)]
    for k in range(levels - 2, -1, -1):
        forward[:, :, k] -= 0.5 * forward[:, :, k + 1]
    return forward - u


def product(a, b):
    c = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            for k in range(len(b)):
                c[i, j] += a[i, k] * b[k, j]
    return c


def diffuse(a, b, steps):
    for _ in range(steps):
        b[1:-1] = a[:-2] + a[2:] - a[1:-1]
        a[1:-1] = 0.5 * (b[:-2] + b[2:])


def relax(a, steps):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            a[i] = 0.5 * (a[i - 1] + a[i + 1])


def count(keys, counts):
    for key in keys:
        counts[key] += 1


def staged(x):
    y = x * x + 1
    z = y[1:] - y[:-1]
    return z.sum(), y


TRANSPOSED = {"transpose": True, "swap": False, "sink": False, "unroll": 1}
CASES = [
    (gram, lambda: (matrix(23, 37),), {"unroll": 2}),
    (gram, lambda: (matrix(23, 37),), {"swap": False, "vectors": 0, "unroll": 1}),
    (lower_product, lambda: (matrix(27, 19), matrix(27, 27)), {"unroll": 2, "pack": False}),
    (eliminate_columns, lambda: (matrix(21, 19),), {"transpose": True}),
    (eliminate_columns, lambda: (matrix(21, 19),), {"transpose": False, "tile": 1}),
    (triangular_update, lambda: (matrix(22, 22), matrix(22, 41)), {"tile": 17}),
    (triangular_update, lambda: (matrix(22, 22), matrix(22, 41)), {"sink": False}),
    (columns_of_a_cube, lambda: (matrix(18, 19, 20),), {"unroll": 2, "spread": False}),
    (columns_of_a_cube, lambda: (matrix(18, 19, 20),), {"swap": False, "width": 5}),
    (product, lambda: (matrix(21, 19), matrix(19, 23)), {"tile": 5, "width": 7, "depth": 3}),
    (product, lambda: (matrix(21, 19), matrix(19, 23)), {"tiled": False, "unroll": 1}),
    (diffuse, lambda: (matrix(211), matrix(211), 21), {"depth": 1 << 30, "width": 1}),
    (diffuse, lambda: (matrix(211), matrix(211), 21), {"depth": 1, "width": 1 << 30}),
    (relax, lambda: (matrix(211), 21), {"depth": 1 << 30, "width": 1}),
    (relax, lambda: (matrix(211), 21), {"depth": 2, "width": 1 << 30}),
    (
        count,
        lambda: (matrix(999).astype(int), np.zeros(9, int)),
        {"scatter": "atomics", "grain": 1},
    ),
    (
        staged,
        lambda: (matrix(999),),
        {"vectors": 8, "inline": False, "fuse": False, "grain": 1 << 30},
    ),
]


@pytest.mark.parametrize(
    ("fn", "make_args", "genes"), CASES, ids=[f"{c[0].__name__}-{c[2]}" for c in CASES]
)
def test_a_gene_keeps_the_bits(run_with, fn, make_args, genes):
    has_dot = fn in (gram, eliminate_columns, triangular_update)
    assert next(iter(genes)) in run_with(fn, make_args, genes, rtol=0, exact=not has_dot)


def test_a_wish_that_would_change_the_answer_is_not_granted(run_with):
    def skewed(a):
        for i in range(1, len(a)):
            for j in range(a.shape[1] - 1):
                a[i, j] += a[i - 1, j + 1]

    wishes = {"swap": True, "sink": True, "unroll": 4, "spread": True, "transpose": True}
    assert not run_with(skewed, lambda: (matrix(20, 21),), wishes, rtol=0)


def test_exact_keeps_its_bits_on_transposed_copies(run_with):
    def sweep(q):
        for k in range(q.shape[1]):
            for j in range(k):
                for i in range(len(q)):
                    q[i, j] += 0.1 * q[i, k] * q[i - 1, j]

    def make_args():
        return (np.random.default_rng(0).random((19, 18)) - 0.5,)

    granted = run_with(sweep, make_args, TRANSPOSED, exact=True)
    assert "transpose" in granted


def test_a_handler_sees_the_state_of_cpython_despite_the_copies(run_with):
    def guarded(q, picks):
        try:
            for k in range(len(picks)):
                for j in range(q.shape[1]):
                    for i in range(len(q)):
                        q[i, j] += q[i, picks[k]]
        except IndexError:
            return q.sum()

    def make_args():
        return matrix(19, 18), np.array([1, 2, 3] * 7 + [99, 4])

    granted = run_with(guarded, make_args, TRANSPOSED)
    assert "transpose" in granted


def test_a_matrix_that_another_argument_overlaps_is_not_copied(run_with):
    def make_args():
        both = matrix(22, 22) / 8
        return both, both

    def make_separate_args():
        return tuple(map(np.copy, make_args()))

    assert "transpose" in run_with(triangular_update, make_separate_args, TRANSPOSED, exact=False)
    assert "transpose" not in run_with(triangular_update, make_args, TRANSPOSED, exact=False)


def test_a_copy_goes_back_bit_for_bit(run_with):
    def negate_some(q):
        for _ in range(19):
            for j in range(0, q.shape[1], 2):
                for i in range(len(q)):
                    q[i, j] = -q[i, j]
        return np.signbit(q)

    granted = run_with(negate_some, lambda: (np.zeros((19, 18)),), TRANSPOSED)
    assert "transpose" in granted


def test_the_default_shares_the_rows_of_a_triangle_once_it_is_large():
    decorated = autopar(strict=True, exact=False)(gram)
    for columns in (19, 70):
        assert np.array_equal(decorated(matrix(30, columns)), gram(matrix(30, columns)))
    unrolled = r"^for .* select\(lt\(data_len\.\d+, \d+\), 0, quotient\("
    assert re.search(unrolled, explain(decorated).source("ir"), re.MULTILINE)


def test_the_default_keeps_a_column_of_a_cube_in_scratch():
    decorated = autopar(parallel="always")(columns_of_a_cube)
    assert np.array_equal(decorated(matrix(18, 19, 20)), columns_of_a_cube(matrix(18, 19, 20)))
    lines = explain(decorated).source("ir").splitlines()
    assert sum("allocate(" in line and not line.startswith(" ") for line in lines) == 1
