"""NumPy's functions, a few to each compiled function, over dtypes and memory layouts."""

import numpy as np
import pytest

from tests.support.agreement import assert_same

LAYOUTS = {
    "c": lambda a: a,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[::-1, ::2],
}


def matrix(dtype="f8", layout="c", shape=(5, 6)):
    numbers = np.random.default_rng(1).uniform(0 if dtype[0] == "u" else -9, 9, (2, *shape))
    mixed = numbers[0] + 1j * numbers[1] if dtype[0] == "c" else numbers[0]
    return LAYOUTS[layout](mixed.astype(dtype))


def assert_whole(fn, make_args, **options):
    regions = assert_same(fn, make_args, expect="compiled", **options)["regions"]
    assert [region["reason"] for region in regions if region["target"] == "python"] == []


def rearranging(a):
    cube = np.expand_dims(a * 2, 1)
    return (
        np.moveaxis(cube, 0, -1),
        np.squeeze(cube),
        np.swapaxes(a, 0, 1),
        np.flipud(np.fliplr(a)),
        a.ravel(),
        a.reshape(5, 2, -1),
        a.reshape(3, 10),
        np.ascontiguousarray(a),
        a.T.flatten(),
        np.broadcast_to(a[0], (2, 6)) + 1,
    )


def joining(a):
    return (
        np.concatenate((a, a[:2] * 2)),
        np.stack((a, -a), axis=1),
        np.hstack((a, a > 0)),
        np.vstack((a[0], a)),
        np.column_stack((a[0], a[1])),
        np.array((a, a)),
        np.diff(a, axis=0),
    )


def repeating(a):
    return (
        np.tile(a, (2, 1, 3)),
        np.repeat(a, 2, axis=0),
        np.roll(a, (1, -8), axis=(0, 1)),
        np.roll(a, 4),
        np.pad(a, ((1, 2), (0, 3)), constant_values=7),
        np.pad(a, (2, 1), mode="symmetric"),
    )


def diagonals(a):
    d = np.diag(a)
    scaled = d * 2
    np.fill_diagonal(a, 3)
    return scaled, d + 1, np.trace(a, 1), np.diag(a[0], -1), np.triu(a, 1), np.tril(a)


def picking(a):
    i = np.arange(4) - 2
    return (
        a[:, i],
        a[i[:, None], i],
        a[i] * 2,
        a[:, (i[:, None] * i % 3).T],
        a[0, (i[:, None] * i % 3).T],
        a[a[:, 0] > 0],
        a[:, a[0] > 0],
        a[None, 1, None, i],
        np.take(a, i, axis=1),
        np.where(a > 0),
        np.flatnonzero(a > 2),
    )


def scattering(a):
    i = np.arange(7) % 3 - 1
    a[a[:, 0] > 5] = 1
    a[:, i] = a[:, :1]
    a[a > 2] = np.arange(np.count_nonzero(a > 2))
    a[a[:, 1] > 0] += 2
    np.add.at(a, (i, i), 2)
    np.maximum.at(a[0], i, a[0, 3])
    np.add.at(a[1], i[:6], a[1])
    np.copyto(a[2], a[3], where=a[4] > 0)
    a[0][..., 1] = a[1][..., 0] * 2


def statistics(a):
    return (
        np.ptp(a, axis=0),
        np.average(a, axis=1, weights=np.arange(6)),
        np.add.reduce(a),
        np.linalg.norm(a, 1, axis=1),
        np.linalg.norm(a, np.inf),
        np.cumsum(a),
        np.max(a[1:], axis=0, out=a[0]),
        np.clip(a, 1, 4, out=a),
    )


def vectors(a):
    return np.cross(a[:, :3], a[0, 3:]), np.vdot(a, a), np.inner(a, a[0]), np.real(a * a) + 1


@pytest.mark.parametrize(("dtype", "layout"), [("f8", "c"), ("i2", "fortran"), ("f4", "strided")])
@pytest.mark.parametrize(
    "fn", [rearranging, joining, repeating, diagonals, picking, scattering, statistics, vectors]
)
def test_over_layouts(fn, dtype, layout):
    assert_whole(fn, lambda: (matrix(dtype, layout),))


def ranges(start, stop, n):
    x, y = np.meshgrid(np.linspace(start, stop, n), np.arange(start, stop, 0.3))
    return (
        x,
        y,
        np.linspace(0, stop, n, endpoint=False, dtype=np.float32),
        np.arange(n, dtype=np.uint8),
        np.eye(n, 4, 1) + 1,
        np.indices((n, 3), dtype=float),
    )


def special_values(a):
    return (
        np.nan_to_num(a, nan=2),
        np.round(a, 2),
        np.round(a, -1),
        np.isclose(a, a[0], rtol=0.5),
        np.select((a < -3, a > 3), (-1, a), 0.5),
        np.nanmin(a, axis=0),
        np.nanmax(a),
    )


def with_special_values(dtype):
    a = matrix(dtype)
    a[[0, 1, 2, 3], [1, 2, 3, 4]] = np.nan, np.inf, -np.inf, -0.0
    return (a,)


def tables(a):
    knots = np.arange(6.0) * 3 - 8
    return (
        np.searchsorted(knots, a, side="right"),
        np.searchsorted(knots, 0.5),
        np.interp(a, knots, a[1]),
        np.interp(knots, knots, a[2], left=0),
    )


def counting(bins, weights):
    sums = np.zeros(9, np.float32)
    np.add.at(sums, bins, 0.1)
    return sums, np.bincount(bins), np.bincount(bins, weights=weights * 2, minlength=12)


def complex_parts(z):
    return np.angle(z), np.vdot(z, z + 1), np.imag(z), np.nanmean(z.real, axis=0)


@pytest.mark.parametrize(
    ("fn", "make_args", "rtol"),
    [
        (ranges, lambda: (-1.1, 2.3, 7), 0),
        (ranges, lambda: (0.7, -2, 1), 0),
        (special_values, lambda: with_special_values("f8"), 0),
        (special_values, lambda: with_special_values("f4"), 0),
        (tables, lambda: with_special_values("f8"), 0),
        (counting, lambda: (np.arange(50, dtype="u1") % 7, np.arange(50)), 0),
        (complex_parts, lambda: (matrix("c16", "fortran"),), None),
    ],
)
def test_values(fn, make_args, rtol):
    # One has a `vdot`, and the other an extreme along an axis that holds -0.0.
    assert_whole(fn, make_args, rtol=rtol, exact=fn not in (complex_parts, special_values))


@pytest.mark.parametrize(("dtype", "layout"), [("f8", "c"), ("i2", "fortran"), ("f4", "strided")])
def test_a_product_of_small_matrices(dtype, layout):
    def gram(a):
        return a.T @ a + 1

    assert_whole(gram, lambda: (matrix(dtype, layout),), exact=False)


def two_indices(a, i, j):
    return a[i, j] * 2


def taking(a, i):
    return np.take(a, i) * 2


def counts(bins):
    return np.bincount(bins - 1) * 2


def stepping(step):
    return np.arange(0, 5, step) * 2


def narrowing(a, i):
    a[i] += 0.5


def writing_a_diagonal(a):
    d = np.diag(a * 2)
    d[0] = 1


def overlapping_values(a):
    a[a > 0] = a.ravel()[: np.count_nonzero(a > 0)]


def unsorted_table(a):
    return np.searchsorted(a[0], a) + 1


@pytest.mark.parametrize(
    ("fn", "make_args"),
    [
        (two_indices, lambda: (matrix(), np.array([0, 70]), np.array([80, 0]))),
        (taking, lambda: (matrix(), np.array([0, -(1 << 40), 99]))),
        (counts, lambda: (np.arange(4),)),
        (stepping, lambda: (0,)),
        (narrowing, lambda: (matrix("i8"), np.arange(2))),
        (writing_a_diagonal, lambda: (matrix(),)),
        (overlapping_values, lambda: (matrix(),)),
        (two_indices, lambda: (matrix(), np.array([9, 9]), np.arange(3))),
        (two_indices, lambda: (matrix(), np.array([9]), np.arange(0))),
        (unsorted_table, lambda: (matrix(),)),
    ],
)
def test_errors_and_refusals(fn, make_args):
    assert_same(fn, make_args, expect="same")
