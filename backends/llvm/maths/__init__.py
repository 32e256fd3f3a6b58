"""Vector maths library: elementary functions as straight-line IR, which LLVM can vectorise.

Each is within 2 ulp in `float` and `double`, and follows C99 for infinities, NaN and signed zeros.
Only operations that IEEE 754 defines exactly are used, so scalar and vector code give the same
bits. The floating-point flags that they leave behind mean nothing.
"""

from __future__ import annotations

import platform
from collections.abc import Callable
from functools import cache

from autopar.backends.llvm.builder import SsaValue
from autopar.backends.llvm.maths import atan, erf, exp, log, power, trig

_BODIES: dict[str, Callable[..., SsaValue]] = {
    "exp": exp.exp,
    "exp2": exp.exp2,
    "expm1": exp.expm1,
    "log": log.log,
    "log2": log.log2,
    "log10": log.log10,
    "log1p": log.log1p,
    "sin": trig.sin,
    "cos": trig.cos,
    "tan": trig.tan,
    "asin": atan.asin,
    "acos": atan.acos,
    "atan": atan.atan,
    "atan2": atan.atan2,
    "sinh": exp.sinh,
    "cosh": exp.cosh,
    "tanh": exp.tanh,
    "asinh": log.asinh,
    "acosh": log.acosh,
    "atanh": log.atanh,
    "pow": power.pow,
    "hypot": power.hypot,
    "cbrt": power.cbrt,
    "erf": erf.erf,
    "erfc": erf.erfc,
}
PERIODIC = frozenset({"sin", "cos", "tan"})


def _host_has_fma() -> bool:
    if platform.machine().lower() in ("aarch64", "arm64"):
        return True
    from llvmlite import binding  # here, so that the passes run without LLVM

    try:
        return bool(binding.get_host_cpu_features().get("fma"))
    except RuntimeError:  # LLVM cannot list the features of every processor.
        return False


@cache
def names() -> frozenset[str]:
    """Without the instruction, each `llvm.fma` would be a slow library call, so there are none."""
    return frozenset(_BODIES if _host_has_fma() else ())


def emit(name: str, *operands: SsaValue) -> tuple[SsaValue, SsaValue | None]:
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
    hard = trig.beyond_reduction(operands[0]) if name in PERIODIC else None
    return caller.call(symbol, type, *operands), hard
