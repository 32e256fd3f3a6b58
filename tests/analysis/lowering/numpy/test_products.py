"""`dot` and `@` have BLAS's bits for every shape and layout."""

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same


def data(*shape, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (numbers if np.dtype(dtype).kind == "c" else numbers.real * 3).astype(dtype)


def every_shape(a, v, s):
    return (
        (a @ v, v @ a.T, v @ v, a @ a.T, a.T @ a, a @ v[:, None], v[:, None] @ v[None, :]),
        (a.dot(v), np.dot(v, v[::-1]), np.dot(a[:, ::2], v[::2]), np.dot(a[::2], a.T[:, 1:])),
        (s @ v, a @ s.transpose(0, 2, 1), np.dot(s, v), np.vecdot(s, v), a[:, ::2] @ v[::2]),
        (np.inner(a, a), np.vdot(a, a), np.linalg.norm(a.T), np.linalg.norm(v[::2])),
        (a + a)[:, 0] @ a,
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.complex128])
def test_every_shape(dtype):
    def make():
        return data(21, 38, dtype=dtype), data(38, dtype=dtype), data(3, 5, 38, dtype=dtype)

    assert_native(every_shape, make)


def mixed(a, n, s):
    return (
        a @ n,
        n.T @ a.T,
        np.dot(n.T, a[0]),
        n.T @ a[0],
        n.T @ n,
        s @ n,
        s[:, None] @ (s * 2).T.T[:2, :1].transpose(0, 2, 1),
    )


def test_mixed_types_and_orders():
    def make():
        stack = np.asfortranarray(data(40, 40, 40))[:4]
        return np.asfortranarray(data(30, 40)), data(40, 20, dtype=np.int64), stack

    assert_native(mixed, make)


def cholesky(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def test_lengths_from_zero_up():
    assert_native(cholesky, lambda: (data(40, 40) / 50 + 9 * np.eye(40),))


def one_term(x, y):
    lone = [np.dot(x[k : k + 1], y[k : k + 1]) for k in range(len(x))]
    return (
        lone,
        np.dot(x[:, None], y[None, :]),
        np.dot(x[:, None], y[:1]),
        np.dot(x[:1, None], y[:1]),
    )


@pytest.mark.parametrize("odd", [2.0, np.inf, 1e-300])
def test_products_of_one_term(odd):
    def make():
        return np.array([-1.5, 0.0, odd, -0.0, 3.0]), np.array([0.0, -2.0, -odd, 1.0, 0.1])

    assert_same(one_term, make, expect="compiled" if odd == 2 else "same")


def turned(points, rotation):
    for i in range(len(points)):
        points[i] = rotation @ points[i]


def smoothed(points, weights):
    for i in range(2, len(points)):
        points[i] = weights @ points[i - 2 : i]


def test_a_loop_is_parallel_only_if_calls_read_their_own_rows():
    assert_native(turned, lambda: (data(500, 20), data(20, 20)), expect="parallel")
    report = assert_native(smoothed, lambda: (data(500, 20), data(2) / 9))
    assert not report["regions"][0]["loops"][0]["parallel"]


def traces(stack):
    return [(matrix @ matrix)[0, 0] for matrix in stack]


def test_a_loop_leaves_the_cores_to_large_products():
    for side, is_parallel in ((80, False), (20, True)):
        report = assert_native(traces, lambda side=side: (data(20, side, side),))
        assert report["regions"][0]["parallel"] == is_parallel


def stepped(u, w, steps):
    total = 0.0
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
        total += u @ w
    return total


def test_a_call_sees_the_grid_of_a_time_loop():
    assert_native(stepped, lambda: (data(300), data(300, seed=1), 7))


def doubled(a, b):
    return 2 * (a @ b)


@pytest.mark.parametrize(
    "make",
    [
        lambda: (data(3, 4), data(5, 3)),
        lambda: (data(3, 0), data(0, 3)),
        lambda: (data(3, 4) * 1e200, data(4, 3) * 1e200),
        lambda: (np.frombuffer(b"\0" + data(90).tobytes(), offset=1).reshape(3, 30), data(30, 3)),
    ],
    ids=["mismatched", "empty", "overflow", "unaligned"],
)
def test_odd_operands(make):
    assert_same(doubled, make, expect="same")
