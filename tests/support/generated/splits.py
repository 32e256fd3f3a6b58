"""`prange` loops whose statements depend on one another in every direction, for loop splitting."""

import random

import numpy as np

_ARRAYS = ("a", "b", "c")
_INDICES = ("i", "i", "i - 1", "i + 1", "i - 2", "i + 2", "k[i]", "0", "i // 2", "i * s % n")


def source(seed):
    """Defines `program(a, b, c, x, k, s)`. All of it is on integers, so it has one answer."""
    rng, names = random.Random(seed), ["i", "s"]

    def element():
        return f"{rng.choice(_ARRAYS)}[{rng.choice(_INDICES)}]"

    def operand():
        return rng.choice([element(), "x[i]", "x[i + 1]", rng.choice(names), rng.choice(names)])

    def value():
        form = rng.choice(["{} + {}", "({} * {} + 3) % 1009", "{} ^ {}", "7 // int({} - {} + 900)"])
        return form.format(operand(), operand()) + rng.choice(["", "", " + carried"])

    def statements(depth):
        known, lines = len(names), []
        for _ in range(rng.randint(1, 3) if depth else rng.randint(3, 6)):
            name = f"t{rng.randrange(10**6)}"
            match rng.randrange(10 if depth < 2 else 7):
                case 0 | 1:
                    lines.append(f"{name} = {value()}")
                    names.append(name)
                case 2 | 3 | 4:
                    lines.append(f"{element()} = ({value()}) % 1000")
                case 5:
                    update = rng.choice(["carried = ({}) % 97", "total += {}", "kept.append({})"])
                    lines.append(update.format(f"int({value()})"))
                case 6:
                    lines += [
                        f"{name} = int({operand()})",
                        f"while {name} > 9:",
                        f"    {name} //= 3",
                    ]
                    names.append(name)
                case 7:
                    lines += [f"if {operand()} % 5 == 0:", "    continue"]
                case 8:
                    lines += [f"if {operand()} % 2:", *statements(depth + 1)]
                    lines += ["else:", *statements(depth + 1)] * rng.randrange(2)
                case 9:
                    lines += ["for j in range(s % 3):", *statements(depth + 1)]
        del names[known:]
        return [f"    {line}" for line in lines]

    loop = ["for i in prange(2, n - 2):", *statements(0)]
    body = ["n, carried, total, kept = len(a), 1, 0, []", *loop, "return carried, total, kept"]
    head = "from numba import prange\n\ndef program(a, b, c, x, k, s):\n"
    return head + "".join(f"    {line}\n" for line in body)


def arguments(seed):
    """Some share memory, and some hold an index that is out of bounds."""
    rng = np.random.default_rng(seed)
    n = rng.choice([3, 40, 2500])
    a, b, c, x = (rng.integers(0, 1000, n) for _ in range(4))
    k = rng.permutation(n) if seed % 2 else rng.integers(-n, n, n)
    if seed % 7 == 0:
        k[rng.integers(n)] = n
    return a, b, b[::-1] if seed % 5 == 0 else c, x, k, int(rng.integers(1, 12))
