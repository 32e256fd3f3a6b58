"""Puts a statement into a random loop of a program, which fails in some of its iterations."""

import ast
from dataclasses import replace

_WHEN = ("i == n // 2", "i == n - 2", "i % 29 == 17", "i % 5 == 3 and i > n // 3", "i == 0")
_FAILURES = (
    # These need CPython, and the loop goes on.
    "print((1 << 62) * (i + 4) % 7)",
    "if (i + 4) * (1 << 62) % 1009 == 1010:\n    break",
    "if 3 ** (50 + i % 9) < 0:\n    break",
    "try:\n    int(float(i - i) * float('inf'))\nexcept ValueError:\n    pass",
    # These end it.
    "raise KeyError(i)",
    "assert n < 0, i",
    "if 1 // (i - i):\n    break",
    "if (1, 2)[n + 2]:\n    break",
)


def with_failing_iterations(program, random):
    tree = ast.parse(program.source)
    loops = [node for node in ast.walk(tree) if _counts_with_i(node) and _sees_n(tree, node)]
    if not loops:
        return program
    outer = random.choice(loops)
    body = random.choice([node for node in ast.walk(outer) if isinstance(node, ast.For)]).body
    statement = ast.parse(f"if {random.choice(_WHEN)}: pass").body[0]
    statement.body = ast.parse(random.choice(_FAILURES)).body
    body.insert(random.randint(0, len(body)), statement)
    return replace(program, source=ast.unparse(tree) + "\n")


def _counts_with_i(node):
    return isinstance(node, ast.For) and "i" in _names(node.target)


def _sees_n(tree, loop):
    functions = (node for node in tree.body if isinstance(node, ast.FunctionDef))
    return any("n" in _names(each) and loop in ast.walk(each) for each in functions)


def _names(tree):
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
