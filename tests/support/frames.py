"""Agreement with CPython for functions of pandas tables, down to dtypes, indexes and warnings."""

import warnings

import numpy as np
import pandas as pd

from autopar import autopar
from autopar.analysis.source.functions import with_code
from tests.support.agreement import kernel_calls


def described(thing):
    """Plain data that differs wherever two tables, or the types of their cells, do."""
    if isinstance(thing, pd.DataFrame):
        return described(thing.columns), [described(column) for _, column in thing.items()]
    if isinstance(thing, pd.Series):
        cells = list(map(described, thing))
        return thing.name, repr(thing.dtype), thing.attrs, described(thing.index), cells
    if isinstance(thing, pd.Index):
        return type(thing), thing.name, repr(thing.dtype), list(map(described, thing))
    if isinstance(thing, dict):
        return described(list(thing.items()))
    if isinstance(thing, np.ndarray):
        return thing.dtype, thing.flags.c_contiguous, list(map(described, thing))
    if isinstance(thing, list | tuple):
        return type(thing), list(map(described, thing))
    return type(thing), repr(thing), getattr(thing, "unit", None)


def outcome(function, arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = function(*arguments)
        except Exception as error:
            result = error
    return described(result), described(arguments), {str(each.message) for each in caught}


class Twins:
    """A function and its decorated form, whose kernels serve one call after another."""

    def __init__(self, function):
        fresh = with_code(function, function.__code__.replace())  # which no other test has run
        self.plain, self.decorated = function, autopar(parallel="always")(fresh)

    def agree(self, make_arguments):
        """Returns how many kernels were committed."""
        before = kernel_calls(self.decorated)
        assert outcome(self.decorated, make_arguments()) == outcome(self.plain, make_arguments())
        return kernel_calls(self.decorated) - before
