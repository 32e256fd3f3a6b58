"""Says what the figures were measured on."""

import os
import platform
from importlib import metadata
from pathlib import Path


def describe_machine(*packages):
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {package: metadata.version(package) for package in packages}
    return {"cpu": _processor(), "cores": cores, "python": platform.python_version(), **versions}


def print_machine(description):
    print(", ".join(f"{key} {value}" for key, value in description.items()), end="\n\n", flush=True)


def _processor():
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
