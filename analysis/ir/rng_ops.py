"""RNG operations: what an `ir.RngOp` can do, and the record that holds a generator's state."""

from __future__ import annotations

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.types import ScalarType

# A record is an array of 64-bit words. These are positions in it.
HAS_HALF, HALF = 0, 1  # the unused 32 bits of a 64-bit output
HAS_GAUSSIAN, GAUSSIAN = 2, 3  # the second of a pair
NARROW_LEFT, NARROW_BITS = 4, 5  # what one call for small integers has not yet used of 32 bits
HAS_PENDING, PENDING = 6, 7  # an output that has been put back for NumPy's C function to take
BINOMIAL = 8  # room for NumPy's `binomial_t`, which only spares it some arithmetic
TEMPERED_END = 30  # the twister's outputs before this position are ready: all of them, or none
PROGRESS = 31  # during a resync: how many of them the state is past
CORE = 32  # the engine's own state

TWISTER_LENGTH = 624
TEMPERED = CORE + 1 + TWISTER_LENGTH // 2  # where the twister's outputs are, after its state
RESYNCED = ("normal", "exponential")
# A tape for a resync has room for this many more draws, and for twice as many states.
MOST_SLACK = 2048
RESYNC_WORDS = 5 * MOST_SLACK
# Gaussians that come in pairs, from two numbers that are cheap to draw and costly to transform.
PAIRED = ("polar", "gauss")
ENTRY_WORDS = 4  # in a list of draws that are deferred, whose head is as long
SHORTEST_JUMP_AHEAD = 32  # fewer outputs are made sooner than they are skipped
# These leave nothing of a generator's earlier state.
RESEEDING = ("seed_word", "seed_words")
# These too take or drop the second gaussian of a pair.
USE_THE_SPARE = (*RESEEDING, "legacy_gamma", "legacy_beta")


@dataclass(frozen=True)
class RngEngine:
    """A bit generator, under NumPy's name for it."""

    name: str
    core_words: int
    can_jump: bool = False
    extra_cost: float = 0  # of a draw, over one from PCG64

    @property
    def words(self) -> int:
        return CORE + self.core_words


PCG64 = RngEngine("PCG64", 4, can_jump=True)  # state and increment, each with its low word first
PCG64DXSM = RngEngine("PCG64DXSM", 4, can_jump=True)
SFC64 = RngEngine("SFC64", 4)
PHILOX = RngEngine("Philox", 11, extra_cost=10)  # counter, key, four outputs, and how many are used
MT19937 = RngEngine("MT19937", 1 + TWISTER_LENGTH, extra_cost=4)  # the position, then 32-bit words
ENGINES = {engine.name: engine for engine in (PCG64, PCG64DXSM, SFC64, PHILOX, MT19937)}


@dataclass(frozen=True)
class RngAction:
    kind: ScalarType  # of the result
    cost: float  # in simple instructions
    is_one_step: bool = False  # it always takes exactly one 64-bit output
    takes_counts: bool = False  # it is NumPy's C function, and needs a `binomial_t`


# NumPy exports these for C callers, each with the prefix `random_`.
NUMPY_DISTRIBUTIONS = {
    **dict.fromkeys(
        (
            *("standard_gamma", "beta", "chisquare", "f", "standard_t"),
            *("laplace", "gumbel", "logistic", "pareto", "power", "rayleigh"),
            *("triangular", "vonmises", "wald", "noncentral_chisquare"),
        ),
        RngAction(ScalarType.F64, 70),
    ),
    **dict.fromkeys(("standard_normal_f", "standard_exponential_f"), RngAction(ScalarType.F32, 30)),
    **dict.fromkeys(
        ("poisson", "geometric", "negative_binomial", "zipf", "logseries", "hypergeometric"),
        RngAction(ScalarType.I64, 120),
    ),
    "binomial": RngAction(ScalarType.I64, 120, takes_counts=True),
}

ACTIONS = {
    **NUMPY_DISTRIBUTIONS,
    "unit": RngAction(ScalarType.F64, 6, is_one_step=True),
    "unit_f": RngAction(ScalarType.F32, 6),
    "normal": RngAction(ScalarType.F64, 10),
    "exponential": RngAction(ScalarType.F64, 10),
    # An integer from zero up to and including the operand, which is taken as unsigned.
    **dict.fromkeys(("lemire_8", "lemire_16", "lemire", "bit"), RngAction(ScalarType.I64, 8)),
    **dict.fromkeys(("masked_8", "masked_16", "masked"), RngAction(ScalarType.I64, 20)),
    "drop_narrow": RngAction(ScalarType.I64, 1),
    # RandomState's.
    "polar": RngAction(ScalarType.F64, 60),
    "legacy_gamma": RngAction(ScalarType.F64, 120),
    "legacy_beta": RngAction(ScalarType.F64, 240),
    "legacy_binomial": RngAction(ScalarType.I64, 150),
    "legacy_geometric": RngAction(ScalarType.I64, 60),
    "legacy_rayleigh": RngAction(ScalarType.F64, 50),
    # The `random` module's.
    "gauss": RngAction(ScalarType.F64, 80),
    "normalvariate": RngAction(ScalarType.F64, 80),
    "gammavariate": RngAction(ScalarType.F64, 150),
    "bits": RngAction(ScalarType.I64, 8),
    "below": RngAction(ScalarType.I64, 20),
    # Seeding. The first takes how many operands are entropy, then those, then a spawn key.
    "seed_sequence": RngAction(ScalarType.I64, 150),
    "seed_pool": RngAction(ScalarType.I64, 60),
    "seed_word": RngAction(ScalarType.I64, 5000),
    "seed_words": RngAction(ScalarType.I64, 15000),
    # For parallel loops: to become a copy of the record at an address, and to skip some outputs.
    "copy": RngAction(ScalarType.I64, 40),
    "advance": RngAction(ScalarType.I64, 300),
    # These two take a tape, how many draws come before its own, and how many those are.
    **{
        f"{step}_{name}": RngAction(ScalarType.I64, 300)
        for step in ("sketch", "resync")
        for name in RESYNCED
    },
    "start_resync": RngAction(ScalarType.I64, 1),
    # These take a list. To defer also takes where the numbers are wanted, and how many for a run.
    "defer_unit": RngAction(ScalarType.I64, 150),
    "finish_unit": RngAction(ScalarType.I64, 1),
    **{f"defer_{name}": RngAction(ScalarType.I64, 22) for name in PAIRED},
    **{
        f"{step}_{name}": RngAction(ScalarType.I64, 1)
        for step in ("settle", "finish")
        for name in PAIRED
    },
    "start_deferring": RngAction(ScalarType.I64, 1),
}
