"""Random loops over indices that the data chooses. `AUTOPAR_FUZZ` asks for that many new ones."""

import os
import random
import runpy

import pytest

from autopar.backends.cpu.codegen import prefetch
from tests.support.agreement import assert_same
from tests.support.generated.indirect_loops import arguments_of, source_of

LONG_RUN = int(os.environ.get("AUTOPAR_FUZZ", "0"))


@pytest.mark.parametrize("number", range(LONG_RUN or 8))
def test_an_indirect_loop_agrees(number, tmp_path, monkeypatch):
    for limit in ("_FAR_BYTES", "_FAR_BYTES_FOR_LIGHT_READS"):
        monkeypatch.setattr(prefetch, limit, 0)
    seed = random.SystemRandom().randrange(1 << 32) if LONG_RUN else number
    print(f"seed {seed}\n{source_of(seed)}")
    path = tmp_path / "indirect.py"
    path.write_text(source_of(seed))
    indirect = runpy.run_path(str(path))["indirect"]
    for inputs in range(seed, seed + 4):
        assert_same(indirect, lambda k=inputs: arguments_of(k), expect="compiled", threads=3)
