"""Loops that share a generator run on several threads, and get the serial loop's numbers."""

import math
import random
import types

import numpy as np
import pytest

from autopar import autopar, explain
from tests.support.agreement import assert_native, assert_same

RESEED, JUMP, STITCH = "reseeded draws", "jump-ahead draws", "stitched draws"
TAPE, COPY = "draws in turn", "draws skipped in turn"


def modern(engine="PCG64"):
    rng = np.random.Generator(getattr(np.random, engine)(7))
    rng.integers(9)  # leaves half of an output behind
    return rng


def way_of(report):
    """How the first loop of the source shared its generator."""
    loop = next(r for r in report["regions"] if r["loops"][0]["kind"] == "loop")["loops"][0]
    return loop["pattern"].rpartition(" + ")[2] if loop["parallel"] else None


def darts(rng, n, sides):
    inside = 0
    for _ in range(3, n):
        square = rng.uniform(-1, 1) ** 2
        for _ in range(sides):
            square += rng.random() * 0.08
        inside += square <= 1.0
    return inside


@pytest.mark.parametrize(
    ("make", "way"),
    [
        (modern, JUMP),
        (lambda: modern("PCG64DXSM"), JUMP),
        (lambda: modern("Philox"), TAPE),
        (lambda: np.random.RandomState(1), TAPE),
        (lambda: random.Random(1), TAPE),
    ],
)
def test_a_fixed_number_of_outputs_is_jumped_where_the_engine_can(make, way):
    # A report covers every call of the same code.
    fresh = types.FunctionType(darts.__code__.replace(), globals())
    assert way_of(assert_same(fresh, lambda: (make(), 501, 17), rtol=0, threads=3)) == way


@pytest.mark.parametrize(("n", "sides"), [(0, 17), (4, 17), (50, -17)])
def test_empty_ranges_skip_nothing(n, sides):
    assert_same(darts, lambda: (modern(), n, sides), expect="compiled", rtol=0)


def gaussian_nest(rng, n, rows, columns):
    out = np.zeros((n, 4))
    for i in range(2, n):
        out[i, 0] = rng.normal(3, 2)
        for _ in range(1, rows):
            out[i, 1] = 0.5 * out[i, 1] + rng.standard_normal()
            out[i, 2] = 0.5 * out[i, 2] + rng.standard_normal((columns, 2))[-1, 0]
            rng.normal()
        out[i, 3] = rng.lognormal()
    return out, rng.exponential(2.0, (n, 50))


@pytest.mark.parametrize("n", [9, 3000])
@pytest.mark.parametrize("engine", ["PCG64", "PCG64DXSM"])
def test_ziggurat_draws_are_resynchronised(engine, n):
    report = assert_same(gaussian_nest, lambda: (modern(engine), n, 19, 18), exact=True, threads=3)
    assert way_of(report) == STITCH


def from_each(rngs, seeds, order):
    out = np.zeros((len(rngs), 2))
    for i, rng in enumerate(rngs):
        out[i, 0] = rng.normal() + rngs[i].normal() + np.random.default_rng(seeds[i]).random()
    for i in order:
        out[i, 1] = 2 * out[i, 1] + rngs[i].normal()
    return out


@pytest.mark.parametrize("shares", [False, True])
def test_lists_of_generators_and_of_seeds(shares):
    def make():
        rngs = modern().spawn(20)
        return rngs + rngs[:shares], Seeds(np.random.SeedSequence(1).spawn(21)), np.arange(50) % 7

    def fn(rngs, seeds, order):
        return from_each(rngs, seeds.children, order)

    report = assert_same(fn, make, expect="same" if shares else "parallel", rtol=0, threads=3)
    assert shares or not any(region["python_calls"] for region in report["regions"])


class Seeds:
    """Seed sequences have no equality, so this keeps them from being compared."""

    __slots__ = ("children",)

    def __init__(self, children):
        self.children = children

    def __eq__(self, other):
        return repr(self.children) == repr(other.children)


def spawning(rng, parent, seed, n):
    out = np.zeros((n, 3))
    for turn in range(2):
        for i, child in enumerate(rng.spawn(n)):
            out[i, 0] += child.normal()
        children = parent.spawn(n + turn)
        for i in range(n):
            out[i, 1] += np.random.default_rng(children[-i]).random()
        for i, child in enumerate(np.random.SeedSequence([seed, turn]).spawn(n)):
            out[i, 2] += (
                np.random.default_rng(child).random() - np.random.default_rng(parent).random()
            )
    return out


@pytest.mark.parametrize("is_one", [False, True])
def test_spawning(is_one):
    def run(fn):
        rng = modern()
        parent = rng.bit_generator.seed_seq if is_one else np.random.SeedSequence(3**70)
        parent.spawn(2)
        return fn(rng, parent, 5, 30).tolist(), repr(parent), repr(rng.bit_generator.seed_seq)

    decorated = autopar(parallel="always", strict=True, threads=3)(spawning)
    assert run(decorated) == run(spawning)
    assert explain(decorated).to_dict()["regions"][-1]["parallel"]


def either(n):
    out = np.zeros(n)
    for i in range(n):
        rng = np.random.default_rng(i) if i % 2 else np.random.default_rng([i, 1])
        out[i] = rng.normal() + rng.integers(9)
    return out


def test_a_generator_that_depends_on_the_path():
    assert_same(either, lambda: (40,), rtol=0, threads=3)


def mutating(rng, other, population, rate):
    children, changes = population.copy(), []
    for i in range(len(population)):
        if rng.random() < 0.1:
            continue
        mate = population[rng.integers(len(population))]
        for gene in range(population.shape[1]):
            if other.random() < rate:
                children[i, gene] = rng.normal(mate[gene], abs(children[i, gene]))
            elif gene > 3 and rng.random() < 0.02:
                break
        if children[i, 0] > 1:
            changes.append(i)
    return children, changes


@pytest.mark.parametrize("exact", [False, True])
def test_draws_under_conditions_on_earlier_draws_are_taped(exact):
    def make():
        return modern(), random.Random(2), np.linspace(-2, 2, 3000).reshape(100, 30), 0.3

    assert way_of(assert_same(mutating, make, rtol=0, exact=exact, threads=3)) == TAPE


def paired(gaussian, rng, n):
    out = np.zeros((n, 2))
    for i in range(n):
        gaussian(0, 1)
        for _ in range(5):
            if rng.random() < 0.6:
                out[i, 0] = 0.5 * out[i, 0] + gaussian(i, 2.0)
        out[i, 1] = random.gauss(0, 1)
    return out


@pytest.mark.parametrize("library", ["legacy", "standard"])
def test_pairs_of_gaussians_straddle_chunks(library):
    def fn(rng, n):
        gaussian = rng.normal if library == "legacy" else rng.gauss
        gaussian(0, 1)  # leaves the second of a pair behind
        return paired(gaussian, rng, n)

    make = np.random.RandomState if library == "legacy" else random.Random
    for n in (9, 20_000, 20_001):
        assert_same(fn, lambda n=n: (make(n), n), rtol=0, threads=3)


def with_runs(rng, n, length):
    out = np.zeros((n, 3))
    for i in range(n):
        if rng.poisson(1):
            out[i, 0] = rng.random((2, length))[1].max()
        for _ in range(5, length):
            out[i, 1] = 0.5 * out[i, 1] + rng.uniform(1, 2)
        rng.random(length)
        out[i, 2] = rng.normal(0, rng.random(length)[-1])
    return out


@pytest.mark.parametrize(
    "make", [modern, lambda: modern("PCG64DXSM"), lambda: np.random.RandomState(np.random.PCG64(1))]
)
@pytest.mark.filterwarnings("ignore:get_state and legacy")
def test_runs_of_uniform_draws_are_jumped_over(make):
    def fn(rng, n, length):
        return with_runs(rng, n, length)

    for length in (31, 32, 37, 200):
        assert_same(fn, lambda length=length: (make(), 900, length), rtol=0, threads=3)


def steered(rng, n):
    out = np.zeros(n)
    for i in range(n):
        out[i] = rng.randn() + (rng.rand() if rng.randn() > 0 else 0)
    return out


def with_gammas(rng, n):
    return [rng.randn() + rng.gamma(2.0) for _ in range(n)]


@pytest.mark.parametrize("fn", [steered, with_gammas])
def test_gaussians_that_later_draws_need_are_made_in_turn(fn):
    assert_same(fn, lambda: (np.random.RandomState(1), 5001), rtol=0, threads=3)


def replicates(seeds):
    out = np.zeros(len(seeds))
    for i, seed in enumerate(seeds):
        np.random.seed(seed)
        random.seed(i)
        if seed % 5 == 0:
            continue
        while out[i] < 3:
            out[i] += np.random.randn() + random.gauss(1, 1) + np.random.poisson(40) / 99
    return out


def seeded_late(seeds):
    out = np.zeros(len(seeds))
    for i, seed in enumerate(seeds):
        out[i] = np.random.randn()
        np.random.seed(seed)
    return out


def seeded_at_times(seeds):
    out = np.zeros(len(seeds))
    for i, seed in enumerate(seeds):
        for _ in range(seed % 2):
            np.random.seed(seed)
        out[i] = np.random.randn()
    return out


@pytest.mark.parametrize(
    ("fn", "way"), [(replicates, RESEED), (seeded_late, TAPE), (seeded_at_times, COPY)]
)
def test_only_a_seed_ahead_of_every_draw_makes_a_generator_private(fn, way):
    assert way_of(assert_same(fn, lambda: (np.arange(200),), rtol=0, threads=3)) == way


@pytest.mark.parametrize("exact", [False, True])
def test_a_bad_seed_raises(exact):
    seeds = np.arange(200) - 999 * (np.arange(200) == 150)
    assert_same(replicates, lambda: (seeds,), expect="same", exact=exact, threads=3)


def claims(rng, rates):
    losses = np.zeros(len(rates))
    for year in range(len(rates)):
        for size in rng.integers(1, 4, rng.poisson(rates[year])):
            while rng.random() < 0.5:
                losses[year] += rng.exponential(2.0, size)[0]
    return losses


@pytest.mark.parametrize("threads", [1, 3])
def test_draws_of_unbounded_number_are_skipped(threads):
    report = assert_same(
        claims, lambda: (modern(), np.arange(99) % 7), expect="compiled", rtol=0, threads=threads
    )
    assert way_of(report) == (COPY if threads > 1 else None)


def tally(rng, n):
    counts = np.zeros(8, np.int64)
    for _ in range(n):
        counts[rng.binomial(7, 0.4)] += 1
    return counts


def test_a_histogram_of_draws():
    assert way_of(assert_same(tally, lambda: (modern(), 50_000), threads=3)) == COPY


def permuting(rng, data, n):
    out = np.zeros(n)
    for i in range(n):
        out[i] = rng.permutation(data)[0] - data[rng.choice(len(data), 3, replace=False)][2]
    return out


def test_shuffles_and_samples():
    report = assert_same(permuting, lambda: (modern(), np.arange(30.0), 200), rtol=0, threads=3)
    assert way_of(report) == TAPE


def breeding(rng, pool, offspring, other):
    while len(offspring) < len(pool):
        mother, father = pool[rng.integers(len(pool), size=2)]
        child = np.concatenate([mother[:3], father[3:]])
        child ^= rng.random(len(child)) < len(other) / 99
        offspring.append(child)
    return np.array(offspring)


@pytest.mark.parametrize("is_one", [False, True])
@pytest.mark.parametrize("elite", [0, 2])
def test_breeding_until_a_list_of_arrays_is_full(elite, is_one):
    def make():
        pool = modern().integers(0, 2, (40, 9), np.uint8)
        offspring = list(pool[:elite])
        return modern(), pool, offspring, offspring if is_one else [1, 2]

    assert_native(breeding, make)


def inbreeding(rng, offspring):
    while len(offspring) < 40:
        offspring.append(offspring[-1] + rng.random(3))


def test_breeding_from_the_list_that_grows():
    assert_same(inbreeding, lambda: (modern(), [np.zeros(3)]), expect="same", rtol=0)


def fed_back(rng, levels):
    for i in range(1, len(levels)):
        levels[i] = rng.poisson(levels[i - 1] % 9 + 1)
    return levels


def rewriting(rng, levels):
    for i in range(len(levels)):
        levels[i] += 3
        levels[i] = rng.poisson(levels[i])
    return levels


@pytest.mark.parametrize("fn", [fed_back, rewriting])
def test_draws_that_need_what_the_loop_writes_stay_serial(fn):
    report = assert_same(fn, lambda: (modern(), np.ones(300)), expect="compiled", rtol=0, threads=3)
    assert way_of(report) is None


def nested(seed, rounds, n):
    out = np.zeros((rounds + 1, n))
    for turn in range(rounds):
        rng = np.random.default_rng(seed + turn)
        before = np.sqrt(out[turn] ** 2 + np.arange(n))[::-1].copy()
        for i in range(n):
            out[turn + 1, i] = before[i] + rng.normal()
    return out


def test_a_generator_made_in_a_serial_loop_is_shared_by_the_loop_inside():
    # At this length, an array could reuse the generator's memory.
    report = assert_same(nested, lambda: (3, 4, 36), rtol=0, threads=3)
    assert any(STITCH in loop["pattern"] for r in report["regions"] for loop in r["loops"])


def indexing(rng, counts, places):
    out = np.zeros(len(places))
    for i in range(len(places)):
        out[i] = math.sqrt(places[i] + 5)
        for _ in range(counts[places[i]]):
            out[i] += rng.normal(0, counts[places[i]] - 1)
    return out


@pytest.mark.parametrize("place", [10**12, -9, 0])
@pytest.mark.parametrize("exact", [False, True])
def test_the_first_error_is_raised(place, exact):
    def make():
        places = np.ones(400, np.int64)
        places[[170, 390]] = place, -(10**12)
        return modern(), np.array([0, 2]), places

    assert_same(indexing, make, expect="same", rtol=0, exact=exact, threads=3)


def with_exponents(rng, exponents):
    out = np.zeros(len(exponents))
    for i in range(len(exponents)):
        out[i] = rng.zipf(exponents[i]).sum() + rng.dirichlet(exponents[i])[0]
    return out


@pytest.mark.parametrize("bad", [1.0, np.nan])
def test_no_routine_is_given_a_parameter_on_which_it_never_ends(bad):
    exponents = np.full((100, 20), 2.0)
    exponents[77, 3] = bad
    assert_same(with_exponents, lambda: (modern(), exponents), expect="same", threads=3)


def choosing(rng, items, scales):
    out = np.zeros(len(scales))
    for i in range(len(scales)):
        out[i] = rng.normal(0, scales[i]) + rng.choice(items)
    return out


def test_nothing_is_indexed_by_a_draw_that_was_not_made():
    scales = np.ones(20_000)
    scales[12_345] = -1
    assert_same(choosing, lambda: (modern(), np.arange(9.0), scales), expect="same", threads=3)


def overflowing(rng, out, limit):
    for i in range(len(out)):
        if rng.integers(3) == 0:
            out[i] = (limit + i) * 2 % 7 + rng.integers(i + 1)


def test_a_replay_finds_no_trace_of_later_chunks():
    assert_same(overflowing, lambda: (modern(), np.zeros(900), 2**62 - 400), expect="same")


def pricing(rng, paths, steps):
    total, best = 0.0, 0.0
    for _ in range(paths):
        price = 1.0
        for _ in range(steps):
            price *= math.exp(rng.normal(0.0, 0.01))
        total += price
        best = max(best, price)
    return total, best


def filling(rng, n):
    return (rng.random(n) * rng.standard_normal((3, n))).sum()


def restarting(rng, n):
    total = 0.0
    for i in range(n):
        rng.seed(i)
        total += rng.randn()
    return total


def evolving(rng, size, genes):
    population, total = rng.random((size, genes)), 0.0
    for i in range(size):
        mutant = population[i] + rng.standard_normal(genes)
        child = np.where(rng.random(genes) < 0.9, mutant, population[rng.integers(size)])
        total += (child * child).sum()
    return total


def legacy():
    return np.random.RandomState(7)


@pytest.mark.parametrize(
    ("fn", "make", "arguments"),
    [
        (darts, modern, (5000, 17)),
        (pricing, modern, (1500, 41)),
        (pricing, legacy, (701, 41)),
        (filling, modern, (50_000,)),
        (evolving, modern, (1000, 41)),
        (tally, modern, (10_000,)),
        (restarting, legacy, (200,)),
    ],
)
def test_the_bits_do_not_depend_on_the_threads_or_on_timing(fn, make, arguments):
    results, exact = set(), fn not in (pricing, restarting)  # which sum floats
    for threads, repeats in ((1, 1), (2, 50), (7, 5), (32, 5)):
        decorated = autopar(threads=threads, parallel="always", exact=exact)(fn)
        for _ in range(repeats):
            rng = make()
            results.add((np.asarray(decorated(rng, *arguments)).tobytes(), rng.bytes(16)))
    plain = make()
    want = np.ravel(fn(plain, *arguments))
    ((got, following),) = results
    assert np.frombuffer(got, want.dtype) == pytest.approx(want, rel=1e-9)
    assert following == plain.bytes(16)
    assert any(region["parallel"] for region in explain(decorated).to_dict()["regions"])


def long_paths(rng, paths, steps):
    out = np.zeros(paths)
    for p in range(paths):
        for _ in range(steps):
            out[p] = 0.5 * out[p] + rng.standard_normal()
    return out


def test_an_iteration_with_too_many_draws_gets_no_tape():
    decorated, steps = autopar(parallel="always", exact=True, threads=2)(long_paths), 2**20 + 1
    rng, plain = modern(), modern()
    last = decorated(rng, 2, steps)[1]
    drawn = plain.standard_normal((2, steps))[1, -90:]
    assert last == pytest.approx(drawn @ 0.5 ** np.arange(90)[::-1])
    assert rng.bit_generator.state == plain.bit_generator.state
    assert way_of(explain(decorated).to_dict()) is None


def branching(rng, depth):
    if depth == 0:
        return rng.random()
    return branching(rng, depth - 1) - 2 * branching(rng, depth - 1)


def test_recursive_calls_draw_in_order():
    assert_same(branching, lambda: (modern(), 9), expect="same", rtol=0, threads=3)


def first_high_draws(rng, n, width):
    total = 0.0
    for i in range(n):
        for w in range(width):
            x = rng.normal(i % 3, 4, (2, w + 1))[1, w]
            if x > 5:
                break
        total += x
    return total


def test_a_search_stays_serial_around_a_loop_that_shares_its_generator():
    assert_native(first_high_draws, lambda: (modern("MT19937"), 40, 9))
