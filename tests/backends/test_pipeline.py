"""The lists of passes."""

import re

import pytest

from autopar.analysis.passes.manager import as_passes
from autopar.backends import pipeline
from tests.conftest import WITHOUT_LLVM
from tests.support import ROOT


def listed(entries):
    for each in as_passes(entries):
        yield each.name
        yield from listed(each.if_changed)


LISTS = (pipeline.CPU_PASSES, pipeline.CUDA_PASSES, pipeline.PLANNING_PASSES)
# It runs after every change, and test_specialisation.py has its two halves.
NAMES = sorted({name for entries in LISTS for name in listed(entries)} - {"clean_up"})


@pytest.fixture(scope="module")
def tested():
    files = (path for place in WITHOUT_LLVM for path in (ROOT / "tests" / place).glob("*.py"))
    return {
        name
        for path in files
        for name in re.findall(r"changed_by\(\s*(\w+)", path.read_text("utf-8"))
    }


@pytest.mark.parametrize("name", NAMES)
def test_each_pass_has_a_test_in_which_it_changes_a_program(name, tested):
    assert name in tested, f"add a test that calls changed_by({name}, ...)"
