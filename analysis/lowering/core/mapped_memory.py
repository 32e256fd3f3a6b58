"""Virtual-aliasing guard: a region must not write bytes that another input maps elsewhere."""

from __future__ import annotations

from collections.abc import Collection

from autopar.analysis import ir
from autopar.analysis.dataflow.rollback_sets import written_inputs
from autopar.analysis.host import mappings
from autopar.analysis.ir.traversal import bodies, reads
from autopar.analysis.lowering.core.inputs import GuardStep, Inputs, Path
from autopar.analysis.lowering.core.refusals import ReadOnly

_MAPPED_TWICE = "two arrays are mappings of the same bytes"


def require_none(inputs: Inputs, program: ir.Program) -> None:
    """Each test of overlap, ours or LLVM's, compares addresses."""
    if inputs.remapped and not _only_indexes(program.body, inputs.remapped, in_numpy=False):
        raise ReadOnly(_MAPPED_TWICE)
    paths = {
        given.array.owner: Path(path)
        for path, given in inputs.native.items()
        if isinstance(given, ir.ArrayInput) and path not in inputs.rng_records
    }
    if len(paths) < 2 or inputs.has_device_arrays:
        return
    for path in filter(None, (paths.get(given.array.owner) for given in written_inputs(program))):
        operands = [path, *(other for other in paths.values() if other != path)]
        test = inputs.call_source(mappings.has_mirror, *operands)
        if mappings.has_mirror(*map(inputs.sample_at, operands)):
            is_conversion = not inputs.tables.keys().isdisjoint(operands)
            inputs.steps.append(GuardStep(test, is_conversion=is_conversion))
            raise ReadOnly(_MAPPED_TWICE)
        inputs.guard(f"{path}.flags.owndata or not {test}")


def _only_indexes(body: ir.Body, owners: Collection[ir.Expr], *, in_numpy: bool) -> bool:
    """A moved array is another object, and NumPy would see an overlap that it does not see now."""
    for s in body:
        is_access = isinstance(s, ir.Store) or isinstance(getattr(s, "value", None), ir.Load)
        if (in_numpy or not is_access) and not reads(s).isdisjoint(owners):
            return False
        is_numpys = in_numpy or (isinstance(s, ir.For) and s.from_numpy)
        if not all(_only_indexes(inner, owners, in_numpy=is_numpys) for inner in bodies(s)):
            return False
    return True
