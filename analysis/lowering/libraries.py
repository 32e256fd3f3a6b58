"""The one list of the modules that register library calls. Importing it fills the registry."""

# ruff: noqa: F401
from autopar.analysis.lowering.containers import (
    buffers,
    chars,
    deques,
    dicts,
    input_dicts,
    input_lists,
    list_methods,
    long_tuples,
    objects,
    prelude,
    set_algebra,
    set_order,
    string_building,
    string_searching,
    strings,
    structured,
)
from autopar.analysis.lowering.numba import prange
from autopar.analysis.lowering.numpy import (
    calculus,
    composites,
    concatenate,
    contractions,
    convolution,
    creation,
    einsum,
    fourier,
    functions,
    grids,
    histogram,
    lapack,
    linalg,
    ranges,
    reshaping,
    searching,
    sorting,
    statistics,
    time_functions,
)
from autopar.analysis.lowering.pandas import apply
from autopar.analysis.lowering.python import callables, formatting, inheritance, type_tests
from autopar.analysis.lowering.random import (
    multivariate_normal,
    numpy_distributions,
    numpy_integers,
    numpy_vectors,
    seeding,
    spawn,
    stdlib_random,
)
from autopar.analysis.lowering.scipy import logsumexp, solve_ivp, sparse, stats
from autopar.analysis.lowering.stdlib import (
    builtin_functions,
    cached_functions,
    combinatorics,
    copying,
    iterators,
    math_exact,
    math_functions,
    math_special,
    output,
)
