"""Every program in the corpus does the same decorated as plain, and runs as its label says."""

import importlib.util
import sys
from functools import partial

import pytest

from tests.support import ROOT
from tests.support.agreement import assert_reproduces, is_exact, observe, shortfall

CORPUS = ROOT / "tests" / "corpus"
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


# By default a case need only compile, as its sums keep their order. All but these must do that.
NOT_COMPILED = set((CORPUS / "stays_in_cpython.txt").read_text("utf-8").splitlines())


def assert_case(name, expect=None, **options):
    """Without `expect`, the case must run as its label says."""
    case = load_cases(FILE_OF[name])[name]
    make_args, options = partial(case.make, False), {**options, **case.options}
    want = observe(case.fn, make_args, exact=is_exact(options))
    assert case.expect == "same" or not want["raised"], "the plain function fails"

    report = assert_reproduces(want, case.fn, make_args, rtol=case.rtol, **options)

    missed = shortfall(report, expect or case.expect)
    assert not missed, missed
    for loop in (loop for region in report["regions"] for loop in region["loops"]):
        is_explained = loop["code"] not in ("", "nested-scope", "fault") and loop["line"]
        assert loop["parallel"] or is_explained, loop


@pytest.mark.parametrize("name", FILE_OF)
def test_gives_the_same_bits_and_warnings(name):
    assert_case(name, "same" if name in NOT_COMPILED else "compiled")


@pytest.mark.parametrize("name", FILE_OF)
def test_agrees_closely_with_exact_false(name):
    assert_case(name, exact=False)


def test_the_list_names_only_real_cases():
    assert FILE_OF.keys() >= NOT_COMPILED
