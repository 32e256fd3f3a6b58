"""Drivers: the library calls that have a loop of their own, and call the user's code back from it.

They are recognised here by name alone. What is really called is checked when the call is made.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable

SOLVERS = frozenset(
    {"minimize", "minimize_scalar", "least_squares", "leastsq", "curve_fit", "basinhopping"}
    | {"differential_evolution", "dual_annealing", "shgo", "direct", "brute", "golden", "brent"}
    | {"fmin", "fmin_bfgs", "fmin_cg", "fmin_l_bfgs_b", "fmin_ncg", "fmin_powell", "fmin_slsqp"}
    | {"fmin_tnc", "fmin_cobyla", "fminbound", "approx_fprime", "fixed_point"}
    | {"root", "root_scalar", "fsolve", "brentq", "brenth", "bisect", "ridder", "newton"}
    | {"solve_ivp", "solve_bvp", "odeint", "quad", "quad_vec", "dblquad", "tplquad", "nquad"}
    | {"fixed_quad"}
)
SOLVER_PACKAGES = ("scipy.optimize", "scipy.integrate")
COMPILED_METHODS = ("RK45", "RK23")  # of `solve_ivp`
_STAY_IN_SCIPY = frozenset({"events", "dense_output", "vectorized", "jac"})
_PANDAS_METHODS = frozenset({"apply", "map", "transform", "agg", "aggregate", "filter"})


def names_a_driver(names: Iterable[str]) -> bool:
    """Whether code with these names may call one, once its library has been imported."""
    return any(name in SOLVERS or name in _PANDAS_METHODS for name in names)


def names_a_loaded_driver(names: Iterable[str]) -> bool:
    has_solvers = not sys.modules.keys().isdisjoint(SOLVER_PACKAGES)
    has_pandas = "pandas" in sys.modules
    return any(
        (has_solvers and n in SOLVERS) or (has_pandas and n in _PANDAS_METHODS) for n in names
    )


def mentions_a_library(lines: Iterable[str]) -> bool:
    """For a module that has yet to run its imports."""
    return any("import" in line and ("pandas" in line or "scipy" in line) for line in lines)


def may_call_back(node: ast.AST) -> bool:
    match node:
        case ast.Call(ast.Name(name)) if name not in SOLVERS:
            return False
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments, keywords):
            given = [*arguments[:1], *(keyword.value for keyword in keywords)]
            # The errors of unpacking name the function that is called, which would be autopar's.
            unpacks = any(isinstance(a, ast.Starred) for a in arguments)
            unpacks |= not all(keyword.arg for keyword in keywords)
            has_function = any(isinstance(a, _MAY_BE_FUNCTIONS) for a in given)
            return has_function and not unpacks and names_a_driver([name])
    return False


_MAY_BE_FUNCTIONS = (ast.Name, ast.Attribute, ast.Lambda, ast.Call, ast.Subscript)


def table_of(node: ast.AST) -> ast.expr | None:
    """What a call goes over, if it may be an `apply` or a `map` that compiles as a loop."""
    match node:
        case ast.Call(ast.Attribute(ast.Call(ast.Attribute(table, "rolling")), "apply")):
            pass
        case ast.Call(ast.Attribute(table, "apply" | "map")):
            pass
        case _:
            return None
    is_at_hand = not any(isinstance(part, ast.Call) for part in ast.walk(table))
    return table if is_at_hand and may_call_back(node) and "pandas" in sys.modules else None


def goes_over_rows(node: ast.AST | None) -> bool:
    """Whether it is `apply(..., axis=1)`."""
    match node:
        case ast.Call(ast.Attribute(_, "apply"), arguments, keywords):
            axes = [*arguments[1:2], *(k.value for k in keywords if k.arg == "axis")]
            return any(isinstance(a, ast.Constant) and a.value in (1, "columns") for a in axes)
    return False


def may_compile_whole(call: ast.Call) -> bool:
    """Whether it is a form of `solve_ivp` whose steps compile too."""
    if getattr(call.func, "id", getattr(call.func, "attr", "")) != "solve_ivp":
        return False
    methods = [*call.args[3:4], *(k.value for k in call.keywords if k.arg == "method")]
    is_other = any(isinstance(m, ast.Constant) and m.value not in COMPILED_METHODS for m in methods)
    return not is_other and _STAY_IN_SCIPY.isdisjoint(keyword.arg for keyword in call.keywords)
