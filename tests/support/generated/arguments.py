"""The arguments of a generated program: small whole numbers, so that regrouping changes no sum."""

from dataclasses import dataclass

import numpy as np

PARAMETERS = "a, b, c, m, q, places, k, x"
_FAMILIES = (
    ["float64"],
    ["int64"],
    ["int64"],
    ["int32"],
    ["float64", "int64"],
    ["float64", "float32"],
    ["int64", "int32", "int16", "int8", "uint8"],
    ["float64", "float32", "int64", "int32", "uint8"],
)
_VECTOR_LAYOUTS = ("dense",) * 7 + ("strided", "reversed")
_SHARING = ("apart",) * 8 + ("same", "ahead", "behind", "mirrored")


@dataclass(frozen=True)
class Arguments:
    """`a`, `b`, `c` and `places` have n items, `m` and `q` have n rows, `k` and `x` are scalars."""

    dtypes: tuple[str, ...]  # of a, b, c, m and q
    layouts: tuple[str, ...]  # of a, b and c
    orders: str  # of m and q
    sharing: str  # how b lies relative to a
    has_specials: bool  # NaN, infinities and, in `places`, an index out of bounds
    seed: int

    @classmethod
    def chosen_by(cls, random):
        family = random.choice(_FAMILIES)
        return cls(
            tuple(random.choice(family) for _ in range(5)),
            tuple(random.choice(_VECTOR_LAYOUTS) for _ in range(3)),
            random.choice(("CC", "CC", "CC", "FF", "CF", "FC")),
            random.choice(_SHARING),
            random.choice((False, False, False, True)),
            random.randrange(1000),
        )

    @property
    def are_integers(self):
        return all("int" in dtype for dtype in self.dtypes)

    def make(self, n, width):
        rng = np.random.default_rng([self.seed, n, width])
        a, b, c = (self._vector(rng, n, *pair) for pair in zip(self.dtypes, self.layouts))  # noqa: B905
        if self.sharing != "apart":
            base = self._numbers(rng, n + 1, self.dtypes[0])
            a, b = {
                "same": (base[:n],) * 2,
                "ahead": (base[:n], base[1:]),
                "behind": (base[1:], base[:n]),
                "mirrored": (base[:n], base[:n][::-1]),
            }[self.sharing]
        m, q = (
            self._numbers(rng, n * width, dtype).reshape(n, width).copy(order)
            for dtype, order in zip(self.dtypes[3:], self.orders, strict=True)
        )
        places = rng.integers(-n, max(n, 1), n)
        if self.has_specials and n and rng.random() < 0.3:
            places[rng.integers(n)] = n + 3
        return a, b, c, m, q, places, int(rng.integers(-1, 4)), float(rng.integers(-2, 4))

    def _vector(self, rng, n, dtype, layout):
        if layout == "strided":
            return self._numbers(rng, 2 * n, dtype)[::2]
        numbers = self._numbers(rng, n, dtype)
        return numbers[::-1] if layout == "reversed" else numbers

    def _numbers(self, rng, n, dtype):
        numbers = rng.integers(0 if dtype[0] == "u" else -4, 6, n).astype(dtype)
        if n:
            # Rare values let a search end, and a best value change, far from the start.
            numbers[rng.integers(n, size=3)] = rng.integers(7, 12, 3)
            numbers[rng.integers(n, size=2)] = 0 if dtype[0] == "u" else rng.integers(-9, -6, 2)
        if self.has_specials and n and dtype[0] == "f":
            numbers[rng.integers(n, size=2)] = rng.choice([np.nan, np.nan, np.inf, -np.inf], 2)
        return numbers
