"""Fallback modes: slower ways to compile a kernel, for when the usual one cannot be exact."""

from __future__ import annotations

from typing import NamedTuple


class Fallback(NamedTuple):
    checks_each: bool = False  # test each operation that may warn, instead of reading FP flags
    is_journaled: bool = False  # log each store for rollback, instead of taking a snapshot
