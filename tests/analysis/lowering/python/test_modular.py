"""Products that pass 64 bits on their way to a remainder."""

import itertools
import random

import numpy as np
import pytest

from tests.support.agreement import assert_native, assert_same
from tests.support.lowering import lower, operations

PRIME = 2**61 - 1
EDGES = (0, 1, 2, 3, 2**31, 2**32 + 1, PRIME, 2**62, 2**62 + 1, 2**63 - 2, 2**63 - 1)


def triples():
    draw, edges = random.Random(1), sorted({*EDGES, *(-edge for edge in EDGES)})
    numbers = [*edges, -(2**63)]
    found = [each for each in itertools.product(numbers, numbers, edges) if each[2]]
    for _ in range(20_000):
        x, y, m = (draw.getrandbits(draw.randint(30, 63)) for _ in range(3))
        found.append((x * draw.choice((1, -1)), y, m or 1))
    return found


def forms(rows, fixed):
    out = []
    for x, y, m in rows:
        product = x
        product *= y
        product %= m
        total = y
        total += x * x * 3
        total = total % fixed
        out.append(
            (
                x * y % m,
                (x * x - y * y + 7) % m,
                (5 - x**3) % PRIME,
                (x * 6364136223846793005 + y) % 2**32,
                (x * y + 1) & (2**63 - 1),
                x * y * x % 1_000_000_007,
                product,
                total,
                pow(x, 77, abs(m)),
            )
        )
    return out


def test_every_form_agrees_at_the_edges():
    assert_native(forms, lambda: (triples(), 2**63 - 25))


def chains(seeds, modulus):
    out = []
    for state in seeds:
        for _ in range(50):
            state = (state * state - 3) % modulus
        out.append(state)
    return out


def test_chains_run_in_parallel():
    assert_native(chains, lambda: (list(range(4, 40)), PRIME), expect="parallel")


@pytest.mark.parametrize("modulus", [0, -(2**63), 2**64 + 13, 2.5, np.int64(1000)], ids=repr)
def test_other_moduli(modulus):
    assert_same(chains, lambda: ([2**40, 5], modulus), expect="same")


def test_a_small_modulus_needs_no_wide_product():
    def hashed(n):
        h = 0
        for i in range(n):
            h = (h * 31 + i * n) % 1_000_000_007
        return h

    assert "mul_mod" not in operations(lower(hashed, 100))
