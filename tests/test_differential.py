"""Random programs must give CPython's answer.

`AUTOPAR_FUZZ=5000 pytest tests/test_differential.py -s -o faulthandler_timeout=0` tries that many
new ones, and a quarter as many with `exact=True` and on grids. If the process crashes, the program
is the newest file in the folder whose name was printed. `-k` picks a family, and `-n` runs several.
"""

import math
import os
import random
from collections import Counter

import pytest
from generated.comparison import GRID_SIZES, SIZES, compare_every_bit, compare_with_cpython
from generated.containers import write_container_program
from generated.draws import write_drawing_program
from generated.grids import write_grid_program
from generated.idioms import write_idiomatic_program
from generated.programs import write_program
from generated.recursions import write_recursive_program
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

LONG_RUN = int(os.environ.get("AUTOPAR_FUZZ", "0"))
QUICK_SIZES = (SIZES[0], SIZES[1], SIZES[4], SIZES[-2])
# The writer of each kind of program, its share of the examples, and the sizes to try.
FAMILIES = {
    "loops": (write_program, 0.4, SIZES),
    "idioms": (write_idiomatic_program, 0.2, SIZES[:-1]),
    "containers": (write_container_program, 0.25, SIZES[:-2]),
    "draws": (write_drawing_program, 0.2, SIZES[:-1]),
    "recursions": (write_recursive_program, 0.15, SIZES[:-1]),
}
# Quick ones, which between them have every pattern.
GRID_SEEDS = (4, 6, 7, 8, 14, 19, 29, 41, 46, 55)


def test_most_seeded_programs_compile_and_use_threads_and_all_agree(tmp_path):
    counts = Counter()
    for seed in range(1000, 1016):
        program = write_program(random.Random(seed))
        counts += compare_with_cpython(program, tmp_path, exact=seed % 4 == 1, sizes=QUICK_SIZES)
    assert counts["compiled"] >= 0.9 * counts["run"]
    assert counts["parallel"] > 0.5 * counts["run"]


# An exact program that warns is replayed and compiled in pieces, which can take many seconds.
@pytest.mark.parametrize("exact", [False, True] if LONG_RUN else [False])
@pytest.mark.parametrize("family", FAMILIES)
def test_programs_from_hypothesis_agree(tmp_path, family, exact):
    write, share, sizes = FAMILIES[family]
    examples = math.ceil((LONG_RUN or 12) * share / (4 if exact else 1))
    print(f"\nPrograms are written to {tmp_path}")
    counts = Counter()

    @settings(
        max_examples=examples,
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False).map(write))
    def agrees(program):
        tried = sizes if LONG_RUN else sizes[:2] + sizes[4:7:2]
        counts.update(compare_with_cpython(program, tmp_path, exact=exact, sizes=tried))

    agrees()
    print(dict(counts))


def test_seeded_grid_programs_reach_every_reordering_and_agree(tmp_path):
    counts = Counter()
    for seed in GRID_SEEDS:
        program = write_grid_program(random.Random(seed))
        counts += compare_every_bit(program, tmp_path, is_eager=seed % 4 != 0, sizes=GRID_SIZES[:4])
    assert {"time tiles", "wavefront", "tiles", "tasks"} <= counts.keys()


@pytest.mark.skipif(not LONG_RUN, reason="only in the long mode")
def test_new_grid_programs_agree(tmp_path):
    print(f"\nPrograms are written to {tmp_path}")
    counts = Counter()
    for number in range(max(LONG_RUN // 4, 1)):
        program = write_grid_program(random.Random())
        counts += compare_every_bit(program, tmp_path, is_eager=number % 4 != 0)
    print(dict(counts))
