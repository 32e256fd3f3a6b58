"""The search, on made-up costs and a made-up clock."""

import math
import random

import pytest

from autopar.tuning.measures import DEFAULT, LoopProfile, Measure, genome_of, structure_of
from autopar.tuning.mutation import Mutator
from autopar.tuning.result import Repair
from autopar.tuning.search import Search

COMPILE_SECONDS, RUN_SECONDS = 0.7, 0.01
HOT, COLD = 1, 2
OFFERS = {
    **{(span, "unroll"): [1, 2, 8] for span in (HOT, COLD)},
    **{(span, "vectors"): [0, 1, 2, 4] for span in (HOT, COLD)},
    **{(span, gene): [True] for span in (HOT, COLD) for gene in ("swap", "sink")},
    **{(span, gene): [] for span in (HOT, COLD) for gene in ("grain", "threads")},
    (HOT, "tile"): [],
}
LOOPS = {HOT: LoopProfile(0.97, "map", frozenset({"arithmetic"})), COLD: LoopProfile(0.03)}


def valley(genes):
    """Best at unroll=2 and tile=96."""
    distance = abs(math.log2(genes.get((HOT, "tile"), 8) / 96))
    return (0.7 if genes.get((HOT, "unroll")) == 2 else 1) * (1 + 0.1 * distance)


class World:
    """A bench, a clock and a listener."""

    def __init__(self, cost=valley, *, noise=0.0, offers=OFFERS, fate=lambda genes: None):
        self.cost, self.noise, self.offers, self.fate = cost, noise, offers, fate
        self.now, self.rng = 0.0, random.Random(0)
        self.compiled, self.history, self.crowns = set(), [], []

    def search(self, budget=30.0, seed=0, seeds=()):
        search = Search(self, Mutator(random.Random(seed), 2), self, lambda: self.now, budget)
        self.latest = search
        search.run(lambda _: seeds)
        return search

    def time_of(self, genome):
        self.now += RUN_SECONDS
        return RUN_SECONDS * self.cost(dict(genome)) * self.rng.lognormvariate(0, self.noise)

    def trial(self, genome, beside, limit):
        if fate := self.fate(dict(genome)):
            self.now += limit if fate.outcome == "timed out" else COMPILE_SECONDS
            return fate
        is_new = structure_of(genome) not in self.compiled
        self.compiled.add(structure_of(genome))
        self.now += COMPILE_SECONDS * is_new
        own, other = (min(self.time_of(g) for _ in range(4)) for g in (genome, beside))
        relative = own / other if genome != beside else 1.0
        return Measure(genome, "timed", relative, own, COMPILE_SECONDS * is_new, self.offers, LOOPS)

    def duel(self, genomes, seconds, limit):
        rounds = max(int(seconds / RUN_SECONDS / len(genomes)), 3)
        return [[self.time_of(genome) for _ in range(rounds)] for genome in genomes]

    def tried(self, generation, origin, measure, speedup):
        self.history.append((origin, measure))

    def winner_changed(self, winner):
        self.crowns.append(winner)


@pytest.mark.parametrize("seed", range(5))
def test_it_finds_the_best_and_keeps_no_gene_that_does_nothing(seed):
    winner = World().search(seed=seed).winner
    assert dict(winner.measure.genome) == {(HOT, "unroll"): 2, (HOT, "tile"): 96}
    assert winner.speedup == pytest.approx(valley({}) / 0.7)


@pytest.mark.parametrize("seed", range(5))
def test_noise_does_not_keep_it_from_the_best(seed):
    winner = World(noise=0.04).search(seed=seed).winner
    assert valley(dict(winner.measure.genome)) <= 0.7 * 1.11


@pytest.mark.parametrize("seed", range(5))
def test_noise_alone_wins_nothing(seed):
    search = World(lambda _: 1.0, noise=0.04).search(seed=seed)
    assert search.winner is None


@pytest.mark.parametrize("budget", [1, 3, 10, 20])
def test_the_budget_is_kept(budget):
    world = World()
    world.search(budget)
    assert world.now <= budget


def test_it_begins_with_the_default_the_similar_and_the_serial():
    world, similar = World(), genome_of({(HOT, "unroll"): 8})
    world.search(seeds=[similar])
    serial = genome_of({(HOT, "threads"): 1, (COLD, "threads"): 1})
    begun = [(origin, measure.genome) for origin, measure in world.history[:3]]
    assert begun == [("default", DEFAULT), ("similar", similar), ("serial", serial)]
    assert {"mutation", "crossover"} == {origin for origin, _ in world.history[3:]}


def test_most_trials_compile_nothing_and_most_compiles_are_for_the_hot_loop():
    world = World()
    world.search(10)
    assert len(world.history) > 3 * len(world.compiled)
    spans = [span for structure in world.compiled for (span, _), _ in structure]
    assert spans.count(HOT) > 4 * spans.count(COLD)


def test_a_sign_draws_the_mutations_to_its_remedies():
    def swaps(signs):
        loops = {HOT: LoopProfile(1.0, "", frozenset(signs))}
        parent, breeder = (
            Measure(DEFAULT, "timed", offers=OFFERS, loops=loops),
            Mutator(random.Random(0), 2),
        )
        children = (dict(breeder.child([parent], may_compile=True)[1]) for _ in range(300))
        return sum((HOT, "swap") in genes for genes in children)

    assert swaps({"strided"}) > 2 * swaps({"arithmetic"})


@pytest.mark.parametrize("outcome", ["wrong", "crashed", "timed out"])
def test_a_schedule_that_fails_never_wins_and_loses_nothing(outcome):
    def fate(genes):
        return Measure(genome_of(genes), outcome) if genes.get((HOT, "unroll")) == 2 else None

    world = World(fate=fate)
    assert dict(world.search(60).winner.measure.genome) == {(HOT, "tile"): 96}
    assert world.now <= 60


def test_a_mended_schedule_rejoins_the_population():
    mended = genome_of({(HOT, "scatter"): "colors"})
    offers = {(HOT, "unproved"): [True], (HOT, "tile"): []}
    repair = Repair("a.py", 3, "a", (1,), (0, 5), (4, 4), "colors")

    def fate(genes):
        if (HOT, "unproved") in genes:
            return Measure(mended, "timed", 0.5, 0.01, 0, offers, LOOPS, repairs=(repair,))

    def cost(genes):
        return valley(genes) * (0.5 if (HOT, "scatter") in genes else 1)

    winner = World(cost, offers=offers, fate=fate).search().winner
    assert dict(winner.measure.genome) == {(HOT, "scatter"): "colors", (HOT, "tile"): 96}


def test_a_winner_is_handed_on_long_before_the_end():
    def fate(_):
        if len(world.history) == 30:
            raise KeyboardInterrupt

    world = World(fate=fate)
    with pytest.raises(KeyboardInterrupt):
        world.search(300)
    assert world.crowns[-1].speedup > 1.1


def test_a_winner_that_loses_the_last_duel_is_withdrawn():
    world = World()
    search = world.search()
    world.cost = lambda _: 1.0
    search.conclude(2)
    assert world.crowns[-1] is search.winner is None
