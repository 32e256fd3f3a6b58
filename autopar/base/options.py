"""Option parsing and validation, and the default number of threads."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from autopar.analysis.common.lazy_dataclass import dataclass
from autopar.base.targets import AUTO, CPU, TARGET_NAMES, TARGETS, TargetName, TargetTraits

Parallel: TypeAlias = Literal["auto", "always", "never"]


class OptionValues(TypedDict, total=False):
    """The options as keyword arguments."""

    target: TargetName
    parallel: Parallel
    threads: int | None
    exact: bool | None
    strict: bool
    concurrency: int


@dataclass(frozen=True)
class Options:
    target: TargetName = "auto"
    parallel: Parallel = "auto"
    threads: int | None = None
    exact: bool | None = None
    strict: bool = False
    concurrency: int = 32

    def __post_init__(self) -> None:
        check_options(vars(self))

    @property
    def traits(self) -> TargetTraits:
        """The properties of the chosen target. Under "auto" they are the CPU's."""
        return TARGETS[CPU if self.target == AUTO else self.target]

    @property
    def is_exact(self) -> bool:
        """True if floats must keep CPython's bits. Without `exact`, the target decides."""
        return self.traits.is_exact_by_default if self.exact is None else self.exact

    @property
    def is_forced(self) -> bool:
        """True if the user has asked for kernels, whatever they cost."""
        return self.parallel == "always" or self.strict or self.target != AUTO

    @property
    def is_timed(self) -> bool:
        """Whether the clock decides what runs. It may only if no result could tell."""
        return self.is_exact and not self.is_forced

    @property
    def waits(self) -> bool:
        """Whether a region is compiled on the caller's thread, as soon as it has the work."""
        return waits_for_compiles() or not self.is_timed


@dataclass(frozen=True)
class _Rule:
    types: tuple[type, ...]
    allows: Callable[[Any], bool]
    description: str


def _one_of(values: tuple[str, ...]) -> _Rule:
    *most, last = values
    return _Rule((str,), values.__contains__, f"{', '.join(map(repr, most))} or {last!r}")


_FLAG = _Rule((bool,), lambda _: True, "True or False")
_RULES = {
    "target": _one_of(TARGET_NAMES),
    "parallel": _one_of(get_args(Parallel)),
    "threads": _Rule(
        (int, type(None)), lambda n: n is None or n >= 1, "None or an integer of at least 1"
    ),
    "exact": _Rule((bool, type(None)), lambda _: True, "True, False or None"),
    "strict": _FLAG,
    "concurrency": _Rule((int,), lambda n: n >= 1, "an integer of at least 1"),
}


def check_options(values: Mapping[str, object]) -> None:
    """Raises TypeError or ValueError, naming the first bad option and what is allowed."""
    for name, value in values.items():
        rule = _RULES.get(name)
        if rule is None:
            raise TypeError(f"autopar has no option {name!r}; the options are {', '.join(_RULES)}")
        complaint = f"autopar option {name!r} must be {rule.description}, not {value!r}"
        if not _has_type(value, rule.types):
            raise TypeError(complaint)
        if not rule.allows(value):
            raise ValueError(complaint)


def _has_type(value: object, types: tuple[type, ...]) -> bool:
    # Importing typeguard takes a tenth of a second, which the usual values need not pay.
    if type(value) in types:
        return True
    if isinstance(value, bool):  # an int to the type system, but `threads=True` is a mistake
        return False
    from typeguard import TypeCheckError, check_type

    try:
        check_type(value, types)
    except TypeCheckError:
        return False
    return True


def waits_for_compiles() -> bool:
    """What the environment variable AUTOPAR_COMPILE asks for."""
    value = os.environ.get("AUTOPAR_COMPILE", "").strip().lower()
    if value not in ("", "background", "wait"):
        raise ValueError(f"AUTOPAR_COMPILE must be 'background' or 'wait', not {value!r}")
    return value == "wait"


def is_enabled() -> bool:
    """False if the environment variable AUTOPAR_DISABLE is set."""
    return os.environ.get("AUTOPAR_DISABLE", "").strip().lower() in ("", "0", "false", "no")


@functools.cache
def default_threads() -> int:
    """The cores that the affinity mask and the cgroup quota allow.

    `loky.cpu_count` reads only the root cgroup, and importing it takes longer than all of autopar.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    quotas = cgroup_quotas(Path("/proc/self/cgroup"), Path("/sys/fs/cgroup"))
    return max(1, min([cores, *map(math.ceil, quotas)]))


def cgroup_quotas(membership: Path, mount: Path) -> Iterator[float]:
    """The CPU limits, in cores, on the groups listed in `membership` and on their ancestors."""
    for line in _read(membership).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            roots, files = [mount], ["cpu.max"]
        elif "cpu" in controllers.split(","):
            roots = [mount / name for name in {controllers, "cpu"}]
            files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        path = PurePosixPath(group.lstrip("/"))
        # In a container the path may be the host's, with only the root of it mounted.
        for folder in (root / part for root in roots for part in (path, *path.parents)):
            match " ".join(_read(folder / file) for file in files).split():
                case [quota, period] if quota.isdigit() and period.isdigit() and int(period):
                    yield int(quota) / int(period)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
