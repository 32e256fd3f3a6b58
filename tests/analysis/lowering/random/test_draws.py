"""Compiled draws give the numbers, the types and the final state that the libraries give."""

import asyncio
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from autopar import autopar, explain
from autopar.analysis.host import numpy_rng_symbols, rng_self_check
from tests.support.agreement import assert_same

ENGINES = ["PCG64", "PCG64DXSM", "SFC64", "Philox", "MT19937"]
# Then RandomState's `binomial` and `multinomial` stay in CPython.
HAS_OWN_LEGACY_BINOMIAL = np.lib.NumpyVersion(np.__version__) >= "2.5.0.dev0"


def modern(engine="PCG64"):
    return np.random.Generator(getattr(np.random, engine)(7))


def assert_draws_alike(fn, make_args, **options):
    """Every loop of the function itself ran natively, and gave the same bits."""
    report = assert_same(fn, make_args, expect="compiled", rtol=0, **options)
    loops = [r for r in report["regions"] if r["loops"][0]["kind"] == "loop"]
    assert loops
    assert not [r["python_reason"] for r in loops if r["python_calls"]]


def common(rng, n):
    out = []
    for i in range(n):
        small, large = rng.integers(i + 1), rng.integers(-5, 2**40)
        out.append(
            (rng.random(), small, rng.normal(1, 2), large, rng.exponential(), rng.poisson(3))
        )
    return out


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine(engine):
    def make():
        rng = modern(engine)
        rng.integers(9)  # leaves half of an output behind
        return rng, 3001

    assert_draws_alike(common, make)


def shared_by_both(rng, n):
    out = []
    for i in range(n):
        x = 0.25 + i / 40
        scaled = rng.uniform(-x, 2), rng.lognormal(x, 0.5), rng.gamma(x, 2.0), rng.beta(x, 0.7)
        tailed = rng.chisquare(x), rng.standard_t(x), rng.standard_cauchy(), rng.pareto(x)
        placed = rng.laplace(1, x), rng.gumbel(), rng.logistic(scale=x), rng.triangular(0, x, 99)
        counts = rng.binomial(i, 0.3), rng.binomial(3 * i, 0.8), rng.binomial(5, 0), rng.poisson(x)
        plain = rng.standard_normal(), rng.standard_exponential(), rng.standard_gamma(x)
        waits = rng.geometric(1 / (1 + i % 9)), rng.negative_binomial(3, 0.4), rng.rayleigh(x)
        rest = rng.weibull(x), rng.random(), rng.f(x, 3), rng.power(x)
        out.append((scaled, tailed, placed, counts, plain, waits, rest))
    return out


def assert_binomials_alike(fn, make_args):
    is_legacy = isinstance(make_args()[0], np.random.RandomState)
    if is_legacy and HAS_OWN_LEGACY_BINOMIAL:
        assert_same(fn, make_args, expect="same", rtol=0)
    else:
        assert_draws_alike(fn, make_args)


@pytest.mark.parametrize("make", [modern, lambda: np.random.RandomState(7)])
def test_distributions_of_both_generators(make):
    assert_binomials_alike(shared_by_both, lambda: (make(), 600))


def only_modern(rng, n):
    out = []
    for i in range(n):
        counts = rng.hypergeometric(i, 30, 20)
        reals = rng.vonmises(0, 2), rng.wald(1, 2)
        single = rng.random(dtype=np.float32), rng.standard_normal(dtype="float32")
        out.append((counts, reals, single, rng.zipf(2), rng.logseries(0.5)))
        rng.noncentral_chisquare(2, 1.5)
    return out


def test_distributions_of_generator():
    assert_draws_alike(only_modern, lambda: (modern(), 200))


def bounded(integers, n):
    out, table = [], np.zeros((n, 4, 7), np.int64)
    for i in range(n):
        wide = integers(0, 2**64, dtype=np.uint64), integers(-(2**62), 2**63), integers(2**63 - 1)
        edges = integers(2**32), integers(2**32 + 1), integers(3 << 30), integers(4, 5)
        typed = integers(2, dtype=bool), integers(-9, 9, dtype=np.int8), integers(9, dtype=int)
        out.append((wide, edges, typed))
        table[i, 0] = integers(0, 2, 7, dtype=np.bool_)
        table[i, 1] = integers(3, 200, size=7, dtype=np.uint8)
        table[i, 2] = integers(-20000, 30000, 7, np.int16)
        table[i, 3] = integers(np.arange(7), 2**33 >> (i % 30))
    return out, table


@pytest.mark.parametrize(
    "make", [lambda: modern().integers, lambda: np.random.RandomState(7).randint]
)
def test_integers_of_every_width(make):
    def run(n):
        return (make(), n)

    plain, given = run(90), run(90)
    decorated = autopar(parallel="always", strict=True)(bounded)
    want, got = bounded(*plain), decorated(*given)
    assert repr(got[0]) == repr(want[0])
    assert (got[1] == want[1]).all()
    assert given[0].__self__.random() == plain[0].__self__.random()


def shaped(rng, centres, n):
    total, buffer = np.zeros((2, len(centres))), np.empty(len(centres))
    for i in range(n):
        total += rng.normal(centres, 0.5, (2, len(centres))) + rng.uniform(
            centres[:2, None], centres + 2
        )
        total *= rng.random(total.shape, np.float32)
        total[0, : i % 3] += rng.exponential(2, i % 3)
        total[1] += rng.poisson(centres) + rng.integers(1, 6, len(centres), endpoint=True)
        total[1] -= rng.standard_normal(out=buffer)
    return total, buffer


def test_sizes_and_arrays_of_parameters():
    assert_draws_alike(shaped, lambda: (modern(), np.arange(5.0), 30))


def picking(rng, items, rows, weights, n):
    out, table = [], np.zeros((n, 5, 4))
    for i in range(n):
        out.append(
            (rng.choice(9), rng.choice(items), rng.choice(4, p=weights), rng.choice([-1, 1]))
        )
        table[i, 0] = rng.choice(items, 4)
        table[i, 1] = rng.choice(i + 4, size=4, replace=False)
        table[i, 2] = rng.choice(items[:4], 4, p=weights)
        table[i, 3] = rng.permutation(4) + rng.permutation(items)[:4]
        rng.shuffle(items)
        rng.shuffle(rows)
        listed = [1, 2, 3, i]
        rng.shuffle(listed)
        table[i, 4] = listed
    return out, table


@pytest.mark.parametrize("make", [modern, lambda: np.random.RandomState(7)])
def test_choices_and_shuffles(make):
    def arguments():
        weights = np.array([0.1, 0.0, 0.6, 0.3])
        return make(), np.arange(7.0), np.arange(15).reshape(5, 3), weights, 40

    assert_draws_alike(picking, arguments)


def by_weight(rng, weights, size):
    out = np.zeros((3, 2, size), np.int64)
    for i in range(len(out)):
        out[i, 0] = rng.choice(len(weights), size, p=weights)
        out[i, 1] = rng.choice(len(weights), size, replace=False, p=weights)
    return out


def skewed(count):
    weights = np.arange(count) ** 9.0 * (np.arange(count) % 4 != 1)
    return np.roll(weights / weights.sum(), 1)


@pytest.mark.parametrize(("count", "size"), [(9, 6), (900, 600)])
@pytest.mark.parametrize("make", [modern, lambda: np.random.RandomState(7)])
def test_choices_by_weight(make, count, size):
    assert_draws_alike(by_weight, lambda: (make(), skewed(count), size))


@pytest.mark.parametrize("size", [0, 7, 10])
def test_too_few_or_too_many_distinct_choices(size):
    assert_same(by_weight, lambda: (modern(), skewed(9), size), expect="same")


def without_columns(rng, rows, n):
    for _ in range(n):
        rng.permutation(rows)
        rng.shuffle(rows)


@pytest.mark.parametrize("make", [modern, lambda: np.random.RandomState(7)])
def test_empty_rows_are_permuted_but_not_shuffled(make):
    assert_same(without_columns, lambda: (make(), np.zeros((4, 0)), 9), expect="same")


def vectors(rng, chances, n):
    counts, shares = np.zeros((n, 3, 4), np.int64), np.zeros((n, 3, 4))
    for i in range(n):
        counts[i, 0], counts[i, 1:] = (
            rng.multinomial(i, chances),
            rng.multinomial(9 * i, chances, 2),
        )
        shares[i, 0], shares[i, 1:] = rng.dirichlet(chances + 0.01), rng.dirichlet([1, 2, 3, 4], 2)
    return counts, shares


@pytest.mark.parametrize("make", [modern, lambda: np.random.RandomState(7)])
def test_distributions_of_vectors(make):
    assert_binomials_alike(vectors, lambda: (make(), np.array([0.1, 0.0, 0.9, 0.0]), 60))


def sampling(rng, rows, sizes):
    total = 0
    for size in sizes:
        chosen = rng.choice(12_000, size, replace=False)
        total += (chosen * np.arange(size)).sum() + rng.choice(rows)[1] + rng.choice(rows, 2)[1, 0]
    return total


def test_sampling_on_both_sides_of_floyds_method():
    sizes = np.array([0, 1, 240, 241, 12_000])
    assert_draws_alike(sampling, lambda: (modern(), np.arange(8).reshape(4, 2), sizes))


def global_legacy(n):
    out = np.zeros((n, 3))
    for i in range(n):
        out[i] = np.random.rand(3) + np.random.randn() + np.random.randint(1, 7, 3)
        out[i, 0] += np.random.normal(0, 2) + np.random.random() + np.random.randn(1, 3)[0, 1]
    return out, np.random.randn()


@pytest.mark.parametrize("n", [300, 301])
def test_global_functions_keep_the_spare_gaussian(n):
    assert_draws_alike(global_legacy, lambda: (n,))


def standard(rng, n):
    out = []
    for i in range(n):
        x = 0.25 + i / 40
        simple = rng.random(), rng.uniform(i, 2.5), rng.gauss(1, x), rng.normalvariate(0, 2)
        skewed = rng.expovariate(x), rng.lognormvariate(0, 1), rng.gammavariate(x, 2)
        tailed = rng.betavariate(x, 0.5), rng.paretovariate(x), rng.weibullvariate(2, x)
        whole = rng.randrange(i + 1), rng.randint(-3, 2**40), rng.randrange(50, -i, -3)
        others = rng.getrandbits(i % 64), rng.triangular(), rng.triangular(0, 20, x)
        out.append((simple, skewed, tailed, whole, others))
    return out


def test_the_random_module():
    assert_draws_alike(standard, lambda: (random.Random(3), 301))


def standard_picking(items, weights, n):
    out = []
    for i in range(n):
        deck = list(range(9))
        random.shuffle(deck)
        few, many = random.sample(range(i + 8), 3), random.sample(range(i + 8), k=7)
        even, uneven = random.choices(items, k=2), random.choices(items, weights, k=2)
        one = random.choice([-1, 0.5]), random.choice(items), random.choice(((0, 1), (1, 0)))
        out.append((deck[0], deck[8], few[0], few[2], many[0], many[6], even[1], uneven[1], one))
    return out


def test_picking_with_the_random_module():
    assert_draws_alike(standard_picking, lambda: ([3, 4, 5], [1, 0, 7], 120))


def seeded_each_time(seed, vast, n):
    out = np.zeros((n, 8))
    for i in range(n):
        sequence = np.random.SeedSequence(seed, spawn_key=(i, 2**35))
        out[i, 0] = np.random.default_rng(seed + i).normal()
        out[i, 1] = np.random.default_rng([vast, i, i << 40]).integers(99)
        out[i, 2] = np.random.Generator(np.random.Philox(sequence)).random(9)[8]
        out[i, 3] = np.random.Generator(np.random.SFC64(i)).random()
        out[i, 4] = np.random.default_rng(np.random.PCG64DXSM(sequence)).random()
        out[i, 5] = np.random.default_rng(np.random.MT19937(i)).random()
        out[i, 6] = np.random.RandomState(i).randn()
        out[i, 7] = random.Random((i - 3) << 31).random()
    return out


def test_a_generator_for_each_iteration():
    assert_same(seeded_each_time, lambda: (5, 3**70, 40), rtol=0, strict=True)


def reseeding(n):
    out = np.zeros(n)
    for i in range(n):
        np.random.seed(i)
        random.seed(i)
        out[i] = np.random.randn() + random.gauss(0, 1)
    return out


def test_reseeding_the_global_generators():
    assert_draws_alike(reseeding, lambda: (9,))


def from_two(first, second, n):
    out = np.zeros(n)
    for i in range(n):
        out[i] = first.normal() - 3 * second.normal()
    return out


def test_generators_that_share_a_stream_or_do_not():
    def pairs():
        one, bits, legacy = modern(), np.random.MT19937(1), np.random.RandomState(1)
        yield one, modern()
        yield one, one
        yield one, np.random.Generator(one.bit_generator)
        yield legacy, legacy
        yield np.random.RandomState(bits), np.random.RandomState(bits)
        yield np.random.RandomState(bits), np.random.Generator(bits)
        yield one, modern()

    decorated = autopar(parallel="always")(from_two)
    for plain, given in zip(pairs(), pairs(), strict=True):
        assert (decorated(*given, 11) == from_two(*plain, 11)).all()
        assert [g.normal() for g in given] == [g.normal() for g in plain]


def outgrowing(rng, n):
    product = 1
    for _ in range(n):
        product *= rng.randrange(2, 1000) + int(rng.gauss(0, 0.1))
    return product


def test_a_replay_draws_the_same_numbers_again():
    assert_same(outgrowing, lambda: (random.Random(1), 51), expect="same")


def handled(rng, table, n):
    total = 0.0
    try:
        for _ in range(n):
            total += table[rng.integers(len(table) + 1)]
    except IndexError:
        return total, rng.random()
    return total


def test_a_handler_sees_the_state_at_the_error():
    assert_same(handled, lambda: (modern(), np.arange(40.0), 1000), expect="same", rtol=0)


def unhandled(rng, table, n):
    for _ in range(n):
        table[rng.integers(len(table) + 1)] = 1


def test_an_error_does_not_rewind_the_generator():
    rng = modern()
    with pytest.raises(IndexError):
        autopar(parallel="always")(unhandled)(rng, np.zeros(40), 1000)
    assert rng.bit_generator.state != modern().bit_generator.state


def test_exact_leaves_the_state_at_the_error():
    assert_same(unhandled, lambda: (modern(), np.zeros(40), 1000), expect="same", exact=True)


def with_parameters(rng, scales, high, size, weights):
    total = 0.0
    for scale in scales:
        total += rng.normal(0, scale, size).sum() + rng.integers(3, high) + rng.choice(2, p=weights)
    return total


@pytest.mark.parametrize(
    ("scale", "high", "size", "weights"),
    [
        (-1.0, 9, 0, [0.5, 0.5]),
        (-0.0, 9, 1, [0.5, 0.5]),
        (1.0, 3, 1, [0.5, 0.5]),
        (1.0, 9, -1, [0.5, 0.5]),
        (1.0, 9, 1, [0.5, 0.6]),
        (1.0, 9, 1, [1.5, -0.5]),
        (1.0, 9, 1, [1.0]),
        (np.nan, 9, 1, [0.5, 0.5]),
    ],
)
def test_bad_parameters_raise_the_librarys_error(scale, high, size, weights):
    def make():
        return modern(), np.array([1.0, scale]), high, size, np.array(weights)

    assert_same(with_parameters, make, expect="same", rtol=0)


def dice(rng, n):
    total = 0
    for _ in range(n):
        total += rng.randint(1, 6) + int(rng.uniform(0, 9))
    return total


class Loaded(random.Random):
    def random(self):
        return 0.5


def test_replaced_methods_are_honoured():
    decorated = autopar(parallel="always")(dice)
    assert decorated(random.Random(1), 50) == dice(random.Random(1), 50)
    assert decorated(Loaded(1), 50) == dice(Loaded(1), 50)
    first, second = random.Random(1), random.Random(1)
    first.random = second.random = lambda: 0.5
    assert decorated(first, 50) == dice(second, 50)
    with mock.patch("random.randint", lambda low, high: 100):
        assert decorated(random, 50) >= 5000


def test_the_installed_libraries_draw_as_on_record():
    libraries = (np.random.Generator, np.random.RandomState, random.Random)
    names = [(kind, name) for kind in libraries for name in rng_self_check.ON_RECORD[kind.__name__]]
    if HAS_OWN_LEGACY_BINOMIAL:
        names.remove((np.random.RandomState, "multinomial"))
    assert [pair for pair in names if not rng_self_check.is_as_known(*pair)] == []
    for ziggurat in (numpy_rng_symbols.NORMAL, numpy_rng_symbols.EXPONENTIAL):
        assert sum(limit == 0 for _, limit in numpy_rng_symbols.layers_of(ziggurat)) == 1


def test_a_method_that_has_changed_stays_in_cpython(monkeypatch):
    def changed(rng, n):
        return [rng.normal() for _ in range(n)]

    monkeypatch.setitem(rng_self_check.ON_RECORD["Generator"], "normal", 0)
    monkeypatch.setattr(rng_self_check, "is_as_known", rng_self_check.is_as_known.__wrapped__)
    report = assert_same(changed, lambda: (modern(), 9), expect="same", rtol=0)
    assert "`normal` does not draw here" in report["regions"][0]["reason"]


def batch(rng, n):
    return [rng.random() for _ in range(n)]


@pytest.mark.parametrize("make", [modern, lambda: random.Random(1)])
def test_threads_that_share_a_generator_get_different_numbers(make):
    decorated, rng, barrier = autopar(parallel="always")(batch), make(), threading.Barrier(3)

    def work(_):
        barrier.wait()
        return decorated(rng, 100_000)

    with ThreadPoolExecutor(3) as pool:
        drawn = [number for numbers in pool.map(work, range(3)) for number in numbers]
    assert sorted(drawn) == sorted(batch(make(), 300_000))


async def walk(rng, n):
    position = 0
    for _ in range(n):
        position += rng.getrandbits(3)
    return position


async def awaiting(rng, n):
    return await walk(rng, n)


def test_tasks_take_their_turns_at_a_generator_in_order():
    async def together(fn, rng):
        return await asyncio.gather(fn(rng, 1_000_000), fn(rng, 9), fn(rng, 99))

    decorated = autopar(parallel="always")(awaiting)
    got = asyncio.run(together(decorated, random.Random(1)))
    assert got == asyncio.run(together(awaiting, random.Random(1)))
    assert any(region["target"] == "cpu" for region in explain(decorated).to_dict()["regions"])
