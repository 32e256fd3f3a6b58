"""The target table, and the driver's use of it."""

import sys
from types import SimpleNamespace
from typing import get_args

import numpy as np
import pytest

from autopar import autopar
from autopar.base.targets import TARGET_NAMES, TARGETS, TargetName, TargetTraits
from autopar.compiler.target import Target, target_named
from autopar.targets.cpu import CpuTarget


def test_the_type_lists_the_names_in_the_table():
    assert get_args(TargetName) == TARGET_NAMES


@pytest.mark.parametrize("name", TARGETS)
def test_each_row_names_a_module_with_a_target(name):
    assert Target in type(target_named(name)).__mro__


def test_a_module_and_a_row_are_enough_for_a_new_target(monkeypatch):
    loaded = []

    class Eager(CpuTarget):
        def is_clearly_better(self, job, inputs):
            return True

        def load(self, *parts):
            loaded.append(super().load(*parts))
            return loaded[-1]

    def total(xs):
        result = 0
        for x in xs:
            result += x
        return result

    monkeypatch.setitem(sys.modules, "new_target", SimpleNamespace(TARGET=Eager()))
    monkeypatch.setitem(TARGETS, "new", TargetTraits("new_target", is_automatic=True))
    assert autopar(total, parallel="always")(np.arange(10)) == 45
    assert [kernel.calls for kernel in loaded] == [1]
