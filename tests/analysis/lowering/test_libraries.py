"""A module that nothing imports would register none of its handlers."""

from pathlib import Path

from autopar.analysis import lowering


def test_the_lowering_imports_every_one_of_its_modules(sandbox):
    script = "import sys, autopar.analysis.lowering.python.region\nprint(*sys.modules)"
    folder = Path(lowering.__path__[0])
    paths = (path.relative_to(folder).with_suffix("") for path in folder.rglob("[a-z]*.py"))
    modules = {".".join((lowering.__name__, *path.parts)) for path in paths}
    assert modules - set(sandbox.output(script).split()) == set()
