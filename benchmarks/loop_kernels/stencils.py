"""Each cell of a grid from its neighbours."""

import numpy as np
from numba import prange

from benchmarks.harness.kernel import Kernel
from benchmarks.harness.numba_peer import parallel, serial


def jacobi(grid, steps):
    rows, columns = grid.shape
    old, new = grid.copy(), grid.copy()
    for _ in range(steps):
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                new[i, j] = 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1])
        old, new = new, old
    return old


@parallel
def jacobi_sweep(old, new):
    for i in prange(1, len(old) - 1):
        above, here, below, out = old[i - 1], old[i], old[i + 1], new[i]
        for j in range(len(here) - 2):
            out[j + 1] = 0.25 * (above[j + 1] + below[j + 1] + here[j] + here[j + 2])


@serial
def jacobi_by_hand(grid, steps):
    old, new = grid.copy(), grid.copy()
    for _ in range(steps):
        jacobi_sweep(old, new)
        old, new = new, old
    return old


def blur(image, weights):
    """A 5 x 5 convolution, with indices clamped at the border."""
    height, width = image.shape
    out = np.empty((height, width))
    for y in range(height):
        for x in range(width):
            total = 0.0
            for dy in range(-2, 3):
                for dx in range(-2, 3):
                    row = min(max(y + dy, 0), height - 1)
                    column = min(max(x + dx, 0), width - 1)
                    total += weights[dy + 2, dx + 2] * image[row, column]
            out[y, x] = total
    return out


@serial
def add_five_taps(source, taps, out):
    width = len(source)
    a, b, c, d, e = taps[0], taps[1], taps[2], taps[3], taps[4]
    for x in range(width - 4):
        near = a * source[x] + b * source[x + 1] + c * source[x + 2]
        out[x + 2] += near + d * source[x + 3] + e * source[x + 4]
    for x in (0, 1, width - 2, width - 1):
        for k in range(5):
            out[x] += taps[k] * source[min(max(x + k - 2, 0), width - 1)]


@parallel
def blur_rows(image, weights, out):
    height = len(image)
    for y in prange(height):
        out[y] = 0.0
        for k in range(5):
            add_five_taps(image[min(max(y + k - 2, 0), height - 1)], weights[k], out[y])


def blur_by_hand(image, weights):
    out = np.empty(image.shape)
    blur_rows(image, weights, out)
    return out


def image_and_weights(side):
    rng = np.random.default_rng(6)
    weights = rng.random((5, 5))
    return rng.random((side, side)), weights / weights.sum()


def life(board, generations):
    """Conway's Game of Life on a torus."""
    rows, columns = board.shape
    old, new = board.copy(), board.copy()
    for _ in range(generations):
        for i in range(rows):
            up, down = (i - 1) % rows, (i + 1) % rows
            for j in range(columns):
                left, right = (j - 1) % columns, (j + 1) % columns
                alive = old[up, left] + old[up, j] + old[up, right] + old[i, left]
                alive += old[i, right] + old[down, left] + old[down, j] + old[down, right]
                if alive == 3 or (alive == 2 and old[i, j] == 1):
                    new[i, j] = 1
                else:
                    new[i, j] = 0
        old, new = new, old
    return old


@serial
def next_state(up, here, down, left, j, right):
    sides = up[left] + here[left] + down[left] + up[right] + here[right] + down[right]
    alive = np.uint8(sides + up[j] + down[j])
    return (alive == 3) | ((alive == 2) & (here[j] == 1))


@parallel
def life_generation(old, new):
    rows, columns = old.shape
    for i in prange(rows):
        up, here, down, out = old[(i - 1) % rows], old[i], old[(i + 1) % rows], new[i]
        for j in range(columns - 2):
            out[j + 1] = next_state(up, here, down, j, j + 1, j + 2)
        out[0] = next_state(up, here, down, columns - 1, 0, 1)
        out[-1] = next_state(up, here, down, columns - 2, columns - 1, 0)


@serial
def life_by_hand(board, generations):
    old, new = board.copy(), board.copy()
    for _ in range(generations):
        life_generation(old, new)
        old, new = new, old
    return old


def random_board(side):
    return np.random.default_rng(7).integers(0, 2, (side, side), dtype=np.uint8), 40


KERNELS = [
    Kernel(
        jacobi,
        jacobi_by_hand,
        lambda side: (np.random.default_rng(8).random((side, side)), 100),
        size=700,
        small_size=50,
        work=lambda side: (side - 2) ** 2,
    ),
    Kernel(blur, blur_by_hand, image_and_weights, 1500, 80, lambda n: n**2, compute_bound=True),
    Kernel(life, life_by_hand, random_board, 1000, 56, lambda n: n**2),
]
