"""Random programs must give CPython's answer.

`AUTOPAR_FUZZ=5000 pytest tests/test_differential.py -s` tries that many new ones, and a quarter as
many with `exact=True`. If the process crashes, the program is the newest file in the folder whose
name was printed.
"""

import os
import random
from collections import Counter

import pytest
from generated.comparison import SIZES, compare_with_cpython
from generated.programs import write_program
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

LONG_RUN = int(os.environ.get("AUTOPAR_FUZZ", "0"))
QUICK_SIZES = (SIZES[0], SIZES[1], SIZES[4], SIZES[-2])


def test_most_seeded_programs_compile_and_use_threads_and_all_agree(tmp_path):
    counts = Counter()
    for seed in range(1000, 1016):
        program = write_program(random.Random(seed))
        counts += compare_with_cpython(program, tmp_path, exact=seed % 4 == 1, sizes=QUICK_SIZES)
    assert counts["compiled"] >= 0.9 * counts["run"]
    assert counts["parallel"] > 0.5 * counts["run"]


# An exact program that warns is replayed and compiled in pieces, which can take many seconds.
@pytest.mark.parametrize("exact", [False, True] if LONG_RUN else [False])
def test_programs_from_hypothesis_agree(tmp_path, exact):
    print(f"\nPrograms are written to {tmp_path}")
    counts = Counter()

    @settings(
        max_examples=max(LONG_RUN // 4, 1) if exact else LONG_RUN or 8,
        derandomize=not LONG_RUN,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=False).map(write_program))
    def agrees(program):
        sizes = SIZES if LONG_RUN else QUICK_SIZES
        counts.update(compare_with_cpython(program, tmp_path, exact=exact, sizes=sizes))

    agrees()
    print(dict(counts))
