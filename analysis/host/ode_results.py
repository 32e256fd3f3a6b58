"""What a kernel that stands for `solve_ivp` takes from SciPy, and the result that it hands back."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np


def _solvers() -> Any:
    return sys.modules["scipy.integrate._ivp.ivp"]


def of_method(method: str, name: str) -> Any:
    """A part of its Butcher tableau, or its order."""
    return getattr(_solvers().METHODS[method], name)


def solution(times: np.ndarray[Any, Any], states: np.ndarray[Any, Any], calls: int) -> Any:
    """Of an integration that reached its end."""
    return _solvers().OdeResult(
        t=times,
        y=states,
        sol=None,
        t_events=None,
        y_events=None,
        nfev=calls,
        njev=0,
        nlu=0,
        status=0,
        message=_solvers().MESSAGES[0],
        success=True,
    )
