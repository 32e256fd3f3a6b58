"""Imports autopar, after NumPy, which any program that uses it has loaded anyway."""

import importlib
import json
import sys
import time

importlib.import_module("numpy")
start = time.perf_counter()
importlib.import_module("autopar")
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "modules": list(sys.modules)}))
