"""The examples run as a user would run them, outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))


def has_several_cores():
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores > 1


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_matches_the_plain_function_on_several_cores(example, tmp_path):
    done = subprocess.run([sys.executable, example], capture_output=True, text=True, cwd=tmp_path)

    assert done.returncode == 0, done.stdout + done.stderr
    assert "CompilerFault" not in done.stderr
    assert re.search(r"^same result: +yes$", done.stdout, re.MULTILINE)
    assert re.search(r"^speed-up: +\d+\.\dx$", done.stdout, re.MULTILINE)
    if "overlapped:" in done.stdout:
        assert re.search(r"^overlapped: +yes$", done.stdout, re.MULTILINE)
    elif has_several_cores():
        assert re.search(r"^several cores: +yes$", done.stdout, re.MULTILINE)
