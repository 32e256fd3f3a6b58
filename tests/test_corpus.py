"""Every program in the corpus does the same decorated as plain, and runs as its label says."""

import importlib.util
import sys
from functools import partial
from pathlib import Path

import pytest
from agreement import assert_reproduces, assert_same, observe, shortfall

CORPUS = Path(__file__).parent / "corpus"
FILES = sorted([*CORPUS.glob("workloads/*.py"), *CORPUS.glob("semantics/*.py")])


def load_cases(path):
    """The cases of a file by name, from a fresh module: some of them change their globals."""
    spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    cases = {f"{path.stem}:{case.name}": case for case in module.CASES}
    assert len(cases) == len(module.CASES), f"two cases in {path.name} have one name"
    return cases


FILE_OF = {name: path for path in FILES for name in load_cases(path)}


@pytest.mark.parametrize("name", FILE_OF)
def test_agrees_with_cpython(name):
    case = load_cases(FILE_OF[name])[name]
    make_args = partial(case.make, False)
    want = observe(case.fn, make_args, exact=case.options.get("exact", False))
    assert case.expect == "same" or not want["raised"], "the plain function fails"

    report = assert_reproduces(want, case.fn, make_args, rtol=case.rtol, **case.options)

    missed = shortfall(report, case.expect)
    assert not missed, missed
    for loop in (loop for region in report["regions"] for loop in region["loops"]):
        is_explained = loop["code"] not in ("", "nested-scope", "fault") and loop["line"]
        assert loop["parallel"] or is_explained, loop


@pytest.mark.parametrize("name", FILE_OF)
def test_exact_gives_the_same_bits_and_warnings(name):
    case = load_cases(FILE_OF[name])[name]
    options = {**case.options, "exact": True}
    assert_same(case.fn, partial(case.make, False), expect="same", **options)
