"""Lowering of the standard library: builtins, `math`, `itertools`, `asyncio` and output."""
