"""Timings of autopar against plain Python and its peers. See README.md in this folder."""
