"""No module imports itself through others at run time, even from inside a function."""

import graphlib

import grimp
import pytest


def test_the_import_graph_is_acyclic():
    graph = grimp.build_graph("autopar", exclude_type_checking_imports=True, cache_dir=None)
    imports = {m: graph.find_modules_directly_imported_by(m) - {m} for m in graph.modules}
    assert {"autopar.analysis.ir", "autopar.backends.cpu"} <= imports.keys()
    try:
        graphlib.TopologicalSorter(imports).prepare()
    except graphlib.CycleError as error:
        pytest.fail(" imports ".join(reversed(error.args[1])), pytrace=False)
