"""Random programs must give CPython's answer, also when iterations fail and others get in between.

`AUTOPAR_FUZZ=5000 pytest -k differential -n auto -rP -o faulthandler_timeout=0` tries
that many, from the seed `AUTOPAR_SEED` on. If the process crashes, the program is the newest file
in the test's folder. `-k` picks a mode.
"""

import os
import random
from collections import Counter
from contextlib import nullcontext

import pytest

from tests.support.generated.comparison import (
    GRID_SIZES,
    SIZES,
    compare_every_bit,
    compare_with_cpython,
)
from tests.support.generated.containers import write_container_program
from tests.support.generated.disturbances import (
    _history,
    _Run,
    compare_under_signals,
    compare_with_a_second_thread,
)
from tests.support.generated.draws import write_drawing_program
from tests.support.generated.failures import with_failing_iterations
from tests.support.generated.graphs import write_graph_program
from tests.support.generated.grids import write_grid_program
from tests.support.generated.idioms import write_idiomatic_program
from tests.support.generated.keyed import write_keyed_program
from tests.support.generated.programs import write_program
from tests.support.generated.recursions import write_recursive_program
from tests.support.generated.texts import write_text_program

LONG_RUN = int(os.environ.get("AUTOPAR_FUZZ", "0"))
FIRST_SEED = int(os.environ.get("AUTOPAR_SEED", "0"))
BATCH = 25 if LONG_RUN else 8
QUICK_SIZES = (SIZES[0], SIZES[1], SIZES[4], SIZES[-2])
ON_THREADS = {"parallel": "always", "threads": 3}
# The writer of each kind of program, and the sizes to try. They take turns.
FAMILIES = (
    (write_program, SIZES),
    (write_container_program, SIZES[:-2]),
    (write_idiomatic_program, SIZES[:-1]),
    (write_drawing_program, SIZES[:-1]),
    (write_program, SIZES[:-1]),
    (write_container_program, SIZES[:-2]),
    (write_recursive_program, SIZES[:-1]),
)
# Quick ones, which between them have every pattern.
GRID_SEEDS = (4, 6, 7, 8, 14, 19, 29, 41, 46, 55)
STRING_SEEDS = (19, 20, 21, 23, 25, 27, 28, 29, 30, 34)


def written(seed, *, fails=False):
    """A program, the sizes to try it at, and the source of any further choices."""
    chance, (write, sizes) = random.Random(seed), FAMILIES[seed % len(FAMILIES)]
    program = write(chance)
    program = with_failing_iterations(program, chance) if fails else program
    return program, sizes if LONG_RUN else sizes[:2] + sizes[4:7:2], chance


def at_default_options(seed, folder):
    program, sizes, _ = written(seed)
    return compare_with_cpython(program, folder, sizes)


def on_threads(seed, folder):
    program, sizes, _ = written(seed)
    return compare_with_cpython(program, folder, sizes, **ON_THREADS)


def regrouped(seed, folder):
    program, sizes, _ = written(seed)
    return compare_with_cpython(program, folder, sizes, exact=False, **ON_THREADS)


def failing(seed, folder):
    program, sizes, _ = written(seed, fails=True)
    return compare_with_cpython(program, folder, sizes[:7], **(ON_THREADS if seed % 2 else {}))


def signalled(seed, folder):
    program, _, chance = written(seed, fails=seed % 3 == 0)
    return compare_under_signals(program, folder, chance, **(ON_THREADS if seed % 2 else {}))


def with_a_second_thread(seed, folder):
    chance = random.Random(seed)
    program = write_keyed_program(chance)
    program = with_failing_iterations(program, chance) if seed % 3 == 0 else program
    return compare_with_a_second_thread(program, folder, chance, **(ON_THREADS if seed % 2 else {}))


def on_grids(seed, folder):
    program = write_grid_program(random.Random(seed))
    return compare_every_bit(program, folder, force_parallel=seed % 4 != 0, sizes=GRID_SIZES[:6])


def on_strings(seed, folder):
    program = write_text_program(random.Random(seed))
    return compare_with_cpython(program, folder, SIZES[:3] + SIZES[5:7], **ON_THREADS)


def on_objects(seed, folder):
    chance, options = random.Random(seed), ON_THREADS if seed % 2 else {}
    program = write_graph_program(chance)
    program = with_failing_iterations(program, chance) if seed % 3 == 0 else program
    if seed % 8 == 4:
        return compare_under_signals(program, folder, chance)
    return compare_with_cpython(program, folder, SIZES[: 6 if LONG_RUN else 2], **options)


MODES = (at_default_options, failing, signalled, with_a_second_thread, on_threads, regrouped)
# Grids take longest, so the long mode has half as many of them, and the short one its own seeds.
TURNS = (*MODES, *MODES, on_strings, on_objects, on_grids) if LONG_RUN else (*MODES, on_objects)
BATCHES = [
    pytest.param(mode, first, id=f"{mode.__name__}-{first}")
    for number in range(LONG_RUN // BATCH or len(TURNS))
    for mode, first in [(TURNS[number % len(TURNS)], FIRST_SEED + number * BATCH)]
]


@pytest.mark.parametrize(("mode", "first"), BATCHES)
def test_programs_agree_and_most_compile(mode, first, tmp_path, monkeypatch):
    # By default, only work that takes far longer than these programs is compiled, or sliced.
    monkeypatch.setattr("autopar.jit.compiled._WORTH_COMPILING", -1e9)
    counts = Counter()
    for seed in range(first, first + BATCH):
        with monkeypatch.context() as patch:
            if seed % 5 == 0 and mode not in (regrouped, on_grids):
                patch.setattr("autopar.jit.transactions.time_slicing._SLICE", 200)
                patch.setattr("autopar.jit.transactions.time_slicing._URGENT_SLICE", 200)
            try:
                counts += mode(seed, tmp_path)
            except Exception as error:
                error.add_note(f"{seed=}")
                raise
    print(mode.__name__, dict(counts))
    assert counts["compiled"] > counts["run"] / 2


@pytest.mark.parametrize("text", ["", "1", "10", "10 ", "10 2", "10 20", "10 20\n"])
def test_a_handler_may_see_a_print_between_its_writes_but_not_inside_one(text):
    program, size = written(1)[0], (3, 2)
    times, _ = _history(program, lambda *_: print(10, 20), size)
    run = _Run(program, size)
    run.call(lambda *_: print(text, end=""), nullcontext())
    assert (run.state() in times) == (text not in ("1", "10 2"))


def test_most_seeded_programs_compile_and_use_threads_and_all_agree(tmp_path):
    counts = Counter()
    for seed in range(1000, 1016):
        program = write_program(random.Random(seed))
        counts += compare_with_cpython(
            program, tmp_path, QUICK_SIZES, exact=seed % 4 == 1, **ON_THREADS
        )
    assert counts["compiled"] >= 0.9 * counts["run"]
    assert counts["parallel"] > 0.5 * counts["run"]


def test_seeded_programs_on_strings_compile_and_agree(tmp_path):
    counts = sum((on_strings(seed, tmp_path) for seed in STRING_SEEDS), Counter())
    assert counts["compiled"] == counts["run"]


def test_seeded_grid_programs_reach_every_reordering_and_agree(tmp_path):
    counts = Counter()
    for seed in GRID_SEEDS:
        program = write_grid_program(random.Random(seed))
        counts += compare_every_bit(
            program, tmp_path, force_parallel=seed % 4 != 0, sizes=GRID_SIZES[:4]
        )
    assert {"time tiles", "wavefront", "tiles", "tasks"} <= counts.keys()
