"""By default, NumPy's float sums and extremes are compiled, and keep their very bits."""

import numpy as np
import pytest

from tests.support.agreement import assert_same


def data(*shape, dtype=np.float64):
    rng = np.random.default_rng(1)
    return (rng.normal(size=shape) * 10.0 ** rng.integers(-4, 5, shape)).astype(dtype)


def prefixes(x, lengths):
    return [(x[:n].sum(), (x[:n] * 3).mean(), x[:n][::-1].std()) for n in lengths]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_runs_of_every_length(dtype):
    lengths = np.array([*range(1, 300), 897, 1793, 2047, 8193, 100_003])
    report = assert_same(prefixes, lambda: (data(100_003, dtype=dtype), lengths))
    assert not any(region["python_calls"] for region in report["regions"])


def along_axes(x):
    return x.sum(axis=0), (x * x).sum(axis=-1, keepdims=True), x.var(axis=1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: data(40, 6),
        lambda: data(150, 100).T,
        lambda: data(20, 600)[::-1, ::2],
        lambda: data(9, 20, 30),
    ],
)
def test_along_axes(make):
    assert_same(along_axes, lambda: (make(),))


def whole(x):
    return (x + 1).sum(), x[x > 0].sum(), x.sum(), np.flip(x * 2, 0).sum()


def unaligned():
    return np.frombuffer(b"\0" + data(9000).tobytes(), offset=1).reshape(2, 4500)


@pytest.mark.parametrize("fn", [along_axes, whole])
@pytest.mark.parametrize(
    "make",
    [
        lambda: data(300, 1),
        lambda: data(300, 9)[:, 2:5],
        lambda: np.broadcast_to(data(300), (20, 300)),
        lambda: np.lib.stride_tricks.sliding_window_view(data(300), 40),
        lambda: -np.zeros((3, 9)),
        unaligned,
    ],
)
def test_unusual_layouts(fn, make):
    assert_same(fn, lambda: (make(),), expect="same")


def extremes(x):
    return np.signbit((x * 1.0).min()), np.signbit((x * 1.0).max(axis=0))


@pytest.mark.parametrize(("zero", "expect"), [(0.0, "compiled"), (-0.0, "same")])
def test_extremes_choose_numpys_zero(zero, expect):
    assert_same(extremes, lambda: (np.array([[zero, 0.0], [0.0, zero]] * 9),), expect=expect)


def builtin_sums(rows, start):
    return [(sum(row), sum(x * x for x in row), sum(row, start)) for row in rows]


@pytest.mark.parametrize("start", [0.25, 3])
def test_the_builtin_sum_is_compensated_where_this_python_does_that(start):
    rows = [*data(40, 30).tolist(), [1e100, 1.0, -1e100], [np.inf, 1.0], [-0.0], [1e308] * 3, []]
    expect = "compiled" if type(start) is float else "same"
    assert_same(builtin_sums, lambda: ([*map(list, rows)], start), expect=expect)


def over_several_axes(grid, blocks):
    for k in range(2, 3):
        found = grid[1:-1, 1:-1].sum(), grid[k : k + 4, :k].mean(), blocks[::2, 1:].sum()
        found += blocks.sum(axis=(1, 3)), blocks.sum(axis=(0, 1), keepdims=True)
    return found


def test_over_several_axes():
    report = assert_same(over_several_axes, lambda: (data(150, 200), data(4, 3, 5, 20)))
    assert not any(region["python_calls"] for region in report["regions"])


def repeated(x, scale):
    found = []
    for k in range(2):
        scaled = x * scale
        found.append(scaled.sum(axis=1)[k] + x[k, ::-1].sum() + x[k][x[k] > 9e9].sum())
    return found


@pytest.mark.parametrize(("scale", "expect"), [(2.0, "compiled"), (1.5e308, "same")])
def test_sums_that_numpys_own_loop_makes(scale, expect):
    assert_same(repeated, lambda: (np.abs(np.sin(data(5, 333))), scale), expect=expect)
