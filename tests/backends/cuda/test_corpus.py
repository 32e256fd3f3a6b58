"""The corpus under target="cuda": the same answers, from kernels that NVRTC compiles for sm_90.

By default only some files of workloads run. With AUTOPAR_CUDA_CORPUS=all, everything does.
"""

import os
from functools import partial

import pytest

from tests.end_to_end.test_corpus import CORPUS, FILE_OF, load_cases
from tests.support.agreement import assert_reproduces, is_exact, observe
from tests.support.on_gpu import ON_REAL_GPU, compile_for_sm_90, loops_of

LISTED = (CORPUS / "heavy_part_on_host.txt").read_text().splitlines()
ON_HOST = {line.partition("#")[0].strip() for line in LISTED} - {""}
ALWAYS = (
    *("array_code:", "dense:", "stencils:", "transforms:", "reductions:", "scans:", "searches:"),
    *("histograms:", "async_pipelines:edge_pipeline", "async_pipelines:simulate_spread"),
    "evolution:strategy_on_tensors",
)
RUNS_ALL = os.environ.get("AUTOPAR_CUDA_CORPUS") == "all"


@pytest.mark.parametrize("name", [name for name in FILE_OF if RUNS_ALL or name.startswith(ALWAYS)])
def test_agrees_with_cpython(name, cupy, request):
    case = load_cases(FILE_OF[name])[name]
    make_args = partial(case.make, False)
    options = {**case.options, "target": "cuda"}
    want = observe(case.fn, make_args, exact=is_exact(options))

    report = assert_reproduces(want, case.fn, make_args, rtol=case.rtol, **options)

    if FILE_OF[name].parent.name == "workloads" and name not in ON_HOST:
        assert any(loop["target"] == "cuda" and loop["parallel"] for loop in loops_of(report))
        left = [loop["reason"] for loop in loops_of(report) if "not on the GPU" in loop["reason"]]
        assert not (left and name.startswith(ALWAYS[:-1])), left
    for source in () if ON_REAL_GPU else request.getfixturevalue("card").sources:
        assert compile_for_sm_90(source).startswith(b"\x7fELF")


def test_the_list_names_only_real_cases():
    assert FILE_OF.keys() >= ON_HOST
