"""NumPy's C symbols for random distributions, and its ziggurat tables, for kernels to use."""

from __future__ import annotations

import ctypes
import importlib
from functools import cache

import numpy as np

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.analysis.ir.rng_ops import NUMPY_DISTRIBUTIONS

PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
LAYERS = 256

_NEEDED = (*NUMPY_DISTRIBUTIONS, "standard_normal", "standard_exponential", "binomial_btpe")
_MODULUS = 1 << 128
_MARGIN = 1 << 12  # far above the rounding error of a ratio of two widths


@cache
def addresses() -> dict[str, int]:
    """The addresses of NumPy's C distributions, by name. Empty unless it exports them all."""
    try:
        library = ctypes.CDLL(importlib.import_module("numpy.random._generator").__file__)
        routines = {f"random_{name}": library[f"random_{name}"] for name in _NEEDED}
    except (AttributeError, ImportError, OSError):
        return {}
    return {name: ctypes.cast(f, ctypes.c_void_p).value or 0 for name, f in routines.items()}


@dataclass(frozen=True)
class Ziggurat:
    """How one output is cut into a layer and a magnitude.

    Nearly always, the draw is the magnitude times the layer's width.
    """

    method: str
    layer_shift: int
    magnitude_shift: int
    magnitude_bits: int
    sign_shift: int | None


NORMAL = Ziggurat("standard_normal", 0, 9, 52, 8)
EXPONENTIAL = Ziggurat("standard_exponential", 3, 11, 53, None)


@cache
def layers_of(ziggurat: Ziggurat) -> list[tuple[float, int]]:
    """Each layer's width, and a magnitude below which NumPy takes no second output.

    NumPy keeps its tables private, so they are found by feeding it chosen outputs. A layer that
    does not behave as expected gets a limit of zero, which leaves all of it to NumPy's routine.
    """
    bits = np.random.PCG64(0)
    draw, state = getattr(np.random.Generator(bits), ziggurat.method), bits.state
    backward = pow(PCG_MULTIPLIER, -1, _MODULUS)

    def probe(layer: int, magnitude: int) -> tuple[float, bool]:
        # A state whose high word is zero is its own output.
        output = layer << ziggurat.layer_shift | magnitude << ziggurat.magnitude_shift
        state["state"]["state"] = (output - state["state"]["inc"]) * backward % _MODULUS
        bits.state = state
        return draw(), bits.state["state"]["state"] == output

    def limit_of(layer: int) -> int:
        width, top = widths[layer], 1 << ziggurat.magnitude_bits
        limit = int(widths[layer - 1] / width * top) - _MARGIN if width > 0 else 0
        holds = 0 < limit <= top and probe(layer, limit - 1) == ((limit - 1) * width, True)
        return limit if holds else 0

    widths = [probe(layer, 1)[0] for layer in range(LAYERS)]
    return [(widths[layer], limit_of(layer)) for layer in range(LAYERS)]
