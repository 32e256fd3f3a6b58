"""The NumPy that scientific scripts use. No statement here may stay in CPython."""

import numpy as np
import pytest
from scipy import sparse, special

from autopar import autopar
from autopar.api.decorator import program_of
from tests.support.agreement import assert_same, kernel_calls
from tests.support.lowering import loops, lower
from tests.support.passes import planned


def data(*shape, dtype=np.float64, gaps=0.0):
    rng = np.random.default_rng(shape)
    numbers = (rng.normal(size=shape) * 10.0 ** rng.integers(-2, 3, shape)).astype(dtype)
    if gaps:
        numbers[rng.random(shape) < gaps] = np.nan
    return numbers


def assert_compiled(fn, make_args, **options):
    regions = assert_same(fn, make_args, expect="compiled", **options)["regions"]
    assert [(r["reason"], r["python_reason"]) for r in regions if r["python_calls"]] == []
    assert [r["reason"] for r in regions if r["target"] == "python"] == []


def contractions(a, cube, v):
    for _ in range(1):
        found = (
            np.einsum("ij,ij->i", a, a * 3),
            np.einsum("ij,ij", a, a),
            np.einsum("ij->i", a),
            np.einsum("ij,kj->ik", a, a),
            np.einsum("ji,jk", a, a),
            np.einsum("...j,j->...", cube, v),
            np.einsum("nij,ij,j->ni", cube, a, v),
            np.einsum("ii", a[:, :1] * a[:, 0]),
            np.einsum("i,j->ji", v, v),
            np.einsum("nij->jin", cube),
        )
    return found


@pytest.mark.parametrize(
    ("dtype", "order", "width"), [("f8", "C", 37), ("f4", "C", 4), ("i2", "F", 5)]
)
def test_einsum(dtype, order, width):
    def make():
        arrays = data(11, width), data(3, 11, width), data(width)
        return tuple(each.astype(dtype, order) for each in arrays)

    assert_compiled(contractions, make)


def without_nan(a):
    for _ in range(1):
        found = (
            np.nanstd(a, axis=0),
            np.nanvar(a, axis=1, ddof=1, keepdims=True),
            np.nanvar(a),
            np.nanargmax(a, axis=0),
            np.nanprod(a, axis=0),
            np.nancumsum(a, axis=1),
            np.nanmedian(a, axis=0),
        )
    return found


def test_statistics_that_skip_nan():
    assert_compiled(without_nan, lambda: (data(9, 25, gaps=0.2).T.astype("f4"),))


def spread(a):
    for _ in range(2):
        found = np.nanstd(a, axis=0, ddof=1)
    return found


def test_a_column_of_nan_warns():
    assert_same(spread, lambda: (np.array([[1.0, np.nan], [2.0, np.nan]]),), expect="same")


def ordered(a, gappy, codes):
    for _ in range(1):
        found = (
            np.median(a, axis=1, keepdims=True),
            np.percentile(a, [10, 75], axis=0),
            np.nanquantile(gappy, 0.3, axis=1),
            np.sort(a.T, axis=0),
            np.argsort(a, axis=0),
            np.unique(codes, return_index=True, return_inverse=True, return_counts=True),
        )
    return found


def test_order_statistics_along_an_axis():
    assert_compiled(ordered, lambda: (data(8, 7), data(6, 9, gaps=0.2), data(5, 6, dtype="i4") % 7))


def calculus(a, x, p):
    for _ in range(1):
        found = (
            np.gradient(a, 0.3),
            np.gradient(a, x, axis=1, edge_order=2),
            np.trapezoid(a, x),
            np.polyval(p, a),
            np.polyval([2, -1.5, 3], x[1]),
            np.digitize(a, x),
            np.digitize(x, x[::-2], right=True),
        )
    return found


def test_calculus():
    assert_compiled(calculus, lambda: (data(9, 5).T, np.sort(data(9)), data(4)))


def grids(n, v):
    for _ in range(1):
        scratch = np.ndarray((n, 2), np.int32)
        scratch[:] = n
        found = (
            scratch,
            np.mgrid[:n, 1:8:3],
            np.mgrid[-1:1:5j, 0 : v[0] ** 2 : v[0] ** 2 / 3.5],
            np.mgrid[0:n:7j],
            np.ogrid[n:0:-1, :3],
            np.r_[1, v, 2.5],
            np.c_[v, v * 2],
            np.meshgrid(range(n), range(1, 3))[0],
            np.argwhere(scratch > 0),
            np.unravel_index(n, scratch.shape),
        )
    return found


def test_grids():
    assert_compiled(grids, lambda: (4, data(5)))


def ramp(x):
    x = np.asarray(x)
    return np.where(x > 0, x**2, -x) if np.ndim(x) == x.ndim else x.item()


def numbers_as_arrays(v, out):
    for i in range(len(v)):
        out[i] = ramp(v[i])
        out[i] += float(ramp(i)) + np.sum(np.sum(v)) + np.max(i) + (ramp(v) * np.array(2))[i]
    return np.sum(-0.0), np.mean(3), np.asarray(2, float)[()]


def test_numbers_as_arrays():
    assert_compiled(numbers_as_arrays, lambda: (data(9), np.zeros(9)))


def aliased_zero_dim(n):
    total = 0.0
    for i in range(n):
        first = second = np.asarray(i * 1.0)
        first += 1
        total += second
    return total


def test_a_zero_dim_array_is_changed_in_place():
    assert_same(aliased_zero_dim, lambda: (4,), expect="same")


def with_masks(a, d):
    for _ in range(1):
        keep = d != 0
        found = (
            np.divide(a, d, out=np.zeros_like(a), where=keep),
            np.sqrt(a, out=d.copy(), where=a > 0),
            a.sum(where=keep),
            np.mean(a, axis=1, where=keep),
            np.sum(a, axis=0, where=keep[0]),
            np.max(a, axis=0, where=keep, initial=-1),
            np.all(a > 0, axis=1, where=keep),
        )
    return found


def test_where():
    assert_compiled(
        with_masks, lambda: (data(4, 300), np.where(data(300, 4).T > 150, 0, 1.5).copy())
    )


def changing_size(a, v, n):
    rows = np.empty((0, 3))
    for i in range(n):
        rows = np.vstack([rows, a[i : i + 3, i : i + 2].reshape(-1)[::2]])
        v = np.delete(np.append(v[v > -50].astype(float), i), -3)
        v = np.hstack((a[i : i + 4, 0].reshape(2, 2)[1], 0.5, v))
    return rows[rows[:, 0] > 0], v


def test_arrays_that_grow_and_shrink():
    assert_compiled(changing_size, lambda: (data(9, 8), data(12), 5))


def slopes(q):
    return [np.roll(q, -1, axis=k) - q for k in range(2)]


def lists_of_planes(q, n):
    for _ in range(n):
        across, down = slopes(q)
        planes = [across, down * 2]
        for plane in planes:
            plane *= 0.1
        q = q + np.stack(planes)[0] + planes[-1] + across * len(planes)
    return q


def test_a_short_list_of_arrays():
    assert_compiled(lists_of_planes, lambda: (data(6, 7), 3))


def assert_no_flag_is_raised(fn, *arguments):
    decorated = autopar(parallel="always")(fn)
    decorated(*arguments)
    assert kernel_calls(decorated) + kernel_calls(decorated, at_heads=True)
    assert not any(site.fallback.checks_each for site in program_of(decorated).sites)


def under_masks(a, b):
    for _ in range(2):
        a[a > 0] = 1.0 / a[a > 0]
        b[b > 0] = b[b > 0] ** -1.5
        total = np.sum(np.log(a[a > 0]))
    return total


def test_what_a_mask_leaves_out_raises_no_flag():
    def make():
        return np.triu(data(20, 20)), np.tril(data(20, 20))

    assert_compiled(under_masks, make)
    assert_no_flag_is_raised(under_masks, *make())


def short_rows(a, b, scale):
    for _ in range(40):
        a[...] = np.tanh(a / b) / b * scale + 1


def test_short_rows_raise_no_flag():
    assert_no_flag_is_raised(short_rows, np.ones((60, 50, 15)), np.ones((60, 50, 15)), np.ones(15))


def smoothed(q, is_limited):
    for _ in range(2):
        slope = np.roll(q, 1) - q
        if is_limited:
            for _ in (0, 1, 2, 3):
                slope = np.minimum(slope, np.roll(slope, 1))
        q = q + slope
    return q


def test_an_option_is_compiled_in():
    decorated = autopar(parallel="always")(smoothed)
    for is_limited in (False, True, False):
        assert np.array_equal(decorated(data(9), is_limited), smoothed(data(9), is_limited))
    assert kernel_calls(decorated)
    assert len(loops(lower(smoothed, data(9), False))) < len(loops(lower(smoothed, data(9), True)))


def through_blas(a, cube, v):
    for _ in range(1):
        found = (
            np.tensordot(cube, a, axes=([2], [1])),
            np.cov(a, rowvar=False, ddof=0),
            np.corrcoef(a[0], a[1])[0, 1],
            np.convolve(a[0], [0.25, 0.5, 0.3], "same"),
            np.correlate(v, a[1], "full"),
        )
    return found


def test_functions_made_of_dot():
    assert_compiled(through_blas, lambda: (data(5, 40), data(2, 3, 40), data(17)))


def with_scipy(matrix, scores):
    for _ in range(1):
        found = (
            special.logsumexp(scores, axis=1),
            special.softmax(scores[0]),
            matrix @ scores[0],
            matrix.dot(scores.T),
            (matrix.shape, matrix.nnz, matrix.data[matrix.indptr[1]]),
        )
    return found


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array])
def test_scipy(form):
    assert_compiled(with_scipy, lambda: (form(np.maximum(data(9, 30), 0)), data(4, 30)))


def sessions(stamps, since):
    gaps, late = np.zeros(len(stamps), "m8[m]"), 0
    for i, stamp in enumerate(stamps):
        gaps[i] = abs(stamp - since)
        late += stamp > since + np.timedelta64(i, "D")
        since += np.timedelta64(1, "h")
    days = stamps.astype("M8[D]")
    known = days[~np.isnat(days)]
    return gaps, late, since, np.diff(days) / np.timedelta64(1, "W"), known.max(), stamps.min()


def test_dates_and_durations():
    stamps = np.array(["2020-01-31T05", "NaT", "1960-03-01T07", "2021-01-01T00"], "M8[h]")
    assert_compiled(sessions, lambda: (stamps.copy(), np.datetime64("2020-02-01T00")))


def finds_itself(stamps):
    count = 0
    for stamp in stamps:
        count += stamp in (stamp,)
    return count


def test_a_container_finds_nat_by_identity():
    assert_same(finds_itself, lambda: (np.array([1, "NaT"], "m8[s]"),), expect="same")


def flux(left, right):
    speed = np.maximum(np.abs(left), np.abs(right)) + np.sqrt(left * left + right * right + 1)
    return (left * left + right * right) / 4 - speed * (right - left) / 2


def conserved(q, out):
    for _ in range(2):
        out[1:-1] = q[1:-1] - 0.1 * (flux(q[1:-1], q[2:]) - flux(q[:-2], q[1:-1])) * q[2:] * q[:-2]


def test_a_long_stencil_hides_its_index_from_llvm():
    assert_compiled(conserved, lambda: (data(99), np.zeros(99)))
    plans = [loop.plan for loop in loops(planned(conserved, data(99), np.zeros(99)))]
    assert any(getattr(plan, "hides_index", False) for plan in plans)
