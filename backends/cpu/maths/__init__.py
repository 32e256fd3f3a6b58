"""Elementary functions as straight-line LLVM IR, which the loop vectoriser can widen.

Each is within 2 ulp in `float` and `double`, and follows C99 for infinities, NaN and signed zeros.
Only operations that IEEE 754 defines exactly are used, so scalar and vector code give the same
bits. The floating-point flags that they leave behind mean nothing.
"""

from __future__ import annotations

import platform
from collections.abc import Callable

from llvmlite import binding

from autopar.backends.cpu.llvm import Value
from autopar.backends.cpu.maths import (
    error_function,
    exponential,
    inverse_trigonometric,
    logarithm,
    power,
    trigonometric,
)

_BODIES: dict[str, Callable[..., Value]] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "asinh": logarithm.asinh,
    "acosh": logarithm.acosh,
    "atanh": logarithm.atanh,
    "pow": power.pow,
    "hypot": power.hypot,
    "cbrt": power.cbrt,
    "erf": error_function.erf,
    "erfc": error_function.erfc,
}
PERIODIC = frozenset({"sin", "cos", "tan"})


def _host_has_fma() -> bool:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return True
    try:
        return bool(binding.get_host_cpu_features().get("fma"))
    except RuntimeError:  # LLVM cannot list the features of every processor.
        return False


# Without the instruction, each `llvm.fma` would be a slow library call.
NAMES: frozenset[str] = frozenset(_BODIES if _host_has_fma() else ())


def emit(name: str, *operands: Value) -> tuple[Value, Value | None]:
    """Applies the C function `name` to operands that are all `float` or all `double`.

    Returns the result, and None if that is always right. For sin, cos and tan it returns instead
    an i1 that is true when the argument is too large, and the result must come from libm.
    """
    caller, type = operands[0].function, operands[0].type
    symbol = f"maths.{name}.{type}"
    if not caller.module.defines(symbol):
        parameters = [type] * len(operands)
        with caller.module.function(symbol, type, parameters, attributes="alwaysinline") as body:
            body.ret(_BODIES[name](*body.arguments))
    hard = trigonometric.beyond_reduction(operands[0]) if name in PERIODIC else None
    return caller.call(symbol, type, *operands), hard
