"""The Python in the manual runs: a page's blocks in order, as one script."""

import re
import textwrap

import pytest

from tests.end_to_end.test_docs import PAGES
from tests.support import ROOT

BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
IMPORTS = "import numpy as np\nfrom autopar import autopar, explain\n"

# What a page takes as given, and then calls for the functions that it only defines.
AROUND = {
    "README.md": ("", "assert explain(diffuse).to_dict()['regions'][0]['target'] == 'cpu'"),
    "architecture.md": (
        "",
        f"page = open({str(ROOT / 'docs/internals/architecture.md')!r}, encoding='utf-8').read()\n"
        "plan = explain(drawdown).source('plan').splitlines()\n"
        "assert all(line in page for line in plan if 'color' in line), plan",
    ),
    "async.md": (
        """
        import asyncio, contextlib, types
        stored, summarise = [], len
        async def read(): return b"body"
        async def insert(*row): stored.append(row)
        get = lambda url: contextlib.nullcontext(types.SimpleNamespace(read=read))
        fake = types.SimpleNamespace(get=get, insert=insert)
        """,
        "asyncio.run(pipeline(fake, ['a', 'b'], fake)); assert stored == [('a', 4), ('b', 4)]",
    ),
    "cluster.md": (
        IMPORTS
        + """
def simulate(d, f, noise): return d * f + noise
dampings, forces, rng = [0.1, 0.2], [1.0, 2.0, 3.0], np.random.default_rng(0)
def local(Client):
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    return Client(processes=False, n_workers=1, **loopback)
""",
        "assert len(results) == 6",
    ),
    "gpu.md": (
        IMPORTS + "import tests.support.stand_in.preload\nimport cupy\nplate = np.ones((6, 6))",
        "assert (plate == 1).all()",
    ),
    "irregular.md": (
        IMPORTS,
        "found = neighbours_of(np.array([1, 0]), np.array([0, 2, 3]), np.array([7, 5, 6]))\n"
        "assert found.tolist() == [5, 6, 7]",
    ),
    "races.md": (
        IMPORTS + "import numba",
        "assert histogram(np.arange(9000) % 3, 3).tolist() == [3000] * 3",
    ),
    "random.md": (IMPORTS, "assert 3.1 < estimate_pi(200_000, np.random.default_rng(0)) < 3.2"),
    "tuning.md": (
        IMPORTS + "@autopar\ndef step(grid):\n    grid *= 2 * grid\ngrid = np.ones(1000)",
        "assert result.speedup >= 1",
    ),
}
# These would need another machine, or half a minute.
REPLACED = {
    'Client("tcp://scheduler:8786")': "local(Client)",
    "budget=30.0": "budget=1.0",
}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_the_examples_run(sandbox, page):
    before, after = AROUND.get(page.name, ("", ""))
    code = "\n".join(BLOCK.findall(page.read_text("utf-8")))
    for old, new in REPLACED.items():
        code = code.replace(old, new)
    tests = f"import sys; sys.path.append({str(ROOT)!r})"
    sandbox.write("job.py", "\n".join([tests, textwrap.dedent(before), code, after]))

    status, _, errors = sandbox.python("job.py")

    assert status == 0, errors
    assert "CompilerFault" not in errors
