"""Timings of autopar against plain Python and its peers. See README.md in this folder."""

import os

# A kernel is timed after a call that has compiled it. `programs` and `cold_calls` override this.
os.environ.setdefault("AUTOPAR_COMPILE", "wait")
