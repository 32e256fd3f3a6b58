"""Whole programs against the disk cache: warm starts, changed helpers, damage and crowds."""

import os
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
from autopar import autopar, explain

def weight(x):
    return x * {factor}

@autopar(parallel="always")
def total(a):
    return sum(weight(x) for x in a)

result = total(np.arange(5))
has_compiled = "autopar.backends.pipeline" in sys.modules
print(result, explain(total).to_dict()["regions"][0]["target"], has_compiled)
"""


@pytest.fixture
def run(tmp_path):
    def run_at_once(factor, processes=1):
        script = tmp_path / "script.py"
        script.write_text(SCRIPT.format(factor=factor))
        environment = os.environ | {"AUTOPAR_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-W", "error", str(script)]
        started = [
            subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)
            for _ in range(processes)
        ]
        return [process.communicate()[0].split() for process in started]

    return run_at_once


def test_a_kernel_is_reused_until_its_helper_changes(run):
    assert [output[:2] for output in run(2, processes=3)] == [["20", "cpu"]] * 3
    assert run(2) == [["20", "cpu", "False"]]
    assert run(3)[0][:2] == ["30", "cpu"]


def test_damaged_entries_cost_a_compile(run, tmp_path):
    run(2)
    entries = list(tmp_path.glob("kernels/*.kernel"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:-40])
    assert run(2)[0][:2] == ["20", "cpu"]
    assert run(2) == [["20", "cpu", "False"]]
